"""From a researcher's files to the tables that an estimator takes."""

import dataclasses
import logging
import os
import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from drbm_gp._names import find_column, listing, match, suggest, warn_if_alike
from drbm_gp.data.cells import TEXT, is_missing, is_no_label, is_number
from drbm_gp.data.tables import stacked
from drbm_gp.data.targets import are_numbers, are_runs, has_target
from drbm_gp.io.arrays import Matrix
from drbm_gp.io.delimited import Dialect
from drbm_gp.io.layout import UNEXPECTED
from drbm_gp.io.runs import is_marked, pasted_columns, unnamed_end
from drbm_gp.io.schema import Schema, features, find_features, infer_schema, widen
from drbm_gp.io.sources import Source, read_source
from drbm_gp.io.table import Table, as_typed
from drbm_gp.io.targets import Targets, array_targets, column_targets, label_set_targets, listed, open_labels

logger = logging.getLogger(__name__)

File = str | os.PathLike[str]
# More features than this are a spectrum or a fingerprint, and no conditions that anyone sets.
_MOST_CONDITIONS = 200


@dataclass(frozen=True)
class Examples:
    """Tables. `X`, `y`, `groups` and `noise` hold the labelled ones, and `X_unlabeled` the rest, if any.

    `unfinished` are a table's rows without a target that are marked as running or failed, or are only a few. `ids`
    name the rows of `X`, and `dropped` the labelled ones that lack a feature.
    """

    schema: Schema
    X: Any
    y: Any
    X_unlabeled: Any = None
    groups: np.ndarray | None = None
    noise: np.ndarray | None = None
    unfinished: Any = None
    ids: np.ndarray | None = None
    dropped: Sequence[str] = ()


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
    """

    dialect: Dialect = field(default_factory=Dialect)
    ignore: Sequence[str] = ()
    categorical: Sequence[str] = ()
    array: str | None = None
    transpose: bool | None = None
    drop_incomplete: bool = False
    keep: Sequence[str] = ()
    coded: bool = False

    def unlabeled(self, path: File) -> tuple[Any, Schema]:
        """The features of a file that has no targets, and the schema by which to read others like it."""
        source = self._open(path)
        schema = self._infer(source, _columns(source, self.ignore) | self._kept(source))
        X, _ = self._read(schema, source, schema.positions, categorical=_columns(source, self.categorical))
        return X, dataclasses.replace(schema, **self._remembered(source, self._kept(source)))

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
        holder, target, key = self._labels(source, target, labels)
        declared = _columns(source, self.categorical)
        if numeric is None and isinstance(target, list):
            numeric = True  # Several yes-or-no labels are numbers too.
        elif numeric is None:
            (y, labelled), taken, _ = _targets(source, holder, target, False)
            numeric = are_numbers(y[labelled]) and not declared & taken
        (y, labelled), taken, remembered = _targets(source, holder, target, numeric)
        if not numeric and y.ndim == 1:
            y, labelled = _classes(y, labelled, labels or path, is_declared=bool(declared & taken))
        kept = self._kept(source) | _present(key)
        exclude = _columns(source, self.ignore) | kept | taken
        if pasted := pasted_columns(source) - exclude:
            logger.info("%s: left out %d columns of pasted predictions", path, len(pasted))
            exclude |= pasted
        beside = _replicates(source, key, labelled)
        for role, name in {"group": groups, "noise": noise}.items():
            if name is not None:
                (beside[role], known), _, column = _find_targets(source, name, numeric=role == "noise")
                exclude |= _present(column)
                if (lacking := labelled & ~known).any():
                    raise ValueError(f"{path}, row {lacking.argmax() + 1}: the {role} in {name!r} is missing")

        inherited = schema is not None
        schema = self._infer(source, exclude) if schema is None else _inherit(schema, source, exclude)
        schema = dataclasses.replace(schema, **remembered, **self._remembered(source, kept), header=_header(source))
        extra = []
        if unlabeled is not None:
            other = self._open(unlabeled, schema)
            schema = schema if inherited else widen(schema, other)
            aside = _known_columns(other, [*self.ignore, *schema.keep, groups, noise])
            columns = _features(schema, other, aside | _sample_names(other))
            extra.append(self._read(schema, other, columns)[0])
        marked = _marked(source, exclude) & ~labelled
        X, rows, rest = self._split(schema, source, schema.positions, labelled, "are unlabelled", declared, marked)
        group_of, noise_of = (beside[role][rows] if role in beside else None for role in ("group", "noise"))
        unfinished = _unfinished(schema, source, labelled, marked)
        ids = _ids(source, kept)
        dropped = ids[labelled & ~rows].tolist()
        return Examples(schema, X, y[rows], stacked(*rest, *extra), group_of, noise_of, unfinished, ids[rows], dropped)

    def features(self, path: File, schema: Schema) -> Any:
        """The features of the rows of a file, as a model with this schema takes them."""
        return self.rows_to_predict(path, schema)[0]

    def named_features(self, path: File, schema: Schema) -> Any:
        """`features`, with the rows' ids as the index if they are a DataFrame."""
        source = self._open(path, schema)
        kept = self._kept(source) | _known_columns(source, schema.keep)
        aside = _columns(source, self.ignore) | kept - _known_columns(source, schema.names or ())
        X, rows = self._read(schema, source, _features(schema, source, aside))
        return named(X, _ids(source, kept)[rows])

    def rows_to_predict(
        self, path: File, schema: Schema, identify: bool = False
    ) -> tuple[Any, np.ndarray, dict[str, np.ndarray]]:
        """`features`; which rows of the file those are; and the columns to `keep`, as they were typed.

        Those are by default the ones kept in training. To `identify` a row, they are all the columns of a table,
        apart from features that are too many to read.
        """
        source = self._open(path, schema, typed=[UNEXPECTED] * identify)
        keep = [find_column(column, source.names, source.shape[1], path) for column in self.keep]
        keep = keep or sorted(_known_columns(source, schema.keep) | _sample_names(source))
        inputs = _known_columns(source, schema.names or ())
        columns = _features(schema, source, _columns(source, self.ignore) | set(keep) - inputs)
        X, kept = self._read(schema, source, columns)
        if identify and not isinstance(source, Matrix):
            hidden = set(columns) - set(keep) if len(columns) > _MOST_CONDITIONS else set()
            keep = [j for j in range(source.shape[1]) if j not in hidden]
        if isinstance(source, Matrix) and source.titles:
            return X, kept, {"id": np.array(source.titles)}
        if isinstance(source, Matrix):
            values = scipy.sparse.csr_array(source.values[:, keep]).toarray() if keep else np.empty((0, 0))
            return X, kept, dict(zip(map(str, keep), values.T, strict=True))
        copies = {source.title(j): spread(as_typed(source.columns[j]), source.filled, "") for j in keep}
        return X, spread(kept, source.filled, False), copies

    def with_gaps(self, path: File, schema: Schema) -> tuple[Any, Source, list[int]]:
        """The features of every row, with NaN for what is missing; the file as it was typed; and their columns."""
        source = self._open(path, schema, typed=[UNEXPECTED, *(schema.names or map(str, range(schema.width)))])
        columns = _features(schema, source, _columns(source, self.ignore))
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
            target = schema.targets or _usual_target(schema, source)
        holder, target, key = self._labels(source, target, labels)
        (y, labelled), taken, _ = _targets(source, holder, target, numeric)
        columns = _features(schema, source, _columns(source, self.ignore) | taken | _present(key))
        X, rows, _ = self._split(schema, source, columns, labelled, "are left out")
        return Examples(schema, X, y[rows])

    def _infer(self, source: Source, exclude: set[int]) -> Schema:
        schema = infer_schema(source, exclude, _columns(source, self.categorical))
        return dataclasses.replace(schema, coded=schema.sequences and self.coded)

    def _split(
        self,
        schema: Schema,
        source: Source,
        columns: list[int],
        labelled: np.ndarray,
        fate: str,
        categorical: Collection[int] = (),
        marked: np.ndarray | bool = False,
    ) -> tuple[Any, np.ndarray, list[Any]]:
        """The features of the labelled rows that are kept, which those are, and a list with any unmarked others."""
        X, kept = self._read(schema, source, columns, labelled, categorical)
        if (known := labelled[kept]).all():
            return X, kept, []
        if (others := ~(labelled | marked)[kept]).any():
            logger.info("%s: %d of %d rows have no target and %s", source.path, *_missing(~others), fate)
        return X[known], labelled & kept, [X[others]] if others.any() else []

    def _read(
        self,
        schema: Schema,
        source: Source,
        columns: list[int],
        needed: np.ndarray | bool = True,
        categorical: Collection[int] = (),
    ) -> tuple[Any, np.ndarray]:
        """The features of the rows that are kept, and which those are. One of the rows `needed` must be among them."""
        X = features(schema, source, columns, categorical)
        drops = self.drop_incomplete and not isinstance(source, Matrix)
        if not drops or (kept := pd.DataFrame(X).notna().all(axis=1).to_numpy()).all():
            return X, np.ones(source.shape[0], bool)
        if not (kept & needed).any():
            raise ValueError(f"{source.path}: every usable row lacks a feature; leave out sparse columns with --ignore")
        logger.info("%s: %d of %d rows lack a feature and are left out", source.path, *_missing(kept))
        return X[kept], kept

    def _open(
        self, path: File, schema: Schema | None = None, *columns: str | None, typed: Sequence[str] = ()
    ) -> Source:
        known = [*(schema.names or ()), schema.target] if schema else []
        given = [name for name in (*columns, *self.ignore, *self.categorical, *self.keep) if name]
        expected = [name for name in known if name] + [c for c in given if not c.lstrip("-").isdigit()]
        missing = list(dict.fromkeys([*self.dialect.missing, *(schema.missing if schema else ())]))
        dialect, typed = (
            dataclasses.replace(self.dialect, missing=missing),
            [*typed, *given, *(schema.typed if schema else ())],
        )
        return read_source(path, dialect, expected=expected, typed=typed, array=self.array, transpose=self.transpose)

    def _kept(self, source: Source) -> set[int]:
        return _columns(source, self.keep) | _sample_names(source)

    def _remembered(self, source: Source, kept: set[int]) -> dict[str, Any]:
        """The fields of `Schema` that come from how the file was read."""
        keep = [source.names[j] for j in sorted(kept)] if source.names else []
        return {"missing": list(getattr(source, "missing", self.dialect.missing)), "keep": keep}

    def _labels(self, source: Source, target: Any, labels: File | None) -> tuple[Source, Any, int | None]:
        """What holds the targets, their name there, and any column of `source` that names the samples."""
        holder, key = source, None
        if labels is not None:
            holder, target, key = open_labels(Path(labels), target, source, self.dialect)
        return holder, target, min(_sample_names(source), default=key)


