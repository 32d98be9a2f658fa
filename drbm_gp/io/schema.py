"""Which columns of a file are a model's inputs, and which of those are text."""

import dataclasses
import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from drbm_gp._names import listing, match, suggest
from drbm_gp.data.cells import TEXT, are_categories, is_number
from drbm_gp.data.dates import is_date
from drbm_gp.io.alignments import one_hot
from drbm_gp.io.arrays import Matrix
from drbm_gp.io.sources import Source
from drbm_gp.io.table import Table

_REMEDY = "; mend the cell, or when training see --ignore and --categorical"


@dataclass(frozen=True)
class Schema:
    """What is remembered of a training file in order to read later files in the same way.

    Attributes:
        width: The number of columns in the training file.
        positions: Where each feature was in it.
        names: The name of each feature, if the file had a header.
        text: The features that are handed on as text, by their index among the features.
        target: The name of the target's column or array, if it has one.
        target_position: Where the target was, if it was a column.
        targets: In place of those two, the columns or the array of several labels, as they were named.
        svmlight: Whether `positions` are the feature numbers of an svmlight file.
        missing: The user's own spellings of a missing value.
        keep: The columns to copy beside predictions.
        coded: Whether the sites of an alignment are codes, for categorical units, and not one-hot.
        sequences: Whether the features are the sites of an alignment.
        header: The names of all the columns of a training table, so that new rows can be written to go under it.
    """

    width: int
    positions: list[int]
    names: list[str] | None = None
    text: list[int] = field(default_factory=list)
    target: str | None = None
    target_position: int | None = None
    svmlight: bool = False
    targets: list[str] | None = None
    missing: list[str] = field(default_factory=list)
    keep: list[str] = field(default_factory=list)
    coded: bool = False
    sequences: bool = False
    header: list[str] | None = None

    @property
    def typed(self) -> list[str]:
        """The names, and the numbers in any file that `find_features` takes, of the columns whose text matters."""
        places = [j for i in self.text for j in (i, self.positions[i], self.positions[i] - 1)]
        names = [self.names[i] for i in self.text] if self.names else []
        return [str(name) for name in (*names, *places, *self.keep, self.target, self.target_position)]

    def without(self, features: Collection[int]) -> "Schema":
        """For a model that leaves these out. Later files need not have them, if their columns go by name."""
        if self.names is None:
            return self
        kept = [i for i in range(len(self.positions)) if i not in features]
        return dataclasses.replace(
            self,
            positions=[self.positions[i] for i in kept],
            names=[self.names[i] for i in kept],
            text=[new for new, old in enumerate(kept) if old in self.text],
        )

    def to_json(self) -> dict[str, Any]:
        """The schema as plain lists and dictionaries."""
        return dict(vars(self))

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Schema":
        """The inverse of `to_json`."""
        try:
            return cls(**content)
        except TypeError as error:
            raise ValueError("the model's record of its columns is damaged") from error


def infer_schema(source: Source, exclude: Collection[int] = (), categorical: Collection[int] = ()) -> Schema:
    """Takes every column but those in `exclude` as a feature, and finds the ones that hold text."""
    positions = [j for j in range(source.shape[1]) if j not in exclude]
    if not positions:
        raise ValueError(f"{source.path} has no column left as a feature; if it should, see --delimiter")
    if isinstance(source, Matrix):
        if categorical:
            raise ValueError(f"--categorical applies to tables, and {source.path} is an array file")
        if source.svmlight and len(positions) > 1 and not (source.values.indices == 0).any():
            positions = [j for j in positions if j > 0]
        return Schema(source.shape[1], positions, svmlight=source.svmlight, sequences=bool(source.titles))
    text = [i for i, j in enumerate(positions) if j in categorical or _is_text(source, j)]
    names = None if source.names is None else [source.names[j] for j in positions]
    return Schema(source.shape[1], positions, names, text)


def widen(schema: Schema, source: Source) -> Schema:
    """The schema with the svmlight features that only this further file has."""
    if not (schema.svmlight and isinstance(source, Matrix) and source.svmlight):
        return schema
    positions = schema.positions + list(range(schema.width, source.shape[1]))
    return dataclasses.replace(schema, width=max(schema.width, source.shape[1]), positions=positions)


