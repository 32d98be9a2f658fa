"""Everything that a fit decides by looking at its data."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from drbm_gp.data import kinds, leaks, targets
from drbm_gp.data.columns import Columns
from drbm_gp.data.folds import Folds, some_folds
from drbm_gp.data.kinds import Kind
from drbm_gp.data.labels import Labels, equal_rows, find_labels
from drbm_gp.data.margins import margins
from drbm_gp.data.scaling import Scaling, constant, ranges, standard, uniform
from drbm_gp.data.scans import find_scans
from drbm_gp.engine.fingerprints import digest
from drbm_gp.engine.rows import Rows

# Enough rows to tell the kind of data, and to measure the gaps between classes.
_SAMPLE_ROWS, _MARGIN_ROWS = 1000, 5000
# Scans come from instruments whose samples are dear. Among more rows, looking for them would slow down every RBM.
_SCANNED_ROWS = 10_000


class Perturbation(NamedTuple):
    """The share of the inputs to drop, and the ε of the adversarial step."""

    dropout: float
    adversarial: float


class Rules:
    """The defaults that depend on the data. A run that is resumed keeps the rules that began it.

    `remember` is given a name and what was decided under it, and answers with what was decided first.
    """

    def __init__(self, remember: Callable[[str, dict], dict] = lambda name, decided: decided) -> None:
        self.remember = remember
        self._margins: dict[str, np.ndarray] = {}

    def settings(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """An estimator's arguments, as this run takes them."""
        return given

    def identity(self, settings: dict[str, Any], data: dict[str, Any], columns: Columns) -> tuple[dict, dict]:
        """The settings and arrays by which a checkpoint knows its run."""
        return settings, data

    def has_target(self, y: Any, classes: bool) -> Bool[np.ndarray, " rows"]:
        """Which rows are labelled."""
        known = targets.has_target(y)
        if classes:
            targets.check_minus_one(y[known])
        return known

    def is_blank(self, X: Any) -> Bool[np.ndarray, " rows"]:
        """Which rows hold nothing."""
        if not Rows((X,)).has_gaps():
            return np.zeros(X.shape[0], bool)
        return np.concatenate([np.isnan(block).all(axis=1) for block in Rows((X,)).blocks()])

    def left_out(self, X: Any, unlabelled: Any, y: Any, names: Sequence[str]) -> dict[int, str]:
        """The columns of numbers that are no features, each with its reason."""
        return leaks.left_out(X, unlabelled, y, names)

    def labels(self, X: Any, y: np.ndarray, groups: Any, are_numbers: bool) -> Labels:
        """The labels that these rows amount to."""
        return find_labels(X, y, groups, are_numbers)

    def scans(self, x: Rows, y: np.ndarray) -> Int[np.ndarray, " rows"] | None:
        """The sample of each row. Classes are given as their indices."""
        return find_scans(x, y, None, are_numbers=y.dtype == float)

    def kind(self, sample: kinds.Sample) -> Kind:
        return kinds.kind_of_data(sample, kinds.may_be_images(sample))

    def folds(self, rng: np.random.Generator, labels: Labels, classes: Any, fraction: float) -> Folds:
        """The labels to hold out."""
        return some_folds(rng, labels, classes, fraction)

    def families(self, visible: Any, columns: Columns, width: int) -> Any:
        """An RBM's `visible`. In a table with text, the categories get categorical units."""
        if isinstance(visible, str) and visible == "auto" and any(columns.categories.values()):
            return ["categorical" if j in columns.categories else "gaussian" for j in range(width)]
        return visible

    def scaling(self, rows: Rows, visible: str, kind: str) -> tuple[Scaling, Kind]:
        """The scaling of complete rows of numbers, and their kind. Either argument may be "auto".

        In place of a family, "plain" asks for what suits a kernel on the inputs, and "raw" for no change of units.
        """
        low, high = ranges(*rows.parts)
        sample = rows.spread(_SAMPLE_ROWS)
        fixed = constant(sample, low, high)
        varying = fixed if fixed.all() else ~fixed
        least, most = low[varying].min(), high[varying].max()
        sample[:, fixed] = 0 if fixed.all() else np.median(low[varying])
        found: Any = self.kind(sample) if kind == "auto" else kind
        if visible in ("bernoulli", "poisson"):
            return uniform(visible, len(low)), found
        if visible == "raw":
            return uniform("gaussian", len(low)).ignoring(fixed, low), found
        family = "gaussian" if visible == "gaussian" else kinds.family(sample, found, least, most)
        if family == "bernoulli":
            shift, top = (least, most) if found == "images" and most > least else (0, max(most, 1))
            outside = (low < shift) | (high > top) | (visible == "plain" and found == "table")
            return uniform(family, len(low), shift, top - shift).ignoring(fixed & outside, low), found
        # A kernel takes words as they are, whatever units would model them, and a table of counts as any other table.
        if found == "words" if visible == "plain" else family == "poisson":
            return uniform(family, len(low)).ignoring(fixed & (low != 0), low), found
        return standard(rows, ~fixed).ignoring(fixed, low), found

    def hidden_sizes(self, rows: int, units: int) -> tuple[int, ...]:
        """A DBN's. Wider or deeper ones take time in which a student of this one would gain more."""
        return (int(np.clip(4 * units, 100, 500)),) * (2 if rows >= 1000 else 1)

    def classifier_size(self, rows: int, units: int) -> int:
        """An RBMClassifier's hidden units. More than a small table can use only slow it down."""
        return int(np.clip(round(math.sqrt(rows * units), -2), 100, 1500))

    def unlabelled_share(self, unlabelled: int, labelled: int) -> float:
        """A factor on an RBMClassifier's unlabelled terms. They are means, so a few rows would each weigh as many."""
        return min(unlabelled / labelled, 1.0)

    def patience(self, steps_per_epoch: int) -> int | None:
        """An RBMClassifier's, in epochs. It cuts short only the many brief epochs of a small table."""
        return max(math.ceil(300 / steps_per_epoch), 20)

    def most_epochs(self, steps_per_epoch: int, for_student: bool) -> float:
        """A DBN's features stop improving after about 20,000 updates. A student gains nothing from the later ones."""
        return math.ceil((4000 if for_student else 20_000) / steps_per_epoch)

    def student_steps(self, rows: int, weights: int) -> int:
        """Forty passes over the rows, from 500 steps to the 6,000 after which it gains no more; 3,000 if large."""
        return min(max(rows // 5, 500), int(np.clip(8e9 // weights, 3000, 6000)))

    def layer(self, n_hidden: int, optimizer: str) -> tuple[float, float]:
        """The weight of a layer's sparsity penalty, and a factor on its rate.

        A small layer has no units to spare, and each of its weights has further to go.
        """
        size = min(n_hidden / 500, 1)
        return size**2, min(size**-0.75, 10) if optimizer == "adam" else 1.0

    def classifier_perturbation(self, kind: Kind, x: Rows, y: np.ndarray, n_hidden: int) -> Perturbation:
        """For the discriminative term of a classification RBM. A small one has little to spare for dropout."""
        if kind == "images":
            step = min(0.75 * self._margin(x, y, 0.25), 0.07)
            return Perturbation(round(0.15 * min(n_hidden / 1500, 1) * step / 0.07, 3), round(step, 3))
        return Perturbation(0.5 * (kind == "words"), 0.0)

    def tuning_perturbation(self, kind: Kind, x: Rows, y: np.ndarray) -> Perturbation:
        """For fine-tuning a deep kernel. In a table no other column makes up for one that is dropped."""
        if kind in ("table", "words"):
            return Perturbation(0.25 * (kind == "words"), 0.0)
        # Among a few labels the low quantiles say more of their sparseness than of the targets, so this is the median.
        most = 0.07 if kind == "images" else 0.03
        step = min(2 / 3 * self._margin(x, y, 0.5), most)
        return Perturbation(round(0.25 * step / most, 3), round(step, 3))

    def held_together(self, X: Any, y: Any, n_held: float) -> Int[np.ndarray, " rows"] | None:
        """A number that is equal for the scans of a sample, or else for `equal_rows`.

        That is apart from rows so common that they would fill the held-out part, and be missed in training.
        """
        scans = self.scans(Rows((X,), dtype=np.float64), y) if y is not None and len(y) <= _SCANNED_ROWS else None
        if scans is not None:
            return scans
        if (repeats := equal_rows(X)) is None:
            return None
        common = np.bincount(repeats)[repeats] > max(n_held / 2, 4)
        return np.unique(np.where(common, len(repeats) + np.arange(len(repeats)), repeats), return_inverse=True)[1]

    def _margin(self, x: Rows, y: np.ndarray, quantile: float) -> float:
        """A quantile of the rows' `margins` over their mean length, or 0 if that is negative.

        Where classes overlap, a larger step teaches wrong labels. y holds class indices, or else numbers.
        """
        rows = np.sort(np.random.default_rng(0).permutation(len(y))[:_MARGIN_ROWS])
        y = y[rows, None] == np.unique(y) if y.dtype.kind == "i" else np.nan_to_num(y[rows]).reshape(len(rows), -1)
        if (name := digest((sample := x[rows], y))) not in self._margins:  # The trials of a sweep share their rules.
            self._margins[name] = margins(sample, y)
        found, length = self._margins[name], np.linalg.norm(sample, axis=1).mean()
        return max(float(np.quantile(found, quantile) / length), 0) if found.size else 0.0
