"""Features from public pretrained models. Making them needs `torch` and `transformers`; they are then cached."""

import email
import functools
import subprocess
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float

from drbm_gp.io import datasets
from drbm_gp.io.datasets._sources import Source, reading
from drbm_gp.storage.atomic import atomic_write

Features = Float[np.ndarray, "rows features"]
Examples = tuple[Features, np.ndarray]

ROWS = 3000
TEST_ROWS = 1000
_BATCH = 50
# The channels' statistics in ImageNet, which both image models expect.
_MEAN = np.array([0.485, 0.456, 0.406], np.float32)[:, None, None]
_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)[:, None, None]
# A post's words have lost their order, so it is told by its most telling ones. These fit in about 100 tokens.
_WORDS = 48
_SECTIONS = ("games", "sound", "graphics", "mail", "net", "science", "math", "fonts", "admin", "database")


def read(name: str) -> Examples:
    """A set's features and targets. The last `TEST_ROWS` are its test rows."""
    if name == "fashion_dinov2":
        with reading(Source("fields/fashion_dinov2.npz")) as path, np.load(path) as saved:
            return saved["X"].astype(np.float32), saved["y"]
    path = datasets.cache_dir() / "features" / f"{name}.npz"
    if not path.exists():
        x, y = _MAKERS[name]()
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as partial, partial.open("wb") as file:
            np.savez(file, X=x, y=y)
    with np.load(path) as saved:
        return saved["X"].astype(np.float32), saved["y"]


def _digits_resnet() -> Examples:
    x, y, *_ = datasets.mnist()
    return _of_images("microsoft/resnet-50", x[:ROWS] / x.max(), pixels=64), y[:ROWS]


def _faces_dinov2() -> Examples:
    """The target is the angle, and the test rows are of other people."""
    faces = datasets.rotated_faces()
    x = np.r_[faces.x_train[: ROWS - TEST_ROWS], faces.x_test]
    y = np.r_[faces.y_train[: ROWS - TEST_ROWS], faces.y_test]
    return _of_images("facebook/dinov2-small", x / 255, pixels=70), y


def _newsgroups_minilm() -> Examples:
    posts = datasets.newsgroups(n_words=20_000)
    rarity = -np.log((posts.x_train > 0).mean(axis=0).A1)
    weights = posts.x_train[:ROWS].log1p().toarray() * rarity
    texts = [" ".join(posts.words[np.argsort(-row)[: min(_WORDS, np.count_nonzero(row))]]) for row in weights]
    return _of_texts("sentence-transformers/all-MiniLM-L6-v2", texts), posts.y_train[:ROWS]


def _packages_e5() -> Examples:
    """The one-line descriptions of Debian's packages in ten sections: one package of each source, from `apt`."""
    listing = subprocess.run(["apt-cache", "dumpavail"], capture_output=True, text=True, check=True).stdout
    packages = map(email.message_from_string, listing.split("\n\n"))
    by_source = {p.get("Source", p["Package"]).split()[0]: p for p in packages if p["Section"] in _SECTIONS}
    chosen = [by_source[name] for name in np.random.default_rng(0).permutation(sorted(by_source))[:ROWS]]
    texts = [f"query: {package['Description'].splitlines()[0]}" for package in chosen]
    return _of_texts("intfloat/e5-small-v2", texts), np.array([_SECTIONS.index(p["Section"]) for p in chosen])


_MAKERS: dict[str, Callable[[], Examples]] = {
    "digits_resnet": _digits_resnet,
    "newsgroups_minilm": _newsgroups_minilm,
    "packages_e5": _packages_e5,
    "faces_dinov2": _faces_dinov2,
}
SETS = ("fashion_dinov2", *_MAKERS)
NUMERIC = ("faces_dinov2",)


def _of_images(model: str, x: Float[np.ndarray, "rows 784"], pixels: int) -> Features:
    """The pooled output for grey images in [0, 1], enlarged to this many pixels a side."""
    import torch

    def embed(network: Any, batch: np.ndarray) -> Any:
        grey = torch.tensor(batch, dtype=torch.float32).reshape(-1, 1, 28, 28)
        enlarged = torch.nn.functional.interpolate(grey, pixels, mode="bilinear").numpy()
        return network(torch.tensor((enlarged - _MEAN) / _DEVIATION)).pooler_output.flatten(1)

    return _in_batches(model, embed, x)


def _of_texts(model: str, texts: list[str]) -> Features:
    """The mean over the tokens, at unit length."""
    import torch
    import transformers

    tokenize = functools.partial(transformers.AutoTokenizer.from_pretrained(model), padding=True, truncation=True)

    def embed(network: Any, batch: list[str]) -> Any:
        tokens = tokenize(batch, return_tensors="pt")
        states = network(**tokens).last_hidden_state * tokens.attention_mask[..., None]
        return torch.nn.functional.normalize(states.sum(dim=1))

    return _in_batches(model, embed, texts)


def _in_batches(model: str, embed: Callable[[Any, Any], Any], examples: Any) -> Features:
    import torch
    import transformers

    network = transformers.AutoModel.from_pretrained(model).eval()
    with torch.inference_mode():
        return np.vstack([embed(network, examples[i : i + _BATCH]).numpy() for i in range(0, len(examples), _BATCH)])
