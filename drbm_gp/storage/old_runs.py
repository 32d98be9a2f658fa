"""The rules under which checkpoints of earlier format versions were written.

Such a checkpoint holds parameters, but not the reading of the table, the scaling, the split of the labels or the
rates that they belong to. Resuming it derives those again, so these rules never change.
"""

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd

from drbm_gp.data import cells, kinds, targets
from drbm_gp.data.coding import Coding, is_coded
from drbm_gp.data.columns import Columns
from drbm_gp.data.folds import Folds, some_folds
from drbm_gp.data.kinds import Kind, Sample
from drbm_gp.data.labels import Labels, equal_rows
from drbm_gp.data.rules import Perturbation, Rules
from drbm_gp.data.scaling import PerUnit, Scaling, ranges, standard, uniform
from drbm_gp.engine.rows import Rows
from drbm_gp.storage import checkpoints, old_readings
from drbm_gp.storage.checkpoints import remember


def rules_of(folder: str | os.PathLike[str] | None) -> Rules:
    """Those under which the run in this folder began; today's for a new run."""
    if folder is None:
        return Rules()
    rules = {1: FirstRules, 2: SecondRules, 3: ThirdRules, 4: FourthRules}
    version = checkpoints.format_version(folder)
    return rules[version]() if version < 4 else rules.get(version, Rules)(functools.partial(remember, folder))


def as_begun(folder: Any, key: Any, recipe: Any, y: np.ndarray, classes: Any, groups: Any) -> tuple[Any, Folds | None]:
    """The recipe and the folds of a run of `deep_kernel.sweep`. Before format 5 the host drew those."""
    if folder is None or checkpoints.format_version(folder) >= 5:
        return recipe, None
    rules, rng = rules_of(folder), np.random.default_rng(np.asarray(jax.random.key_data(key)))
    folds = rules.folds(rng, Labels.one_each(y, groups), classes, recipe.validation_fraction)
    return recipe._replace(**rules.settings(recipe._asdict())), folds


class FourthRules(Rules):
    """Counters were left out, scans were merged, a word such as "null" was no label, and any bits might be images."""

    def has_target(self, y: Any, classes: bool) -> np.ndarray:
        if targets.is_several(y) or isinstance(y, pd.Categorical) or y.dtype.kind not in "OUT":
            return super().has_target(y, classes)
        words = pd.Series(np.ravel(y), dtype="string").fillna("").str.strip()
        known = ~words.map(cells.may_be_no_label).to_numpy(bool)
        are_region_codes = known.any() and words[known].str.fullmatch("[A-Z]{2}").all()
        return known | (are_region_codes & (words == "NA").to_numpy(bool))

    def is_blank(self, X: Any) -> np.ndarray:
        return np.zeros(X.shape[0], bool)

    def left_out(self, X: Any, unlabelled: Any, y: Any, names: Sequence[str]) -> dict[int, str]:
        return old_readings.left_out(X, unlabelled, y, names)

    def labels(self, X: Any, y: np.ndarray, groups: Any, are_numbers: bool) -> Labels:
        return old_readings.with_scans_merged(X, y, groups)

    def scans(self, x: Rows, y: np.ndarray) -> np.ndarray | None:
        found = old_readings.find_scans(x, np.nan_to_num(y.astype(float)), None)
        return None if found is None else np.unique(found, return_inverse=True)[1]

    def kind(self, sample: Sample) -> Kind:
        return kinds.kind_of_data(sample, may_be_images=True)


class ThirdRules(FourthRules):
    """Every row that was given had a label, and every column was a feature. The command coded text itself."""

    def settings(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        return {**given} | {name: False for name in ("adapt_targets", "average") if name in given}

    def identity(self, settings: dict[str, Any], data: dict[str, Any], columns: Columns) -> tuple[dict, dict]:
        unsaid = [name for name, value in settings.items() if name.endswith("hidden_sizes") and value is None]
        settings = settings | dict.fromkeys(unsaid, self.hidden_sizes(0, 0))
        unsaid = [name for name, value in settings.items() if name.endswith("n_hidden") and value is None]
        settings = settings | dict.fromkeys(unsaid, self.classifier_size(0, 0))
        if not columns.categories:
            return settings, data
        width = data["X"].shape[1]
        name = "visible" if "visible" in settings else "network__visible"
        visible = settings.get(name, "auto")
        if not is_coded(visible):
            one_hot = Coding.one_hot(columns, width)
            return settings, data | {k: one_hot(v) for k, v in data.items() if k.startswith("X") and v is not None}
        if isinstance(visible, str):
            listed = [
                "categorical" if visible == "categorical" or j in columns.categories else "auto" for j in range(width)
            ]
            return settings | {name: listed}, data
        return settings, data

    def hidden_sizes(self, rows: int, units: int) -> tuple[int, ...]:
        return 1000, 1000, 1000

    def classifier_size(self, rows: int, units: int) -> int:
        return 1500

    def unlabelled_share(self, unlabelled: int, labelled: int) -> float:
        return 1.0

    def patience(self, steps_per_epoch: int) -> None:
        return None

    def most_epochs(self, steps_per_epoch: int, for_student: bool) -> float:
        return np.inf

    def student_steps(self, rows: int, weights: int) -> int:
        return min(max(rows // 10, 500), 4000)

    def has_target(self, y: Any, classes: bool) -> np.ndarray:
        return np.ones(len(y), bool) if classes else targets.has_target(y)

    def left_out(self, X: Any, unlabelled: Any, y: Any, names: Sequence[str]) -> dict[int, str]:
        return {}

    def labels(self, X: Any, y: np.ndarray, groups: Any, are_numbers: bool) -> Labels:
        return old_readings.without_copies(X, y, groups)

    def folds(self, rng: np.random.Generator, labels: Labels, classes: Any, fraction: float) -> Folds:
        return some_folds(rng, labels, classes, fraction, cover=False)

    def families(self, visible: Any, columns: Columns, width: int) -> Any:
        return visible

    def scans(self, x: Rows, y: np.ndarray) -> None:
        return None


class SecondRules(ThirdRules):
    """Unlabelled rows got no soft labels, and persistent chains were not centred."""

    def settings(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        return {**super().settings(given)} | {name: False for name in ("semi_supervised", "centred") if name in given}

    def held_together(self, X: Any, y: Any, n_held: float) -> np.ndarray | None:
        return equal_rows(X)


class FirstRules(SecondRules):
    """The kind of data followed from the number of columns, and equal rows were not looked for."""

    def scaling(self, rows: Rows, visible: str, kind: str) -> tuple[Scaling, Kind]:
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

    def labels(self, X: Any, y: np.ndarray, groups: Any, are_numbers: bool) -> Labels:
        return Labels.one_each(y, groups)

    def held_together(self, X: Any, y: Any, n_held: float) -> None:
        return None


def _family(sample: Sample, low: PerUnit, high: PerUnit) -> str:
    if low.min() >= 0 and high.max() <= 1 + 1e-6:
        return "bernoulli"
    if low.min() < 0 or not sample.any():
        return "gaussian"
    zeros, values = np.mean(sample == 0), sample[sample > 0]
    if not np.any(values % 1) and zeros > 0.6 and np.median(values) <= 3 and np.median(sample, axis=0).max() <= 30:
        return "poisson"
    return "bernoulli" if zeros > 0.3 and np.median(high[high > 0]) >= 0.9 * high.max() else "gaussian"
