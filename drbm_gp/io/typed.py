"""Tables that store the types of their columns: Parquet and ARFF."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from drbm_gp.data.cells import TEXT
from drbm_gp.io import limits
from drbm_gp.io.arrays import optional
from drbm_gp.io.text import readable

_QUOTED = "|".join(rf"{quote}(?:\\.|[^{quote}\\])*+{quote}" for quote in "\"'")
_TOKEN = re.compile(rf"({_QUOTED})|%.*|[\t,]")
_ATTRIBUTE = re.compile(rf"(@attribute +(?:{_QUOTED}|\S+) +)(?:(integer)|(date))?(.*)", re.IGNORECASE)
# Java's, and Python's.
_DATE_PARTS = {"yyyy": "%Y", "yy": "%y", "MMM": "%b", "MM": "%m", "dd": "%d", "HH": "%H", "mm": "%M", "ss": "%S"}


def read_parquet(file: Any, path: Path) -> pd.DataFrame:
    """An index with a name is a column."""
    parquet, packed = optional("pyarrow.parquet", "parquet", path), file.seek(0, 2)
    with readable(path, "Parquet"):
        opened = parquet.ParquetFile(file)
        about = opened.metadata
        size = sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups))
        limits.check_expansion(max(size, about.num_rows * about.num_columns), packed, path)
        frame = opened.read().to_pandas(integer_object_nulls=True)
        frame = frame.reset_index([name for name in frame.index.names if name not in (None, *frame.columns)])
        about = (opened.schema_arrow.pandas_metadata or {}).get("columns", ())
    # Parquet itself knows only categories of text.
    categories = [column["name"] for column in about if column["pandas_type"] == "categorical"]
    return frame.astype({name: "category" for name in categories if name in frame})


def read_arff(lines: Iterable[str], path: Path) -> pd.DataFrame:
    """liac-arff lacks Weka's dates and its comments after values, and cuts the fraction off an `integer`."""
    import arff

    formats, text = [], []
    for line in lines:
        if "%" in line or "@" in line:
            line = _TOKEN.sub(lambda token: token[1] or {",": ", ", "\t": " "}.get(token[0], ""), line)
        if attribute := _ATTRIBUTE.fullmatch(line.strip()):
            start, is_integer, is_date, pattern = attribute.groups()
            formats.append(is_date and (pattern.strip(" \"'") or "yyyy-MM-dd'T'HH:mm:ss"))
            line = start + ("numeric" if is_integer else "string" if is_date else pattern)
        text.append(line)
    limits.check_expansion(8 * len(text) * len(formats), sum(map(len, text)), path)  # Sparse rows are filled in.
    with readable(path, "ARFF"):
        content = arff.load(text)
        frame = pd.DataFrame(content["data"], columns=[name for name, _ in content["attributes"]])
        for (name, kind), pattern in zip(content["attributes"], formats, strict=True):
            if pattern:
                pattern = re.sub(r"([yMdHms])\1*|'", lambda part: _DATE_PARTS.get(part[0], part[0].strip("'")), pattern)
                frame[name] = pd.to_datetime(frame[name], format=pattern)
            elif kind != "STRING":
                frame[name] = frame[name].astype("category" if isinstance(kind, list) else float)
    return frame


def as_column(cells: pd.Series, as_text: bool) -> np.ndarray:
    """A column of a `Table`. A duration is in days."""
    cells = cells / pd.Timedelta(days=1) if cells.dtype.kind == "m" else cells
    cells = cells.astype(object).infer_objects() if cells.dtype == "category" else cells
    if cells.dtype.kind in "iuf" and not as_text:
        return cells.to_numpy(float, na_value=np.nan) if cells.dtype.kind == "f" or cells.hasnans else cells.to_numpy()
    # pandas makes floats of whole numbers with gaps.
    text = (cells.convert_dtypes() if cells.dtype.kind == "f" else cells).astype("string")
    return np.array(text.fillna("").str.strip().str.normalize("NFC").tolist(), TEXT)
