"""What `make docs` adds to these pages: the README, the results' figures, and a reference from the docstrings."""

import importlib
import inspect
import pathlib
import pkgutil
import re
from collections.abc import Iterator
from typing import Any

import griffe
from mkdocs.structure.files import File, Files

ROOT = pathlib.Path(__file__).parents[1]
# A module is public if it says what it exports, and is one of these or within one.
PUBLIC = """auto campaigns classrbm data deep_kernel engine estimators gp graph io.alignments io.datasets io.examples
plots rbm training"""
ASSUMED = "The examples assume `import jax, jax.numpy as jnp, numpy as np, pandas as pd`."


def public_modules() -> Iterator[Any]:
    yield importlib.import_module("drbm_gp")
    for name in PUBLIC.split():
        yield (module := importlib.import_module(f"drbm_gp.{name}"))
        for found in pkgutil.iter_modules(getattr(module, "__path__", ()), f"{module.__name__}."):
            if hasattr(inner := importlib.import_module(found.name), "__all__"):
                yield inner


def reference(module: Any) -> str:
    """A page with an entry for each name that the module exports."""
    names = [name for name in module.__all__ if not inspect.ismodule(getattr(module, name))]
    entries = "".join(f"::: {module.__name__}.{name}\n\n" for name in sorted(names, key=str.lower))
    return f"# {module.__name__}\n\n{as_markdown(inspect.getdoc(module) or '')}\n\n{ASSUMED}\n\n{entries}"


def as_markdown(docstring: str) -> str:
    """Examples become blocks of code. In the equations, stars, brackets and underscores stay what they are."""
    parts = re.split(r"(^>>> .*(?:\n.+)*|`[^`]*`)", docstring, flags=re.MULTILINE)
    parts[::2] = [re.sub(r"[*\[\]]|(?<!\w)_|_(?!\w)(?!:)", r"\\\g<0>", prose) for prose in parts[::2]]
    return "".join(f"```pycon\n{part}\n```" if part.startswith(">>> ") else part for part in parts)


class PlainDocstrings(griffe.Extension):
    """The estimators take their docstrings from their arguments' classes, which the source alone does not show."""

    def on_object(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.is_class and "__doc__" in obj.members:
            obj.docstring = griffe.Docstring(griffe.dynamic_import(obj.path).__doc__, parent=obj, parser="google")
            obj.docstring.parser_options = {"warnings": False}
        if obj.docstring:
            obj.docstring.value = as_markdown(obj.docstring.value)


def on_config(config: Any) -> None:
    config.nav.insert(3, {"Reference": [f"reference/{module.__name__}.md" for module in public_modules()]})


def on_files(files: Files, config: Any) -> None:
    for name, place in {"README.md": "index.md", "CHANGELOG.md": "", "BUILD_NOTES.md": ""}.items():
        text = (ROOT / name).read_text(encoding="utf-8").replace("](docs/", "](")
        files.append(File.generated(config, place or name, content=text))
    for figure in ROOT.glob("experiments/results/*.png"):
        if any(figure.name in page.read_text(encoding="utf-8") for page in ROOT.glob("docs/*.md")):
            files.append(File.generated(config, figure.relative_to(ROOT).as_posix(), abs_src_path=str(figure)))
    for module in public_modules():
        files.append(File.generated(config, f"reference/{module.__name__}.md", content=reference(module)))


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    """What lies above `docs` in the repository lies beside its pages in the site."""
    return markdown if "/" in page.file.src_uri else markdown.replace("](../", "](")
