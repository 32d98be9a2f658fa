"""How often 95% intervals hold on random problems, inside the labels' range and beyond it."""

import functools
import itertools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from absl import flags
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from drbm_gp.deep_kernel.calibration import half_width
from drbm_gp.estimators import AutoGPRegressor, GPRegressor
from experiments.common import problems, program
from experiments.common.program import FLAGS, Record

# From rows and their targets to a function that gives the intervals of new rows.
Method = Callable[[Any, Any], Callable[[Any], Any]]


def define_flags() -> None:
    program.define_subset("families", list(problems.FAMILIES), "The families of problems.")
    program.define_subset("methods", list(METHODS), "The methods.")
    flags.DEFINE_integer("problems", 120, "How many of each family, from --seed on.", lower_bound=1)


def main() -> None:
    record = Record("intervals")
    for family, method in itertools.product(FLAGS.families, FLAGS.methods):
        drawn = [problems.problem(problems.FAMILIES[family], FLAGS.seed + i) for i in range(FLAGS.problems)]
        record.cell(f"{family}/{method}", FLAGS.problems, functools.partial(measure, METHODS[method], drawn))


def measure(method: Method, drawn: list[problems.Problem]) -> dict[str, Any]:
    """A coverage and a score for each problem, at each place."""
    found: dict[str, Any] = {"has_outliers": [int(problem.traits["habit"] == "outliers") for problem in drawn]}
    with warnings.catch_warnings(action="ignore"):
        for problem in drawn:
            intervals = method(problem.X, problem.y)
            for place, (rows, truth) in problem.tests.items():
                for name, value in zip(("coverage", "score"), problems.scores(truth, *intervals(rows)), strict=True):
                    found.setdefault(f"{place}_{name}s", []).append(value)
    return found | {place: np.mean(found[f"{place}_coverages"]) for place in drawn[0].tests}


def scikit_learn(X: Any, y: Any) -> Callable[[Any], Any]:
    """Its GP, with a Matérn kernel, ARD and a noise."""
    signal = kernels.ConstantKernel() * kernels.Matern(np.ones(X.shape[1]), (0.01, 100), 2.5)
    model = GaussianProcessRegressor(signal + kernels.WhiteKernel(0.1), normalize_y=True).fit(X, y)

    def intervals(rows: Any) -> Any:
        mean, std = model.predict(rows, return_std=True)
        return mean - half_width(0.95) * std, mean + half_width(0.95) * std

    return intervals


METHODS: dict[str, Method] = {
    "scikit-learn": scikit_learn,
    "plain": lambda X, y: GPRegressor().fit(X, y).predict_interval,
    "automatic": lambda X, y: AutoGPRegressor().fit(X, y).predict_interval,
}

if __name__ == "__main__":
    program.run(main, define_flags)
