"""Targets as they come: which rows have one, and what numbers or classes they are."""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from drbm_gp._names import listing
from drbm_gp.data import cells
from drbm_gp.data.tables import as_table
from drbm_gp.engine.rows import as_dense

# Whole numbers with more different values than this are taken for a quantity.
_MOST_CLASSES = 12
# Up to a small batch of rows may lack their target in any table of runs, however few have one.
_FEW_ROWS = 16
# As programs write a gap. Na is sodium too, null a genotype, and NA among other capitals North America.
_GAPS = "", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "?", "."


def as_targets(y: Any) -> Any:
    """A vector as an array, or as a `pd.Categorical` if it was one; several targets as an array or a DataFrame."""
    if isinstance(getattr(y, "dtype", None), pd.CategoricalDtype):
        return pd.Categorical(y)
    if hasattr(y, "columns") and len(y.columns) > 1:
        return as_table(y)
    array = as_dense(y)
    # NumPy would make the word "nan" of a gap in a list of words.
    return np.array(y, object) if array.dtype.kind == "U" and isinstance(y, list | tuple) and _has_gap(y) else array


def _has_gap(values: Any) -> bool:
    return bool(pd.isna(np.array(values, object)).any())


def is_several(y: Any) -> bool:
    """Whether y has a column for each of several targets."""
    return np.ndim(y) == 2 and y.shape[1] > 1


def has_target(y: Any, classes: Any = None) -> Bool[np.ndarray, " rows"]:
    """Which rows of `as_targets` are labelled. A word for a gap is no label, unless it is one of these `classes`.

    Raises a `ValueError` for a word that is as likely to be a class.
    """
    if is_several(y):
        return np.any(pd.notna(np.asarray(y)), axis=1)
    known = ~np.ravel(pd.isna(y))
    if isinstance(y, pd.Categorical) or y.dtype.kind not in "OUT":
        return known
    labels = pd.Series(np.ravel(y), dtype=object)
    words = {label for label in labels[known].unique() if isinstance(label, str)}
    classes = set(map(str, () if classes is None else classes.tolist()))
    gaps = {word for word in words - classes if cells.may_be_no_label(word.strip())}
    among_codes = any(len(word) > 1 and word.isupper() for word in (words | classes) - gaps)
    for word in sorted(gaps):
        if word.strip() not in _GAPS or (word.strip() == "NA" and among_codes):
            raise ValueError(
                f"the label {word!r} may be a class, or mark unlabelled rows. For a class make y a pandas Categorical "
                f"(--categorical); for unlabelled rows write NaN or None (--missing={word.strip()})"
            )
    return known & ~labels.isin(gaps).to_numpy()


def run_marks(y: Any) -> np.ndarray:
    """For each row, "failed" or "running" if one of its cells says so, and else "".

    >>> from drbm_gp.data.targets import run_marks
    >>> run_marks(np.array([1.5, "Failed", "pending ", None], object)).tolist()
    ['', 'failed', 'running', '']
    """
    y = np.asarray(y).reshape(len(y), -1)
    if y.dtype.kind not in "OUT":
        return np.full(len(y), "")
    words = np.strings.lower(np.strings.strip(y.astype(cells.TEXT)))
    return np.select(
        [np.any(words == "failed", axis=1), np.isin(words, cells.RUN_MARKS).any(axis=1)], ["failed", "running"], ""
    )


def are_runs(without_target: int, labels: int) -> bool:
    """Whether so few rows lack a target that they are runs which failed or are not done, and no pool of candidates."""
    return without_target <= max(labels, _FEW_ROWS)


def check_minus_one(y: Any) -> None:
    """Refuses labels in which −1 may be scikit-learn's mark of an unlabelled row. Those of ±1 are two classes."""
    if isinstance(y, pd.Categorical) or is_several(y):
        return
    values = pd.to_numeric(pd.Series(np.ravel(y)), errors="coerce").to_numpy(float)
    others = np.unique(values[values != -1])
    if not (np.any(values == -1) and len(others) >= 2 and np.all(others >= 0)):
        return
    # With 0 and 1 alone it is a scale of three, such as down, same and up, unless it outnumbers them.
    if np.mean(values == -1) > 0.5 or len(others) > 2:
        raise ValueError(
            f"{np.sum(values == -1):,} of {len(values):,} labels are -1, which may mark unlabelled rows or be a class. "
            "For unlabelled rows write NaN or None, or give the command --missing=-1; for a class make y a "
            "pandas Categorical, or give the command the target in --categorical"
        )


def in_order(y: Any, names: list[Any] | None, known: list[Any] | None) -> Any:
    """New targets, which have these `names` if they are several, in the order of those that a model knows."""
    if len(names or ()) != len(known or ()):
        wanted = f"a column for each of the model's {len(known)} targets" if known else "one target for each row"
        raise ValueError(f"y must have {wanted}, not shape {y.shape}")
    given, wanted_names = (list(map(str, part or ())) for part in (names, known))
    positions = list(map(str, range(len(given))))
    if positions in (given, wanted_names):
        return y
    if sorted(given) != sorted(wanted_names):
        raise ValueError(f"y has the columns {given}, but the model's targets are {wanted_names}")
    return y.set_axis(given, axis=1)[wanted_names]


