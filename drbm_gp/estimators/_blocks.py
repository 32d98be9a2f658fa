"""Applying a compiled function to many rows, a block at a time."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from drbm_gp.training.rows import Rows


def map_blocks(function: Callable[[np.ndarray], Any], rows: Rows, block_rows: int = 512) -> Any:
    """`function` of each block of rows, joined: memory grows only with the results.

    Short blocks are padded to one of a few sizes, so that new numbers of rows seldom compile anything.
    """
    results = []
    for block in rows.blocks(block_rows):
        size = min(block_rows, 8 ** ((len(block) - 1).bit_length() // 3 + 1))
        padded = np.pad(block, ((0, size - len(block)), (0, 0)))
        results.append(jax.tree.map(lambda leaf, n=len(block): np.asarray(leaf)[:n], function(padded)))
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *results)
