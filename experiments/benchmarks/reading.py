"""Reading a large CSV, by our reader and by pandas."""

import pathlib

import numpy as np
import pandas as pd

from drbm_gp.io.examples import Reader
from experiments.benchmarks.worker import Work, peak_memory_gib

ROWS, COLUMNS = 100_000, 700


def write(path: pathlib.Path, digits: int) -> None:
    """Random numbers under a header."""
    block = pd.DataFrame(np.random.default_rng(0).normal(size=(1000, COLUMNS))).add_prefix("x")
    head, _, body = block.to_csv(index=False, float_format=f"%.{digits}g").partition("\n")
    with path.open("w") as file:
        file.writelines([head, "\n", *[body] * (ROWS // len(block))])


def read(path: str, ours: bool) -> Work:
    """The memory is what reading adds, as a multiple of that of the array."""
    before = peak_memory_gib()

    def work() -> dict[str, float]:
        table = Reader().unlabeled(path)[0] if ours else pd.read_csv(path)
        return {"memory": (peak_memory_gib() - before) * 2**30 / (8 * table.size)}

    return work
