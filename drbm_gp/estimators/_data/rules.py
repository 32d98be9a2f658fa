"""Everything that a fit decides by looking at its data."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from drbm_gp.deep_kernel.splitting import equal_rows
from drbm_gp.engine.fingerprints import digest
from drbm_gp.engine.rows import Rows
from drbm_gp.estimators._data import kinds
from drbm_gp.estimators._data.kinds import Kind
from drbm_gp.estimators._data.margins import margins
from drbm_gp.estimators._data.scaling import Scaling, constant, ranges, standard, uniform

_SAMPLE_ROWS, _MARGIN_ROWS = 1000, 5000


class Perturbation(NamedTuple):
    """The share of the inputs to drop, and the ε of the adversarial step."""

    dropout: float
    adversarial: float


class Rules:
    """The defaults that depend on the data."""

    # Whether unlabelled rows are given soft labels.
    teaches = True
    # Whether persistent chains are centred unless told otherwise.
    centres = True

    def __init__(self) -> None:
        self._margins: dict[str, np.ndarray] = {}

    def survey(self, rows: Rows, visible: str, kind: str) -> tuple[Scaling, Kind]:
        """The scaling of raw rows, and their kind. Either argument may be "auto".

        In place of a family, "plain" asks for what suits a kernel on the inputs, and "raw" for no change of units.
        """
        (low, high), sample = ranges(*rows.parts), rows.spread(_SAMPLE_ROWS)
        fixed, columns = constant(sample, low, high), len(low)
        least, most = (low.min(), high.max()) if fixed.all() else (low[~fixed].min(), high[~fixed].max())
        sample[:, fixed] = 0 if fixed.all() else np.median(low[~fixed])
        found: Any = kinds.kind_of_data(sample) if kind == "auto" else kind
        if visible in ("bernoulli", "poisson"):
            return uniform(visible, columns), found
        if visible == "raw":
            return uniform("gaussian", columns).ignoring(fixed, low), found
        family = "gaussian" if visible == "gaussian" else kinds.family(sample, found, least, most)
        if family == "bernoulli":
            shift, top = (least, most) if found == "images" and most > least else (0, max(most, 1))
            outside = (low < shift) | (high > top) | (visible == "plain" and found == "table")
            return uniform(family, columns, shift, top - shift).ignoring(fixed & outside, low), found
        # A kernel takes words as they are, whatever units would model them, and a table of counts as any other table.
        if found == "words" if visible == "plain" else family == "poisson":
            return uniform(family, columns).ignoring(fixed & (low != 0), low), found
        return standard(rows, ~fixed).ignoring(fixed, low), found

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

    def repeats(self, X: Any) -> Int[np.ndarray, " rows"] | None:
        """A number for each row, equal for rows that must be held out together; None if there are no such."""
        return equal_rows(X)

    def held_together(self, X: Any, n_held: float) -> Int[np.ndarray, " rows"] | None:
        """`repeats`, apart from rows so common that they would fill the held-out part, and be missed in training."""
        if (repeats := self.repeats(X)) is None:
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