def spread(values: np.ndarray, rows: np.ndarray, gap: Any) -> np.ndarray:
    """The values at the rows that are marked, with a `gap` at each of the others."""
    whole = np.full(len(rows), gap, values.dtype)
    whole[rows] = values
    return whole


def _classes(y: np.ndarray, labelled: np.ndarray, where: File, is_declared: bool) -> Targets:
    """The labels, and which are no word for a gap. In a column that `is_declared` a category, each is a class."""
    if is_declared:
        return pd.Categorical(y), labelled
    labelled = labelled & has_target(y)
    classes = sorted(set(map(str, y[labelled].tolist())))
    warn_if_alike(classes, f"{where}, labels")
    for label in classes:
        if is_missing(label) and not is_no_label(label) and (label != "-" or "+" not in classes):
            remedy = f"if those rows are unlabelled, give --missing={label!r}"
            warnings.warn(f"{where}: {label!r} counts as a class; {remedy}", stacklevel=2)
    return y, labelled


def _marked(source: Source, columns: set[int]) -> np.ndarray:
    """The rows that any of these columns marks as a run without a result."""
    marks = [] if isinstance(source, Matrix) else [is_marked(source.columns[j]) for j in columns]
    return np.any([np.zeros(source.shape[0], bool), *marks], axis=0)


