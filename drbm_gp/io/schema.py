"""Which columns of a file are a model's inputs, and how they become numbers."""

import dataclasses
import logging
import re
import shlex
import warnings
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from drbm_gp.io.alignments import one_hot
from drbm_gp.io.arrays import Matrix, check_finite
from drbm_gp.io.cells import TEXT, is_limit, is_missing, is_quantity, parse_numbers
from drbm_gp.io.names import fold, listing, match, suggest
from drbm_gp.io.sources import Source
from drbm_gp.io.table import Table

logger = logging.getLogger(__name__)

_MAX_CATEGORIES = 100
_REMEDY = "; mend the cell, or when training see --ignore and --categorical"


@dataclass(frozen=True)
class Schema:
    """What is remembered of a training file in order to read later files in the same way.

    Attributes:
        width: The number of columns in the training file.
        positions: Where each feature was in it.
        names: The name of each feature, if the file had a header.
        categories: The values of each text feature, by its index among the features.
        target: The name of the target's column or array, if it has one.
        target_position: Where the target was, if it was a column.
        targets: In place of those two, the columns or the array of several labels, as they were named.
        svmlight: Whether `positions` are the feature numbers of an svmlight file.
        missing: The user's own spellings of a missing value.
        keep: The columns to copy beside predictions.
        coded: Whether a text feature is one column of codes, for categorical units, and not one-hot.
        sequences: Whether the features are the sites of an alignment.
    """

    width: int
    positions: list[int]
    names: list[str] | None = None
    categories: dict[int, list[str]] = field(default_factory=dict)
    target: str | None = None
    target_position: int | None = None
    svmlight: bool = False
    targets: list[str] | None = None
    missing: list[str] = field(default_factory=list)
    keep: list[str] = field(default_factory=list)
    coded: bool = False
    sequences: bool = False

    @property
    def typed(self) -> list[str]:
        """The names, and the numbers in any file that `find_features` takes, of the columns whose text matters."""
        places = [j for i in self.categories for j in (i, self.positions[i], self.positions[i] - 1)]
        names = [self.names[i] for i in self.categories] if self.names else []
        return [str(name) for name in (*names, *places, *self.keep, self.target, self.target_position)]

    def to_json(self) -> dict[str, Any]:
        """The schema as plain lists and dictionaries."""
        return {**vars(self), "categories": {str(i): values for i, values in self.categories.items()}}

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Schema":
        """The inverse of `to_json`."""
        try:
            return cls(**{**content, "categories": {int(i): v for i, v in content["categories"].items()}})
        except (TypeError, KeyError, AttributeError) as error:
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
    categories = {
        i: _categories(source, j, forced=j in categorical)
        for i, j in enumerate(positions)
        if j in categorical or _is_text(source, j)
    }
    for j in (j for i, j in enumerate(positions) if i not in categories and _is_id(source, j)):
        title = shlex.quote(source.title(j))
        remedy = f"if it is one, leave it out with --ignore={title}"
        warnings.warn(f"{source.path}: the feature {title} looks like an id; {remedy}", stacklevel=2)
    names = None if source.names is None else [source.names[j] for j in positions]
    return Schema(source.shape[1], positions, names, categories)


def widen(schema: Schema, source: Source) -> Schema:
    """The schema with the categories and svmlight features that only this further file has."""
    if isinstance(source, Matrix):
        if not (schema.svmlight and source.svmlight):
            return schema
        positions = schema.positions + list(range(schema.width, source.shape[1]))
        return dataclasses.replace(schema, width=max(schema.width, source.shape[1]), positions=positions)
    columns = find_features(schema, source)
    categories = {
        i: sorted([*values, *(new for new, j in _placed(source.text(columns[i]), values).items() if j is None)])
        for i, values in schema.categories.items()
    }
    return dataclasses.replace(schema, categories=categories)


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


def encode(schema: Schema, source: Source, columns: Sequence[int], allow_missing: bool = False) -> Any:
    """The model's input from these columns: a DataFrame for a named table, else an array or CSR matrix.

    A missing value is an error, or NaN if it is allowed.
    """
    if isinstance(source, Matrix):
        if schema.categories:
            raise ValueError(f"the model has text columns, which {source.path} cannot hold; give a table")
        if source.titles and schema.sequences and not schema.coded:
            return one_hot(source.values[:, columns])
        if source.titles and not allow_missing:
            for row, site in np.argwhere(np.isnan(source.values[:, columns]))[:1]:
                where = f"{source.path}, record {source.titles[row]!r}, site {columns[site] + 1}"
                raise ValueError(
                    f"{where}: the residue is unknown; `drbm-gp pretrain` takes that, and `impute` fills it in"
                )
        return _select(source, list(columns), allow_missing)
    blocks, names = [], []
    for i, j in enumerate(columns):
        name = schema.names[i] if schema.names else str(schema.positions[i])
        if i in schema.categories and schema.coded:
            block = _one_hot(source, j, schema.categories[i], allow_missing)
            blocks.append((1 + block.argmax(axis=1)) * block.sum(axis=1) - 1)
            names.append(name)  # Its code is −1 for a new value, and NaN for none.
        elif i in schema.categories:
            blocks.append(_one_hot(source, j, schema.categories[i], allow_missing))
            names += [f"{name}={value}" for value in schema.categories[i]]
        else:
            blocks.append(source.numbers(j, allow_missing, _REMEDY))
            names.append(name)
    X = np.vstack([block.T for block in blocks]).T
    return X if schema.names is None else pd.DataFrame(X, columns=names, copy=False)