def as_label_sets(y: Any) -> Float[np.ndarray, "rows labels"]:
    """Several yes-or-no labels for each row, as 0, 1 and NaN."""
    y = np.asarray(y)
    missing = pd.isna(y)
    y = np.where(missing, 0, y) if missing.any() else y
    if (other := (y != 0) & (y != 1)).any():
        row, column = np.argwhere(other)[0]
        raise ValueError(
            f"y holds {y.tolist()[row][column]!r} in row {row}, column {column}: "
            "a matrix of several labels takes 0, 1, or NaN for a missing one"
        )
    return np.where(missing, np.nan, y).astype(np.float32)


def as_labels(y: Any) -> np.ndarray:
    """Class labels as a vector, in the type that they all have."""
    y = np.ravel(np.asarray(y))
    if y.dtype == object and not all(isinstance(label, str) for label in y):
        y = pd.Series(y).infer_objects().to_numpy()
    if y.dtype.kind == "f" and np.isinf(y).any():
        raise ValueError("y holds inf, which is no class")
    if y.dtype.kind == "f" and np.any(y % 1):
        raise ValueError("Unknown label type: continuous. For numbers such as these, use a regressor")
    if y.dtype == object and not all(isinstance(label, str) for label in y):
        raise ValueError("Unknown label type: y mixes text with other values")
    return y


def encode_classes(y: Any) -> tuple[np.ndarray, Int[np.ndarray, " rows"]]:
    """The sorted classes, and each label's index among them."""
    classes, index = np.unique(as_labels(y), return_inverse=True)
    if len(classes) < 2:
        raise ValueError(f"y has only one class, {classes.tolist()[0]!r}; a classifier needs at least two")
    return classes, index.astype(np.int32)


def class_indices(classes: np.ndarray, y: Any, name: str = "y") -> Int[np.ndarray, " rows"]:
    """Each label's index among known classes."""
    position = {label: i for i, label in enumerate(classes.tolist())}
    try:
        return np.array([position[label] for label in np.ravel(np.asarray(y)).tolist()], np.int32)
    except KeyError as error:
        raise ValueError(f"{name} holds {error.args[0]!r}, which is not one of the training classes") from None


def more_classes(known: np.ndarray, y: Any) -> np.ndarray:
    """A fitted classifier's classes, with any new ones among these labels."""
    y = as_labels(y)
    if isinstance(known.tolist()[0], str) != isinstance(y.tolist()[0], str):
        raise ValueError(f"y holds {y.tolist()[0]!r}, but the model's classes are like {known.tolist()[0]!r}")
    classes = np.unique(np.concatenate([known, y]))
    return known if len(classes) == len(known) else classes


def check_noise(noise: Any) -> Float[np.ndarray, " rows"]:
    """Known variances, as floats."""
    noise = np.asarray(noise, float)
    if not np.all(np.isfinite(noise) & (noise >= 0)):
        raise ValueError("noise must be a finite variance ≥ 0 for each label")
    return noise


def are_numbers(labels: np.ndarray) -> bool:
    """Whether targets are better taken for numbers than for classes: mostly numbers, and not a few whole ones."""
    values, counts = np.unique(labels.astype(str), return_counts=True)
    is_mark = np.isin(np.strings.lower(values), cells.RUN_MARKS)
    is_gap = is_mark | np.array(list(map(cells.is_missing, values)), bool)
    values, counts = values[~is_gap], counts[~is_gap]
    if is_mark.any() and len(values) and all(map(cells.is_number, values)):
        return True
    if len(values) <= 2 or 2 * counts[list(map(cells.is_quantity, values))].sum() <= counts.sum():
        return False
    bands = cells.is_limit(values)
    whole = all(cells.parse_number(value, ".") % 1 == 0 for value in values[~bands])
    if bands.all() or (whole and bands.sum() > 1 and len(values) <= _MOST_CLASSES):
        return False
    return not (whole and len(values) <= min(_MOST_CLASSES, counts.sum() / 3))


def as_classes(labels: np.ndarray, classes: np.ndarray, where: object) -> np.ndarray:
    """Labels in the form that a model knows them: by their text, or else their value ("1.0" for 1). A gap is None."""
    if not (known := has_target(labels, classes)).all():
        found = np.full(len(labels), None)
        found[known] = as_classes(labels[known], classes, where)
        return found
    texts = list(map(str, classes.tolist()))
    values = [cells.parse_number(text, ".") for text in texts]
    distinct, inverse = np.unique(labels, return_inverse=True)
    indices = []
    for label in map(str, distinct.tolist()):
        equal = [i for i, value in enumerate(values) if value == cells.parse_number(label, ".")]
        if label not in texts and len(equal) != 1:
            raise ValueError(f"{where} has the label {label!r}, but the model's classes are {listing(texts)}")
        indices.append(texts.index(label) if label in texts else equal[0])
    return classes[np.array(indices, int)[inverse]]