def _unfinished(schema: Schema, source: Source, labelled: np.ndarray, marked: np.ndarray) -> Any:
    blank = ~labelled & ~marked
    rows = marked | (blank & are_runs(blank.sum(), labelled.sum()))
    if isinstance(source, Matrix) or not rows.any():
        return None
    return features(schema, source, schema.positions)[rows]


def _header(source: Source) -> list[str] | None:
    """Without pasted columns that have no name."""
    if isinstance(source, Matrix) or source.names is None:
        return None
    return source.names[: unnamed_end(source).start]


def named(X: Any, ids: np.ndarray | None) -> Any:
    """With the ids as its index, if it can have one."""
    return X.set_axis(ids.tolist()) if isinstance(X, pd.DataFrame) and ids is not None else X


def _ids(source: Source, kept: set[int]) -> np.ndarray:
    """A column that is kept, or the first of words, if it tells the rows apart; else the rows' numbers from 1."""
    rows = source.shape[0]
    if isinstance(source, Table):
        words = [j for j, cells in enumerate(source.columns) if cells.dtype == TEXT and not is_number(cells[0])]
        for j in [*sorted(kept), *words[:1]]:
            if len(set(source.text(j).tolist())) > rows * (0.1 if j in kept else 0.9):  # A sample may have ten scans.
                return source.text(j)
    return np.strings.add("row ", np.arange(1, rows + 1).astype(TEXT))


