"""Where a campaign stands: what the next batch should gain, and whether anything is left to gain."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from drbm_gp.data.columns import Encoded
from drbm_gp.deep_kernel import Aim, Fitted, Separate
from drbm_gp.deep_kernel.acquisition.batches import scores_of
from drbm_gp.deep_kernel.acquisition.improvement import outcomes_at

# The options that are drawn jointly: half the most promising, and half from all the others.
_ROWS = 384
# A chance from this many draws is good to two points.
_DRAWS = 1000
# The rows are padded to a multiple of this, so that a later round compiles nothing.
_PADDED_TO = 512
# A line has room for this many columns, of which the outcomes are the last.
_SHOWN = 16


class Standing(NamedTuple):
    """What an estimator's `standing` gives. Its `str` says the same in a few lines.

    Attributes:
      best: the run that the model thinks best, with what was measured; for several objectives, the Pareto front of
        those. It is empty while no run keeps the bounds.
      expected_gain: by how much the batch should beat that; for several objectives, the volume that it should add.
      chance: that any conditions which keep the bounds, and do not fail, beat it by the margin. This and
        the gain are NaN while all the outcomes are equal.
      margin: for each objective, by its name.
      failed, running: the runs without a result.
    """

    best: pd.DataFrame
    expected_gain: float
    chance: float
    margin: dict[Any, float]
    failed: pd.DataFrame
    running: pd.DataFrame

    def lines(self) -> list[str]:
        """Sentences for a person."""
        # Draws cannot tell a chance from none or from certainty.
        chance = "under 1%" if self.chance < 0.01 else "over 99%" if self.chance > 0.99 else f"{self.chance:.0%}"
        margins = " or ".join(f"{margin:.2g} in {name}" for name, margin in self.margin.items())
        counts = [f"{len(self.failed)} runs have failed or lack a result, and {len(self.running)} are running."]
        counts *= bool(len(self.failed) or len(self.running))
        if np.isnan(self.chance):
            return ["Every run has had the same outcome, so nothing can be said yet of what is left to gain.", *counts]
        if self.best.empty:
            return [f"No run keeps the bounds yet. The chance that any conditions do is {chance}.", *counts]
        if len(self.margin) > 1:
            best, gain = f"{len(self.best)} runs are on the Pareto front.", "add a volume of"
        else:
            values = (f"{name} {_shown(column.iloc[0])}" for name, column in self.best.iloc[:, -_SHOWN:].items())
            best, gain = f"The best run so far has {', '.join(values)}.", "gain"
        return [
            best,
            f"The next batch is expected to {gain} {self.expected_gain:.2g}.",
            f"The chance that anything is better by {margins} is {chance}.",
            *counts,
        ]

    def __str__(self) -> str:
        return "\n".join(self.lines())


def _shown(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def expected_gain(fitted: Fitted | Separate, aim: Aim, batch: Encoded, pending: Encoded) -> float:
    """The sum of each run's expected improvement, with those before it pending, and times its chance of success."""
    plain = aim.replace(success=None)
    each = [scores_of(fitted, plain, np.vstack([pending, batch[:i]]), batch[[i]])[0] for i in range(len(batch))]
    return float(np.sum(np.exp(each) * _success(aim, batch)))


def chance_of_better(
    rng: np.random.Generator,
    fitted: Fitted | Separate,
    aim: Aim,
    options: Encoded,
    best: Encoded,
    margin: Float[np.ndarray, " objectives"],
) -> float:
    """The share of joint draws in which an option, less the margin, is in some objective ahead of each `best` run.

    The best runs are drawn too, since their true values are not known either.
    """
    if not len(options):
        return 0.0
    objectives = len(aim.signs)
    order = np.argsort(-scores_of(fitted, aim, options[:0], options), kind="stable")
    options = options[np.r_[order[: _ROWS // 2], rng.permutation(order[_ROWS // 2 :])[: _ROWS // 2]]]
    y = _draws(rng, fitted, aim, np.vstack([options, best]))
    gains, bounded = aim.signs * y[..., :objectives], y[:, : len(options), objectives:]

    # One number for all the options, since neighbours fail together.
    counts = _success(aim, options) > rng.random((_DRAWS, 1))
    counts &= np.all((aim.lower <= bounded) & (bounded <= aim.upper), axis=2)
    for i in range(len(options), gains.shape[1]):
        counts &= np.any(gains[:, : len(options)] - margin > gains[:, [i]], axis=2)
    return float(counts.any(axis=1).mean())


def _draws(
    rng: np.random.Generator, fitted: Fitted | Separate, aim: Aim, rows: Encoded
) -> Float[np.ndarray, "draws rows targets"]:
    """Of the aim's targets without their noise."""
    full = np.pad(rows, ((0, -len(rows) % _PADDED_TO), (0, 0)), "edge")
    (mean, variance), correlation, warp = outcomes_at(fitted, full, aim, first=len(full))
    mean, variance, correlation = mean[: len(rows)], variance[: len(rows)], correlation[: len(rows), : len(rows)].copy()
    correlation[np.diag_indices(len(rows))] = 1
    values, axes = np.linalg.eigh(correlation.T)
    normals = (axes * np.sqrt(values.clip(0))[:, None]) @ rng.normal(size=(len(values), len(rows), _DRAWS))
    return np.asarray(warp.targets(mean + np.sqrt(variance) * normals.T, mean))


def _success(aim: Aim, rows: Encoded) -> Float[np.ndarray, " rows"]:
    return np.ones(len(rows)) if aim.success is None else np.exp(aim.success(rows))
