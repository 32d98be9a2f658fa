"""One panel of the DBN paper's tables: each model, kernel, number of labels and draw of the labels."""

import dataclasses
import functools
import itertools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from absl import flags
from sklearn.base import clone
from sklearn.decomposition import PCA

from drbm_gp.engine.rows import as_dense
from drbm_gp.estimators import DBN, GPClassifier, metrics
from experiments.common.networks import cached_fit
from experiments.common.program import FLAGS, Record, define_subset, overrides

MODELS = ("standard", "pca", "greedy", "fine")
COMPONENTS = (10, 20, 40, 80, 160)


def define_flags() -> None:
    define_subset("models", MODELS, "GPstandard, GPpca, GP-DBNgreedy and GP-DBNfine, or some of them.")
    define_subset("kernels", ("spherical", "ard"), "The kernels.")
    flags.DEFINE_list("labels", ["100", "500", "1000"], "The numbers of labels.")
    flags.DEFINE_integer("draws", 3, "How many times the labels are drawn.", lower_bound=1)


@dataclasses.dataclass(frozen=True)
class Task:
    """A supervised task, and the unlabelled rows that its network is pretrained on.

    Labels are drawn from (x, y), equally from each value of `strata` if that is given.
    """

    name: str
    estimator: type
    x: Any
    y: np.ndarray
    x_test: Any
    y_test: np.ndarray
    unlabeled: Any
    strata: np.ndarray | None = None
    hidden_sizes: tuple[int, ...] | None = (1000, 1000, 1000)
    epochs: int | None = None

    @property
    def score(self) -> str:
        """The name of the paper's metric."""
        return "one_minus_auroc" if self.estimator is GPClassifier else "rmse"

    @property
    def dbn(self) -> DBN:
        """The network, unfitted."""
        own: dict[str, Any] = {"hidden_sizes": self.hidden_sizes, "epochs": self.epochs, "random_state": FLAGS.seed}
        return DBN(**own | overrides(DBN)).set_params(verbose=True)

    @property
    def network(self) -> DBN:
        """The network, pretrained. Python 3.11's `cached_property` has a lock that would stop a grid's other trials."""
        if "trained" not in vars(self):
            vars(self)["trained"] = cached_fit(self.dbn, self.unlabeled)
        return vars(self)["trained"]

    def draw(self, labels: int, draw: int) -> np.ndarray:
        """The rows that get labels."""
        rng = np.random.default_rng([FLAGS.seed, labels, draw])
        strata = np.zeros(len(self.y)) if self.strata is None else self.strata
        values = np.unique(strata)
        return np.concatenate([rng.choice(np.flatnonzero(strata == v), labels // len(values), False) for v in values])

    def gp(self, **settings: Any) -> Any:
        """The task's GP, unfitted and without a network."""
        return self.estimator(**{"random_state": FLAGS.seed} | overrides(self.estimator) | settings)

    def fit(self, gp: Any, rows: np.ndarray, deep: bool, **data: Any) -> Any:
        """Fits a copy of `gp`. A plain one sees the unlabelled rows only to scale its inputs as the network does."""
        if deep:
            return clone(gp).set_params(network=self.network).fit(self.x[rows], self.y[rows], **data)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*only set the scaling")
            return clone(gp).fit(self.x[rows], self.y[rows], X_unlabeled=self.unlabeled[:10_000], **data)

    def evaluate(self, model: Any) -> dict[str, float]:
        """The metrics on the test rows."""
        return metrics.evaluate(model, self.x_test, self.y_test) | {"steps": model.n_steps_}

    def fit_and_evaluate(self, gp: Any, deep: bool, rows: np.ndarray, groups: Any = None) -> dict[str, float]:
        """A cell of the tables. `groups` has a value for every row of x."""
        return self.evaluate(self.fit(gp, rows, deep, groups=None if groups is None else groups[rows]))


def run(record: Record, task: Task) -> None:
    """Fills the panel's cells."""
    if {"greedy", "fine"} & set(FLAGS.models):
        record.cell(f"{task.name}/pretraining", task.dbn, lambda: {"seconds": task.network.fit_seconds_})
    for kernel, model in itertools.product(FLAGS.kernels, FLAGS.models):
        gp, deep = task.gp(ard=kernel == "ard", fine_tune=model == "fine"), model in ("greedy", "fine")
        if model == "pca":
            gp.validation_fraction = 0.0
            column(record, task, f"pca/{kernel}", gp, functools.partial(_pca_oracle, task, gp))
        else:
            compute = functools.partial(task.fit_and_evaluate, gp, deep)
            column(record, task, f"{model}/{kernel}", [gp, deep and task.dbn], compute)


def column(record: Record, task: Task, name: str, settings: Any, compute: Callable[[np.ndarray], dict]) -> None:
    """A cell for each number of labels and each draw; `compute` is given the labelled rows."""
    for labels, draw in itertools.product(map(int, FLAGS.labels), range(FLAGS.draws)):
        record.cell(
            f"{task.name}/{name}/{labels}/{draw}", settings, functools.partial(compute, task.draw(labels, draw))
        )


def _pca_oracle(task: Task, gp: Any, rows: np.ndarray) -> dict[str, float]:
    """The paper's lower bound for GPpca: the number of components is the best on the test data."""
    x, x_test = as_dense(task.x[rows]), as_dense(task.x_test)
    sizes = [m for m in COMPONENTS if m < min(x.shape)]
    pca = PCA(max(sizes), random_state=FLAGS.seed).fit(x)
    z, z_test, found = pca.transform(x), pca.transform(x_test), []
    for m in sizes:
        model = clone(gp).set_params(standardize=False).fit(z[:, :m], task.y[rows])
        found.append(metrics.evaluate(model, z_test[:, :m], task.y_test) | {"components": m})
    return min(found, key=lambda scores: scores[task.score])