def decode(schema: Schema, X: np.ndarray) -> list[np.ndarray]:
    """The inverse of `encode`: a column for each feature. Of one-hot columns, the highest gives the category."""
    columns, start = [], 0
    for values in map(schema.categories.get, range(len(schema.positions))):
        block = X[:, start : (start := start + (1 if values is None or schema.coded else len(values)))]
        codes = block[:, 0] if values is None or schema.coded else block.argmax(axis=1)
        if values is not None:
            columns.append(np.array(values, TEXT)[codes.astype(int)])
        else:
            columns.append(codes if np.any(codes % 1) or np.abs(codes).max() > 2**53 else codes.astype(int))
    return columns


def warn_if_alike(values: Collection[str], where: str) -> None:
    """Warns of distinct values that are probably one: "red", "Red" and "red.", or "1" and "1.0"."""
    seen: dict[str, str] = {}
    for value in values:
        key = fold(value).removesuffix(".0").removesuffix(".")
        if key in seen:
            warnings.warn(f"{where}: {seen[key]!r} and {value!r} count as different values", stacklevel=2)
            return
        seen[key] = value


def _is_text(table: Table, column: int) -> bool:
    """Whether most of a column's cells are not meant as numbers; a few such cells are mistakes instead."""
    if table.columns[column].dtype != TEXT:
        return False
    cells = table.text(column)
    values = parse_numbers(cells, table.decimal or ".")
    rest = Counter(cell for cell in cells[np.isnan(values)].tolist() if not is_missing(cell))
    words, numbers = [cell for cell in rest if not is_quantity(cell)], ~np.isnan(values)
    if len(words) <= 2 and len(set(values[values % 1 > 0])) > max(2, numbers.sum() / 2):
        return False  # Measurements, with a word for those that failed.
    below, above = (set(values[numbers & (np.strings.lstrip(cells, signs) != cells)]) for signs in ("<≤", ">≥"))
    bands = below & above or (below and above and is_limit(cells[numbers]).all())
    return bool(bands or 2 * sum(rest[word] for word in words) > numbers.sum() + rest.total())


def _is_id(table: Table, column: int) -> bool:
    """Whether a column holds distinct whole numbers that count up in steps of one, or under a name such as "id"."""
    cells = table.columns[column]
    values = parse_numbers(cells, ".", loosely=False) if cells.dtype == TEXT else cells
    if len(values) < 5 or np.any(values[:100] % 1 != 0) or len(np.unique(values[:100])) < len(values[:100]):
        return False
    named = re.search(r"(^|[\W_])(id|index|no|nr)\W*$|^#$", table.title(column), re.IGNORECASE)
    return len(np.unique(values)) == len(values) and bool(named or np.ptp(values) == len(values) - 1)


def _categories(table: Table, column: int, forced: bool) -> list[str]:
    values, rows = sorted(set(table.text(column).tolist()) - {""}), table.shape[0]
    title = table.title(column)
    where = f"{table.path}, column {title!r}"
    if not forced and (len(values) > _MAX_CATEGORIES or len(values) > max(rows / 2, min(10, rows - 1), 3)):
        raise ValueError(
            f"{where} is text with {len(values):,} different values in {rows:,} rows, such as {values[0]!r}; "
            f"leave it out with --ignore={shlex.quote(title)}, "
            f"or one-hot encode it with --categorical={shlex.quote(title)}"
        )
    warn_if_alike(values, where)
    logger.info("%s: one-hot encoded as %s", where, listing(values))
    for value in {"NA", "N/A", "NaN", "?"}.intersection(values):
        logger.info("%s: %r counts as a category; --missing=%s takes it for a gap", where, value, shlex.quote(value))
    return values


def _one_hot(table: Table, column: int, values: list[str], allow_missing: bool) -> np.ndarray:
    text = table.text(column)
    cells, missing, found = text.tolist(), text == "", _placed(text, values)
    if missing.any() and not allow_missing:
        raise table.lacks(cells.index(""), column)
    encoded = pd.get_dummies(pd.Categorical([found.get(cell) for cell in cells], range(len(values)))).to_numpy()
    unseen = np.flatnonzero(~encoded.any(axis=1) & ~missing)
    for row in unseen[:1]:
        warnings.warn(
            f"{table.locate(row, column)}: {cells[row]!r} was not seen in training, so it counts as none of "
            f"{listing(values)} (rows like it: {len(unseen):,})",
            stacklevel=2,
        )
    return np.where(missing[:, None], np.nan, encoded)


def _placed(cells: np.ndarray, values: list[str]) -> dict[str, int | None]:
    """Which of the values each cell is: the same, or else the only one that differs just in case or spacing."""
    exact = {value: j for j, value in enumerate(values)}
    return {cell: exact[cell] if cell in exact else match([cell], values)[0] for cell in set(cells.tolist()) - {""}}


def _select(matrix: Matrix, columns: list[int], allow_missing: bool) -> Any:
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
    if not allow_missing:
        check_finite(values, columns, matrix.path)
    return values