def find_features(schema: Schema, source: Source, exclude: Collection[int] = ()) -> list[int]:
    """Where the schema's features are in a file: by name if both have names, else by position.

    By position, the file has the columns of the training file, or those without the target, or the features
    alone; columns in `exclude` are not counted as features.
    """
    width, count = source.shape[1], len(schema.positions)
    if schema.sequences and not getattr(source, "titles", None):
        raise ValueError(f"the model takes aligned sequences, and {source.path} is no FASTA or A2M file")
    if schema.names is not None and source.names is not None:
        found = match(schema.names, source.names)
        if absent := [name for name, j in zip(schema.names, found, strict=True) if j is None]:
            spare = [name for j, name in enumerate(source.names) if j not in found and name != schema.target]
            hint = f"; {suggest(absent[0], spare)}" if spare else ""
            raise ValueError(f"{source.path} lacks the model's column {listing(absent)}{hint}")
        return [j for j in found if j is not None]
    if isinstance(source, Matrix) and source.svmlight:
        first = int(not (source.values.indices == 0).any())
        return schema.positions if schema.svmlight else list(range(first, first + count))
    if width - len(exclude) == count:
        return [j for j in range(width) if j not in exclude]
    if width == schema.width and not schema.svmlight:
        return schema.positions
    if width == schema.width - 1 and schema.target_position is not None:
        return [j - (j > schema.target_position) for j in schema.positions]
    if width == count:
        return list(range(width))
    full = f", or {schema.width} as in training" if schema.width != count and not schema.svmlight else ""
    raise ValueError(f"{source.path} has {width} columns, but the model needs its {count} features{full}")


def features(schema: Schema, source: Source, columns: Sequence[int], categorical: Collection[int] = ()) -> Any:
    """The table of these columns: a DataFrame if it has names or text, and otherwise an array or a CSR matrix.

    A gap is NaN. The `categorical` columns of the file are declared to be so.
    """
    if isinstance(source, Matrix):
        if schema.text:
            raise ValueError(f"the model has text columns, which {source.path} cannot hold; give a table")
        is_one_hot = source.titles and schema.sequences and not schema.coded
        return one_hot(source.values[:, columns]) if is_one_hot else _select(source, list(columns))

    def column(i: int, j: int) -> Any:
        if i not in schema.text:
            return _dates_or_numbers(source, j)
        cells = pd.Series(source.text(j).tolist(), dtype="category" if j in categorical else object)
        return cells.mask(cells == "")

    table = pd.DataFrame({i: column(i, j) for i, j in enumerate(columns)}, copy=False)
    if schema.names is not None:
        return table.set_axis(schema.names, axis=1)
    return table.to_numpy() if set(table.dtypes) == {np.dtype(float)} else table


def _dates_or_numbers(table: Table, column: int) -> Any:
    values = table.numbers(column, _REMEDY)
    cells = table.text(column)[~np.isnan(values)].tolist() if table.columns[column].dtype == TEXT else []
    if not any(map(is_date, cells)):
        return values
    for cell in filter(is_number, cells):
        where = table.locate(table.text(column).tolist().index(cell), column)
        raise ValueError(f"{where}: {cell} stands among dates; if it is Excel's number of a day, format it as a date")
    return pd.to_datetime(np.round(values * 86_400_000), unit="ms")


def _is_text(table: Table, column: int) -> bool:
    return table.columns[column].dtype == TEXT and are_categories(table.text(column), table.decimal or ".")


def _select(matrix: Matrix, columns: list[int]) -> Any:
    """These columns, as a view where they are adjacent, so that a memory map stays one."""
    values = matrix.values
    if matrix.svmlight:
        values = values.copy()
        values.resize(values.shape[0], max(values.shape[1], max(columns) + 1))
        if unknown := np.count_nonzero((values.indices < min(columns)) | (values.indices > max(columns))):
            warnings.warn(
                f"{matrix.path}: left out {unknown:,} values of features that the model does not have", stacklevel=2
            )
    if columns != list(range(columns[0], columns[0] + len(columns))):
        values = values[:, columns]
    elif len(columns) < values.shape[1]:
        values = values[:, columns[0] : columns[-1] + 1]
    return values
