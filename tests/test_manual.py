import importlib
import os
import re
import shlex

import jax
import pytest

from drbm_gp.cli import main
from experiments.report.__main__ import PAGES, refreshed
from experiments.report.cells import ROOT

EXAMPLE = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)
TEXTS = {page: page.read_text(encoding="utf-8") for page in [*PAGES, ROOT / "BUILD_NOTES.md"]}


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in TEXTS if EXAMPLE.search(TEXTS[page])], ids=lambda page: page.name)
def test_every_example_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scope = {}
    try:
        for language, code in EXAMPLE.findall(TEXTS[page]):
            if language == "python":
                exec(code, scope)
            else:
                assert all(main(shlex.split(line)[1:]) == 0 for line in code.splitlines())
    finally:
        jax.config.update("jax_enable_x64", False)


def test_each_extension_is_short_and_uses_only_public_names():
    examples = [code for _, code in EXAMPLE.findall(TEXTS[ROOT / "docs/extending.md"])]
    assert len(examples) == 5 and max(code.count("\n") for code in examples) <= 25
    for package, names in re.findall(r"from (drbm_gp\.\S+) import (.+)", "".join(examples)):
        assert set(names.split(", ")) - {"metrics"} <= set(importlib.import_module(package).__all__)
    assert not re.search(r"\b_[a-z]", "".join(examples))


@pytest.mark.parametrize("page", TEXTS, ids=lambda page: page.name)
def test_tables_match_the_records_and_links_lead_somewhere(page):
    assert refreshed(TEXTS[page]) == TEXTS[page], "run python -m experiments.report"
    for link in re.findall(r"\]\(([^)#:]+)[)#]", EXAMPLE.sub("", TEXTS[page])):
        assert os.path.exists(page.parent / link), link
