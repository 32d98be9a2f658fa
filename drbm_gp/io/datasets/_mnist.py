"""The MNIST handwritten digits, and Fashion-MNIST, which has the same layout."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from drbm_gp.io.datasets._sources import Source, reading
from drbm_gp.io.idx import read_idx

_MIRRORS = ("https://ossci-datasets.s3.amazonaws.com/mnist/", "https://storage.googleapis.com/cvdf-datasets/mnist/")
_FASHION = "https://github.com/zalandoresearch/fashion-mnist/raw/master/data/fashion/"
_SHA256 = {
    "train-images-idx3-ubyte.gz": "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
    "train-labels-idx1-ubyte.gz": "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
    "t10k-images-idx3-ubyte.gz": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
    "t10k-labels-idx1-ubyte.gz": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
}


class Mnist(NamedTuple):
    """28×28 images as float32 rows in [0, 1], and their digits."""

    x_train: Float[np.ndarray, "60000 784"]
    y_train: Int[np.ndarray, " 60000"]
    x_test: Float[np.ndarray, "10000 784"]
    y_test: Int[np.ndarray, " 10000"]


def mnist() -> Mnist:
    """The standard split, in the order of the files."""
    return Mnist(*_read_split(_source, "train"), *_read_split(_source, "t10k"))


def fashion_mnist() -> Mnist:
    """Ten kinds of clothing in place of the digits."""
    return Mnist(*_read_split(_fashion_source, "train"), *_read_split(_fashion_source, "t10k"))


def _fashion_source(file: str) -> Source:
    return Source(f"fashion-mnist/{file}", (_FASHION + file,))


def _source(file: str) -> Source:
    return Source(f"mnist/{file}", tuple(mirror + file for mirror in _MIRRORS), _SHA256[file])


def _read_split(
    source: Callable[[str], Source], prefix: str
) -> tuple[Float[np.ndarray, "rows 784"], Int[np.ndarray, " rows"]]:
    with reading(source(f"{prefix}-images-idx3-ubyte.gz")) as path:
        images = read_idx(path)
        pixels = images.reshape(len(images), 784).astype(np.float32)
    with reading(source(f"{prefix}-labels-idx1-ubyte.gz")) as path:
        digits = read_idx(path).reshape(len(images)).astype(np.int64)
    pixels /= 255
    return pixels, digits
