"""From a researcher's files to the tables that an estimator takes."""

import dataclasses
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from drbm_gp._names import find_column, match
from drbm_gp.data.tables import stacked
from drbm_gp.data.targets import are_numbers, are_runs
from drbm_gp.engine.rows import as_dense
from drbm_gp.io.delimited import Dialect
from drbm_gp.io.features import features
from drbm_gp.io.layout import UNEXPECTED
from drbm_gp.io.runs import marks_in, own_header, pasted_columns
from drbm_gp.io.samples import named, replicates, row_ids
from drbm_gp.io.schema import Schema, find_features, infer_schema, inherit_schema, widen
from drbm_gp.io.sources import read_source
from drbm_gp.io.table import Matrix, Source, Table, as_typed, spread
from drbm_gp.io.targets import Targets, as_classes, find_targets, is_in, listed, open_labels

__all__ = ["Dialect", "Examples", "Reader"]

logger = logging.getLogger(__name__)

File = str | os.PathLike[str]
# More features than this are a spectrum or a fingerprint, and no conditions that anyone sets.
_MOST_CONDITIONS = 200


@dataclass(frozen=True)
class Examples:
    """Tables. `X`, `y`, `groups` and `noise` hold the labelled ones, and `X_unlabeled` the rest, if any.

    Censored numbers make `y` an array of objects, with text such as "<0.5". `unfinished` are a table's rows without a
    target that are marked as running or failed, or are only a few, and `marks` say which. `ids` name the rows of `X`,
    and `dropped` the labelled ones that lack a feature.
    """

    schema: Schema
    X: Any
    y: Any
    X_unlabeled: Any = None
    groups: np.ndarray | None = None
    noise: np.ndarray | None = None
    unfinished: Any = None
    marks: Any = None
    ids: np.ndarray | None = None
    dropped: Sequence[str] = ()

    @property
    def are_numbers(self) -> bool:
        """Whether the targets were read as numbers: several, if they are not all 0 or 1."""
        if self.y.ndim == 2:
            return not (self.y.isna() | self.y.isin([0, 1])).all(axis=None)
        return isinstance(self.y, np.ndarray) and self.y.dtype.kind in "fO"


