"""The rules under which checkpoints of earlier format versions were written.

Such a checkpoint holds parameters, but not the scaling, the split of the labels or the rates that they belong to.
Resuming it derives those again, so these rules never change.
"""

from typing import Any

import numpy as np

from drbm_gp.engine.rows import Rows
from drbm_gp.estimators._data.kinds import Kind, Sample
from drbm_gp.estimators._data.rules import Perturbation, Rules
from drbm_gp.estimators._data.scaling import Columns, Scaling, ranges, standard, uniform


class SecondRules(Rules):
    teaches = centres = False

    def held_together(self, X: Any, n_held: float) -> np.ndarray | None:
        return self.repeats(X)


class FirstRules(SecondRules):
    def survey(self, rows: Rows, visible: str, kind: str) -> tuple[Scaling, Kind]:
        (low, high), sample = ranges(*rows.parts), rows.spread(2000)
        chosen = visible in ("auto", "plain")
        family = _family(sample, low, high) if chosen else visible.replace("raw", "gaussian")
        if family == "gaussian" and visible != "raw":
            scaling = standard(rows, high > low)
        else:
            scaling = uniform(family, len(low), 0, max(high.max(), 1) if chosen and family == "bernoulli" else 1)
        if len(low) < 50:
            return scaling, "table"
        if family == "gaussian":
            return scaling, "signals"
        return scaling, "words" if family == "poisson" or np.mean(sample != 0) < 0.05 else "images"

    def layer(self, n_hidden: int, optimizer: str) -> tuple[float, float]:
        return 1.0, 1.0

    def classifier_perturbation(self, kind: Kind, x: Rows, y: np.ndarray, n_hidden: int) -> Perturbation:
        return Perturbation({"words": 0.5, "images": 0.15}.get(kind, 0.0), 0.07 * (kind == "images"))

    def tuning_perturbation(self, kind: Kind, x: Rows, y: np.ndarray) -> Perturbation:
        return Perturbation(0.25, {"images": 0.07, "signals": 0.03}.get(kind, 0.0))

    def repeats(self, X: Any) -> None:
        return None


def _family(sample: Sample, low: Columns, high: Columns) -> str:
    if low.min() >= 0 and high.max() <= 1 + 1e-6:
        return "bernoulli"
    if low.min() < 0 or not sample.any():
        return "gaussian"
    zeros, values = np.mean(sample == 0), sample[sample > 0]
    if not np.any(values % 1) and zeros > 0.6 and np.median(values) <= 3 and np.median(sample, axis=0).max() <= 30:
        return "poisson"
    return "bernoulli" if zeros > 0.3 and np.median(high[high > 0]) >= 0.9 * high.max() else "gaussian"


def without_noise(stage: Any) -> Any:
    """A GP classifier's stage. Fine-tuning kept an unused σ² after the parameters, and after each of Adam's moments."""
    n = len(leaves := stage["results"][0]["params"])
    if np.ndim(leaves[-1]):  # It trains an RBM.
        return stage
    results = [result | {"params": result["params"][:-1]} for result in stage["results"]]
    state = stage["state"] and [[a for i, a in enumerate(s) if i not in (n - 1, 2 * n, 3 * n)] for s in stage["state"]]
    return stage | {"results": results, "state": state}
