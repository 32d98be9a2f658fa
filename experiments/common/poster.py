"""What the poster's experiments share: its splits, and a table row chosen on validation data."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from absl import flags
from sklearn.base import clone

from drbm_gp import plots
from drbm_gp.estimators import RBMClassifier, metrics, sweep
from drbm_gp.io import datasets
from experiments.benchmarks.worker import peak_memory_gib
from experiments.common import baselines
from experiments.common.baselines import Method
from experiments.common.networks import cached_fit
from experiments.common.program import FLAGS, Record, define_subset, overrides


class Split(NamedTuple):
    """Training, validation and test data."""

    x: Any
    y: np.ndarray
    x_val: Any
    y_val: np.ndarray
    x_test: Any
    y_test: np.ndarray


def _split(x: Any, y: np.ndarray, x_test: Any, y_test: np.ndarray, n_train: int) -> Split:
    return Split(x[:n_train], y[:n_train], x[n_train:], y[n_train:], x_test, y_test)


def mnist() -> Split:
    """50,000, 10,000 and 10,000 images in [0, 1]."""
    return _split(*datasets.mnist(), 50_000)


def newsgroups(n_words: int | None = 5000, presence: bool = True) -> Split:
    """9,578, 1,691 and 7,505 posts, as the presence of each word or as counts."""
    x, y, x_test, y_test, *_ = datasets.newsgroups(n_words, seed=FLAGS.seed)
    return _split(x.sign() if presence else x, y, x_test.sign() if presence else x_test, y_test, 9578)


def define_flags(rows: Sequence[str]) -> None:
    define_subset("rows", rows, "The rows of the table to run.")
    flags.DEFINE_integer("seeds", 3, "The number of seeds for the HDRBM rows.", lower_bound=1)


def classifier(**settings: Any) -> RBMClassifier:
    """A row's estimator, with any flags on top."""
    return RBMClassifier(**{"random_state": FLAGS.seed, "verbose": True} | settings | overrides(RBMClassifier))


def test_metrics(model: Any, split: Split) -> dict[str, float]:
    """The test error, with the log loss and calibration error of a model that gives probabilities."""
    if hasattr(model, "predict_proba"):
        return metrics.evaluate(model, split.x_test, split.y_test)
    return {"error": 1 - model.score(split.x_test, split.y_test)}


def rbm_row(
    record: Record, split: Split, name: str, model: RBMClassifier, grid: dict | None = None, seeds: int = 1, **data: Any
) -> Callable[[], RBMClassifier]:
    """Sweeps `grid` with the first seed, and repeats the choice with the others. Gives the first model on demand."""
    data |= {"X_val": split.x_val, "y_val": split.y_val}
    grid = {setting: values for setting, values in (grid or {}).items() if setting not in overrides(RBMClassifier)}

    def summary(fitted: RBMClassifier) -> dict[str, Any]:
        curve = fitted.history_["validation_error"]
        return test_metrics(fitted, split) | {
            "validation_error": curve.min(),
            "curve": curve,
            "peak_gib": peak_memory_gib(),
        }

    def select() -> dict[str, Any]:
        found = sweep(model, grid, split.x, split.y, max_together=1, **data)
        return summary(found.best_estimator) | {
            "chosen": found.best_settings,
            "trials": found.results.to_dict("records"),
        }

    def fit(seed: int) -> RBMClassifier:
        return cached_fit(clone(model).set_params(random_state=FLAGS.seed + seed, **chosen), split.x, split.y, **data)

    def repeat(seed: int) -> dict[str, Any]:
        fitted = fit(seed)
        return summary(fitted) | {"seconds": fitted.fit_seconds_}

    chosen = record.cell(f"{name}/0", [model, grid], select)["chosen"] if grid else {}
    for seed in range(1 if grid else 0, seeds):
        record.cell(f"{name}/{seed}", [model, chosen], functools.partial(repeat, seed))
    return functools.partial(fit, 0)


def baseline_row(record: Record, split: Split, name: str, method: Method, tuning_rows: int | None = None) -> None:
    """Tunes a rival on validation data; one too slow for that is tuned on `tuning_rows` rows, then refitted."""

    def compute() -> dict[str, Any]:
        model, choice = baselines.validated(method, *(part[:tuning_rows] for part in split[:4]))
        if tuning_rows is not None:
            model, choice = clone(model).fit(split.x, split.y), {"chosen": choice["chosen"]}
        return test_metrics(model, split) | choice

    own = {k: v for k, v in method.estimator.get_params().items() if isinstance(v, int | float | str)}
    record.cell(f"{name}/0", [own, method.grid, tuning_rows], compute)


def draw_curves(record: Record, figure: str, names: dict[str, str]) -> None:
    """Draws the validation error after each epoch, for those of these rows that have run."""
    cells = {label: record.cells.get(f"{name}/0") for name, label in names.items()}
    if curves := {label: 100 * np.array(cell["metrics"]["curve"]) for label, cell in cells.items() if cell}:
        record.figure(figure, plots.learning_curves(curves, "validation error (%)"))