@dataclass(frozen=True)
class Reader:
    """Reads data files. A column is given by its name, or by a number that counts from 0.

    Attributes:
        dialect: How tables are written, where that should not be guessed.
        ignore: Columns that are not features.
        categorical: Columns that are categories whatever they hold.
        array: Which array of an npz or mat file holds the examples.
        transpose: Whether the examples lie in the columns of a table, or along the last axis of an array.
        drop_incomplete: Whether to leave out the rows of a table that lack a feature.
        keep: Columns to copy beside predictions. In training they are not features.
        coded: Whether an alignment becomes codes, and not one-hot.
        inputs: The only columns that are features; by default all that have no other use.
    """

    dialect: Dialect = field(default_factory=Dialect)
    ignore: Sequence[str] = ()
    categorical: Sequence[str] = ()
    array: str | None = None
    transpose: bool | None = None
    drop_incomplete: bool = False
    keep: Sequence[str] = ()
    coded: bool = False
    inputs: Sequence[str] = ()

    def unlabeled(self, path: File) -> tuple[Any, Schema]:
        """The features of a file that has no targets, and the schema by which to read others like it."""
        source = self._open(path)
        kept = _columns(source, self.keep) | _sample_names(source)
        schema = self._schema(source, _columns(source, self.ignore) | kept, kept, self._declared(source))
        return self._read(schema, source, schema.positions, declare=True)[0], schema

    def training(
        self,
        path: File,
        target: str | list[str] | None = None,
        *,
        numeric: bool | None,
        labels: File | None = None,
        groups: str | None = None,
        unlabeled: File | None = None,
        schema: Schema | None = None,
        noise: str | None = None,
    ) -> Examples:
        """Reads a training file. Its rows without a target join those of `unlabeled`.

        Args:
            path: The training file.
            target: The column or array of targets, in `labels` if that is given; a list for several labels.
            numeric: Whether the targets are numbers to regress on, as opposed to labels. With None they
                are told from their values, and are floats if they are numbers.
            labels: A separate file of targets.
            groups: The column or array that tells which rows belong together.
            unlabeled: A file with more rows and the same features.
            schema: The features and their encoding, if a pretrained network has fixed them.
            noise: The column or array of the targets' known variances.
        """
        source = self._open(path, schema, *listed(target), groups, noise)
        declared = self._declared(source, labels and target)
        found, key, is_declared = self._targets(source, target, labels, numeric)
        if found.values.ndim == 1 and found.values.dtype.kind != "f":
            found = as_classes(found, labels or path, is_declared)
        labelled = found.labelled

        kept = _columns(source, self.keep) | _present(key) - _columns(source, self.ignore)
        exclude = _columns(source, self.ignore) | kept | set(found.columns)
        if pasted := pasted_columns(source) - exclude:
            logger.info("%s: left out %d columns of pasted predictions", path, len(pasted))
        beside = {"group": replicates(source, key, labelled), "noise": None}
        for role, name in {"group": groups, "noise": noise}.items():
            if name is not None:
                beside[role], known, columns, *_ = find_targets(source, name, numeric=role == "noise")
                exclude.update(columns)
                if (lacking := labelled & ~known).any():
                    raise ValueError(f"{path}, row {lacking.argmax() + 1}: the {role} in {name!r} is missing")

        own = dataclasses.replace(
            self._schema(source, exclude | pasted, kept, declared, schema),
            target=found.name,
            targets=target if isinstance(target, list) else None,
            target_position=None if isinstance(target, list) else min(found.columns, default=None),
            header=source.names and own_header(source.names),
        )
        more = None
        if unlabeled is not None:
            other = self._open(unlabeled, own)
            own = own if schema else widen(own, other)
            aside = _known_columns(other, [*self.ignore, *own.keep, groups, noise]) | _sample_names(other)
            more = self._read(own, other, find_features(own, other, aside))[0]

        X = features(own, source, own.positions, declared)
        complete, marks = self._complete(source, X, labelled), marks_in(source, exclude | pasted)
        marked = (marks != "") & (~labelled | (found.values.ndim > 1))
        rows, blank = labelled & complete, ~labelled & ~marked
        others, runs = blank & complete, marked | (blank & are_runs(blank.sum(), labelled.sum()))
        if others.any():
            logger.info("%s: %d of %d rows have no target and are unlabelled", path, others.sum(), complete.sum())
        group_of, noise_of = (None if values is None else values[rows] for values in beside.values())
        ids = row_ids(source, _columns(source, self.keep))
        return Examples(
            own,
            _rows(X, rows),
            found.at(rows),
            stacked(_rows(X, others), more),
            group_of,
            noise_of,
            unfinished=_rows(X, runs) if isinstance(source, Table) else None,
            marks=marks[runs],
            ids=ids[rows],
            dropped=ids[labelled & ~complete].tolist(),
        )

    def features(self, path: File, schema: Schema) -> Any:
        """The features of the rows of a file, as a model with this schema takes them."""
        return self.rows_to_predict(path, schema)[0]

    def new_rows(
        self, path: File, schema: Schema, target: Any = None, *, numeric: bool, labels: File | None = None
    ) -> tuple[Any, Any]:
        """`features`, with the rows' ids as the index of a DataFrame; and their targets, or None if they have none."""
        source, columns, _ = self._later(path, schema)
        X, rows = self._read(schema, source, columns)
        X = named(X, row_ids(source, _columns(source, self.keep) or _known_columns(source, schema.naming))[rows])
        if target is None and labels is None:
            target = schema.target_in(source)
            if not (target and is_in(source, target) and find_targets(source, target, numeric).labelled.any()):
                return X, None
        found = self._targets(source, target, labels, numeric, schema.targets or schema.target)[0]
        y = found.at(rows)
        return X, y if numeric or y.ndim == 2 else np.where(found.labelled[rows], y, None)

    def rows_to_predict(
        self, path: File, schema: Schema, identify: bool = False
    ) -> tuple[Any, np.ndarray, dict[str, np.ndarray]]:
        """`features`; which rows of the file those are; and the columns to `keep`, as they were typed.

        Those are by default the ones kept in training. To `identify` a row, they are all the columns of a table,
        apart from features that are too many to read.
        """
        source, columns, keep = self._later(path, schema, [UNEXPECTED] * identify)
        X, rows = self._read(schema, source, columns)
        if source.titles:
            return X, rows, {"id": np.array(source.titles)}
        if isinstance(source, Matrix):
            return X, rows, {str(j): as_dense(source.values[:, [j]]).ravel() for j in keep}
        if identify:
            hidden = set(columns) - set(keep) if len(columns) > _MOST_CONDITIONS else set()
            keep = [j for j in range(source.shape[1]) if j not in hidden]
        copies = {source.title(j): spread(as_typed(source.columns[j]), source.filled, "") for j in keep}
        return X, spread(rows, source.filled, False), copies

    def with_gaps(self, path: File, schema: Schema) -> tuple[Any, Source, list[int]]:
        """The features of every row, with NaN for what is missing; the file as it was typed; and their columns."""
        source, columns, _ = self._later(path, schema, [UNEXPECTED, *(schema.names or map(str, range(schema.width)))])
        return features(schema, source, columns), source, columns

    def test(
        self,
        path: File,
        schema: Schema,
        target: str | list[str] | None = None,
        *,
        numeric: bool,
        labels: File | None = None,
    ) -> Examples:
        """The labelled rows of a file. The target is where it was in training, unless it is given."""
        source = self._open(path, schema, *listed(target))
        if target is None and labels is None:
            target = schema.target_in(source)
        found, key, _ = self._targets(source, target, labels, numeric, schema.targets or schema.target)
        labelled, taken = found.labelled, found.columns
        columns = find_features(schema, source, _columns(source, self.ignore) | _present(key, *taken))
        X = features(schema, source, columns)
        complete = self._complete(source, X, labelled)
        if (others := complete & ~labelled).any():
            logger.info("%s: %d of %d rows have no target and are left out", path, others.sum(), complete.sum())
        rows = labelled & complete
        return Examples(schema, _rows(X, rows), found.at(rows))

    def _declared(self, source: Source, elsewhere: Any = None) -> set[int]:
        """The columns that the file or the user calls categories. A target that they name may lie `elsewhere`."""
        return _columns(source, [name for name in self.categorical if name != elsewhere]) | set(source.declared)

    def _open(
        self, path: File, schema: Schema | None = None, *columns: str | None, typed: Sequence[str] = ()
    ) -> Source:
        known = [*(schema.names or ()), schema.target] if schema else []
        given = [name for name in (*columns, *self.ignore, *self.categorical, *self.keep) if name]
        expected = [name for name in known if name] + [c for c in (*given, *self.inputs) if not c.lstrip("-").isdigit()]
        dialect = dataclasses.replace(self.dialect, missing=self._missing(schema))
        typed = [*typed, *given, *(schema.typed if schema else ())]
        return read_source(path, dialect, expected=expected, typed=typed, array=self.array, transpose=self.transpose)

    def _missing(self, schema: Schema | None) -> list[str]:
        return list(dict.fromkeys([*self.dialect.missing, *(schema.missing if schema else ())]))

    def _later(self, path: File, schema: Schema, typed: Sequence[str] = ()) -> tuple[Source, list[int], list[int]]:
        """A file for a trained model, the columns of its features, and the columns to keep."""
        source = self._open(path, schema, typed=typed)
        keep = [find_column(column, source.names, source.shape[1], path) for column in self.keep]
        keep = keep or sorted(_known_columns(source, schema.keep) | _sample_names(source))
        aside = _columns(source, self.ignore) | set(keep) - _known_columns(source, schema.names or ())
        return source, find_features(schema, source, aside), keep

    def _schema(
        self, source: Source, exclude: set[int], kept: set[int], declared: set[int], fixed: Schema | None = None
    ) -> Schema:
        """That of a training file. A pretrained network may have `fixed` its features."""
        if fixed is None:
            if self.inputs:
                if taken := exclude & (inputs := _columns(source, self.inputs)):
                    raise ValueError(f"{source.path}: --features has column {min(taken)}, which has another use")
                exclude = set(range(source.shape[1])) - inputs
            schema = infer_schema(source, exclude, declared)
            schema = dataclasses.replace(schema, coded=schema.sequences and self.coded)
        else:
            schema = inherit_schema(fixed, source, exclude)
        keep = [source.names[j] for j in sorted(kept)] if source.names else []
        naming = [source.names[j] for j in sorted(_columns(source, self.keep))] if source.names else []
        return dataclasses.replace(schema, missing=self._missing(fixed), keep=keep, naming=naming)

    def _targets(
        self, source: Source, target: Any, labels: File | None, numeric: bool | None, usual: Any = None
    ) -> tuple[Targets, int | None, bool]:
        """With the columns of `source` that they take up; any that names the samples; and whether they are declared."""
        holder, key = source, None
        if labels is not None:
            holder, target, key = open_labels(Path(labels), target, source, self.dialect, usual)
        if target is None and "y" not in holder.others:
            raise ValueError(f"name the target in {source.path} with --target, or a file of them with --labels")
        target, is_declared = "y" if target is None else target, False
        if not numeric and not isinstance(target, list):  # Several yes-or-no labels are numbers too.
            typed = find_targets(holder, target, numeric=False)
            declared = self._declared(source) if holder is source else set(holder.declared)
            is_declared = not declared.isdisjoint(typed.columns) or target in self.categorical
            numeric = numeric is None and not is_declared and are_numbers(typed.values[typed.labelled])
        found = find_targets(holder, target, numeric is None or numeric)
        if not found.labelled.any():
            raise ValueError(f"no row of {holder.path} has a target")
        found = found if holder is source else found._replace(columns=())
        return found, min(_sample_names(source), default=key), is_declared

    def _read(self, schema: Schema, source: Source, columns: list[int], declare: bool = False) -> tuple[Any, Any]:
        """The features of the rows that are kept, and which those are."""
        X = features(schema, source, columns, self._declared(source) if declare else ())
        return _rows(X, complete := self._complete(source, X)), complete

    def _complete(self, source: Source, X: Any, needed: np.ndarray | bool = True) -> np.ndarray:
        """The rows that are kept. One of those `needed` must be among them."""
        if not self.drop_incomplete or isinstance(source, Matrix):
            return np.ones(source.shape[0], bool)
        kept = pd.DataFrame(X).notna().all(axis=1).to_numpy()
        if not (kept & needed).any():
            raise ValueError(f"{source.path}: every usable row lacks a feature; leave out sparse columns with --ignore")
        if not kept.all():
            logger.info("%s: %d of %d rows lack a feature and are left out", source.path, (~kept).sum(), len(kept))
        return kept


def _rows(X: Any, rows: np.ndarray) -> Any:
    """None if there are none, and no copy if they are all."""
    return X if rows.all() else X[rows] if rows.any() else None


def _sample_names(source: Source) -> set[int]:
    return {0} if source.turned else set()


def _columns(source: Source, columns: Sequence[str]) -> set[int]:
    return {find_column(column, source.names, source.shape[1], source.path) for column in columns}


def _known_columns(source: Source, names: Sequence[str | None]) -> set[int]:
    """The positions of those of the names that the file has."""
    return _present(*match([name for name in names if name], source.names or []))


def _present(*positions: int | None) -> set[int]:
    return {j for j in positions if j is not None}
