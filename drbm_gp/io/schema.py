"""Which columns of a file are a model's inputs, and which of those are text."""

import dataclasses
import logging
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from drbm_gp._names import listing, match, suggest
from drbm_gp.data.cells import TEXT, are_categories
from drbm_gp.io.table import Matrix, Source, Table

logger = logging.getLogger(__name__)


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
        naming: Those of them that the user asked for, and that may therefore name rows in a report.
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
    naming: list[str] = field(default_factory=list)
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

    def target_in(self, source: Source) -> str | list[str] | None:
        """The target of the training file, if this file can have it too."""
        if self.targets or (self.target and (source.names or self.target in source.others)):
            return self.targets or self.target
        return str(self.target_position) if self.target_position is not None and source.shape[1] == self.width else None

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
        if source.svmlight and len(positions) > 1:
            positions = [j for j in positions if j >= _first_feature(source)]
        return Schema(source.shape[1], positions, svmlight=source.svmlight, sequences=bool(source.titles))
    text = [i for i, j in enumerate(positions) if j in categorical or _is_text(source, j)]
    names = None if source.names is None else [source.names[j] for j in positions]
    return Schema(source.shape[1], positions, names, text)


def inherit_schema(schema: Schema, source: Source, exclude: set[int]) -> Schema:
    """A network's schema, with the positions that its features have in this training file."""
    columns = find_features(schema, source, exclude)
    names = schema.names or (source.names and [source.names[j] for j in columns])
    return dataclasses.replace(schema, width=source.shape[1], positions=columns, names=names, svmlight=source.svmlight)


def widen(schema: Schema, source: Source) -> Schema:
    """The schema with the svmlight features that only this further file has."""
    if not (schema.svmlight and source.svmlight):
        return schema
    positions = schema.positions + list(range(schema.width, source.shape[1]))
    return dataclasses.replace(schema, width=max(schema.width, source.shape[1]), positions=positions)


def find_features(schema: Schema, source: Source, exclude: set[int]) -> list[int]:
    """Where the schema's features are in a file: by name if both have names, else by position.

    By position, the file has the columns of the training file, or those without the target, or the features
    alone; columns in `exclude` are not counted as features.
    """
    if schema.sequences and not source.titles:
        raise ValueError(f"the model takes aligned sequences, and {source.path} is no FASTA or A2M file")
    if schema.names is not None and source.names is not None:
        columns = _by_name(schema.names, schema.targets or [schema.target or ""], source.names, exclude, source.path)
    else:
        columns = _by_position(schema, source, exclude)
    if (schema.names is None) != (source.names is None):
        logger.info("%s: columns are matched by position, as it or the model has no names", source.path)
    for j in exclude.intersection(columns):
        raise ValueError(
            f"{source.path}, column {source.names[j] if source.names else j!r} is an input of the trained "
            "model, so it cannot be a target, a group or ignored; train that model with --ignore"
        )
    return columns


def _by_name(inputs: list[str], targets: list[str], names: list[str], exclude: set[int], path: object) -> list[int]:
    found = match(inputs, names)
    if None in found:  # An instrument's 850,000 is a spreadsheet's 850.
        spare = {_as_number(names[j]): j for j in set(range(len(names))) - set(found)}
        found = [spare.pop(_as_number(name), None) if j is None else j for name, j in zip(inputs, found, strict=True)]
    used = {*found, *exclude, *match(targets, names)}
    unused = [name for j, name in enumerate(names) if j not in used]
    if absent := [name for name, j in zip(inputs, found, strict=True) if j is None]:
        hint = f"; {suggest(absent[0], unused)}" if unused else ""
        raise ValueError(f"{path} lacks the model's column {listing(absent)}{hint}")
    if unused:
        logger.info("%s: the model does not use %s", path, listing(unused))
    return [j for j in found if j is not None]


def _as_number(name: str) -> float | str:
    return float(name.replace(",", ".")) if re.fullmatch(r"\d+([.,]\d+)?", name) else name


def _first_feature(source: Any) -> int:
    """Those of an svmlight file count from 1, unless it has a feature 0."""
    return int(not (source.values.indices == 0).any())


def _by_position(schema: Schema, source: Source, exclude: set[int]) -> list[int]:
    width, count = source.shape[1], len(schema.positions)
    if source.svmlight:
        return schema.positions if schema.svmlight else (np.arange(count) + _first_feature(source)).tolist()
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


def _is_text(table: Table, column: int) -> bool:
    return table.columns[column].dtype == TEXT and are_categories(table.text(column), table.decimal or ".")
