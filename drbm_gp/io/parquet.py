"""Parquet files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from drbm_gp.data.cells import TEXT
from drbm_gp.io import limits
from drbm_gp.io.arrays import optional, readable
from drbm_gp.io.layout import Layout
from drbm_gp.io.table import Table


def read_parquet(file: Any, path: Path, expected: Sequence[str], typed: Sequence[str], missing: Sequence[str]) -> Table:
    """An index with a name is a column. The columns `typed` become text whatever they hold."""
    parquet, packed = optional("pyarrow.parquet", "parquet", path), file.seek(0, 2)
    with readable(path, "Parquet"):
        opened = parquet.ParquetFile(file)
        about = opened.metadata
        size = sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups))
        limits.check_expansion(max(size, about.num_rows * about.num_columns), packed, path)
        frame = opened.read().to_pandas()
        frame = frame.reset_index([name for name in frame.index.names if name not in (None, *frame.columns)])
    if frame.empty:
        raise ValueError(f"{path} is empty")
    names = [str(name).strip() for name in frame.columns]
    texts = Layout(names, len(names), 0).find(typed, expected)
    columns = [_column(cells, j in texts) for j, (_, cells) in enumerate(frame.items())]
    return Table(path, names, columns, np.arange(len(frame)) + 1, np.ones(len(frame), bool), ".", missing)


def _column(cells: pd.Series, typed: bool) -> np.ndarray:
    if cells.dtype.kind in "iuf" and not typed:
        return cells.to_numpy(float, na_value=np.nan)
    # pandas makes floats of whole numbers with gaps.
    text = (cells.convert_dtypes() if cells.dtype.kind == "f" else cells).astype("string")
    return np.array(text.fillna("").str.strip().str.normalize("NFC").tolist(), TEXT)