def _sample_names(source: Source) -> set[int]:
    return {0} if getattr(source, "turned", False) else set()


def _replicates(source: Source, key: int | None, labelled: np.ndarray) -> dict[str, np.ndarray]:
    """Rows that have one sample's name are a group."""
    if key is None or isinstance(source, Matrix) or len(set(source.text(key)[labelled])) == labelled.sum():
        return {}
    return {"group": np.array(source.text(key).tolist())}


def _targets(source: Source, holder: Source, target: Any, numeric: bool) -> tuple[Targets, set[int], dict[str, Any]]:
    """The targets in `holder`, the columns of `source` that they take up, and the fields of `Schema` for them."""
    remembered: dict[str, Any] = {}
    if isinstance(target, list):
        found, taken = label_set_targets(holder, target, numeric)
        remembered["targets"] = target
    elif target is not None or (isinstance(holder, Matrix) and "y" in holder.others):
        found, remembered["target"], position = _find_targets(holder, target or "y", numeric)
        remembered["target_position"], taken = position if holder is source else None, _present(position)
    else:
        raise ValueError(f"name the target in {source.path} with --target, or a file of them with --labels")
    if not found[1].any():
        raise ValueError(f"no row of {holder.path} has a target")
    return found, taken if holder is source else set(), remembered


def _find_targets(source: Source, target: str, numeric: bool) -> tuple[Targets, str | None, int | None]:
    """The values of a column or array, its name if it has one, and its position if it is a column."""
    if isinstance(source, Matrix) and source.others:
        if target in source.others:
            where = f"{source.path}, array {target!r}"
            return array_targets(source.others[target], source.shape[0], numeric, where), target, None
        if not (target.lstrip("-").isdigit() and source.shape[1]):
            raise ValueError(f"{source.path} has no array {target!r}; {suggest(target, list(source.others))}")
    position = find_column(target, source.names, source.shape[1], source.path)
    name = None if source.names is None else source.names[position]
    return column_targets(source, position, numeric), name, position


def _usual_target(schema: Schema, source: Source) -> str | None:
    """The target of the training file, if this file can have it too."""
    if schema.target is not None and source.names is not None:
        return schema.target
    if isinstance(source, Matrix) and schema.target in source.others:
        return schema.target
    if schema.target_position is not None and source.shape[1] == schema.width:
        return str(schema.target_position)
    return None


def _inherit(schema: Schema, source: Source, exclude: set[int]) -> Schema:
    """A network's schema, with the positions that its features have in this training file."""
    columns = _features(schema, source, exclude)
    names = schema.names or (source.names and [source.names[j] for j in columns])
    svmlight = isinstance(source, Matrix) and source.svmlight
    return Schema(
        source.shape[1],
        columns,
        names,
        schema.text,
        svmlight=svmlight,
        coded=schema.coded,
        sequences=schema.sequences,
    )


def _features(schema: Schema, source: Source, exclude: set[int]) -> list[int]:
    """Finds the schema's features, and tells of anything surprising in how they were matched."""
    columns = find_features(schema, source, exclude)
    for j in exclude.intersection(columns):
        raise ValueError(
            f"{source.path}, column {source.names[j] if source.names else j!r} is an input of the trained "
            "model, so it cannot be a target, a group or ignored; train that model with --ignore"
        )
    if (schema.names is None) != (source.names is None):
        logger.info("%s: columns are matched by position, as it or the model has no names", source.path)
    elif source.names is not None:
        used = {*columns, *exclude, *match(schema.targets or [schema.target or ""], source.names)}
        if unused := [name for j, name in enumerate(source.names) if j not in used]:
            logger.info("%s: the model does not use %s", source.path, listing(unused))
    return columns


def _columns(source: Source, columns: Sequence[str]) -> set[int]:
    return {find_column(column, source.names, source.shape[1], source.path) for column in columns}


def _known_columns(source: Source, names: Sequence[str | None]) -> set[int]:
    """The positions of those of the names that the file has."""
    return _present(*match([name for name in names if name], source.names or []))


def _present(*positions: int | None) -> set[int]:
    return {j for j in positions if j is not None}


def _missing(labelled: np.ndarray) -> tuple[int, int]:
    return int((~labelled).sum()), len(labelled)
