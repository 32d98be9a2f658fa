"""Campaigns of 8 random runs and 10 batches of 4, chosen by the automatic GP, by BoTorch and at random."""

import functools
import itertools
import warnings
from typing import Any

import numpy as np
import pandas as pd
from absl import flags
from matplotlib.figure import Figure

from drbm_gp.estimators import AutoGPRegressor
from experiments.common import campaigns, program
from experiments.common.campaigns import BATCH, FIRST, POOLS, RANGES, Method, Problem
from experiments.common.program import FLAGS, Record, overrides
from experiments.common.random_campaigns import random_problem

METHODS = {"ours": "drbm_gp", "botorch": "BoTorch", "random": "At random"}


def define_flags() -> None:
    program.define_subset("tasks", campaigns.TASKS, "The pools and the functions.")
    program.define_subset("methods", tuple(METHODS), "The methods. BoTorch needs the extra `rivals`.")
    flags.DEFINE_integer("seeds", 20, "How many campaigns, from --seed on.", lower_bound=0)
    flags.DEFINE_integer("problems", 100, "How many random problems, from --seed on.", lower_bound=0)
    flags.DEFINE_boolean("timing", False, "Time a round with 50 labels instead.")


def main() -> None:
    record = Record("campaigns")
    for task, name in itertools.product(FLAGS.tasks, FLAGS.methods):
        problem, method = campaigns.problem(task), _method(name)
        settings = _model() if name == "ours" else None
        if FLAGS.timing:
            record.cell(f"timing/{task}/{name}", settings, functools.partial(campaigns.timed, problem, method))
            continue
        for seed in range(FLAGS.seeds):
            run = functools.partial(campaigns.run, problem, method, FLAGS.seed + seed)
            record.cell(f"{task}/{name}/{seed}", settings, run)
    for name, number in itertools.product(FLAGS.methods, range(FLAGS.problems)):
        if not FLAGS.timing:
            run = functools.partial(_on_random_problem, _method(name), FLAGS.seed + number)
            record.cell(f"problems/{name}/{number}", _model() if name == "ours" else None, run)
    record.figure("campaigns", draw_progress({name: cell["metrics"] for name, cell in record.cells.items()}))


def ours(problem: Problem, x: pd.DataFrame, y: pd.DataFrame, seed: int) -> pd.DataFrame:
    goal: Any = problem.goal | (problem.bounds or {})
    y = y if problem.fails is None else y.astype(object).where(y.notna(), "failed")
    with warnings.catch_warnings(action="ignore"):
        model = _model().fit(x, y.squeeze("columns"), X_unlabeled=problem.pool)
        if problem.pool is None:
            return model.propose(problem.space, BATCH, goal, random_state=seed)
        return problem.pool.iloc[model.suggest(problem.pool, BATCH, goal)]


def _on_random_problem(method: Method, seed: int) -> dict[str, Any]:
    problem = random_problem(seed)
    trait = "bound" if problem.bounds else "failures" if problem.fails else "plain"
    return campaigns.run(problem, method, seed) | {"trait": trait}


def _model() -> Any:
    return AutoGPRegressor(**overrides(AutoGPRegressor))


def _method(name: str) -> Method:
    if name != "botorch":
        return ours if name == "ours" else campaigns.at_random
    from experiments.common import botorch_rival

    return botorch_rival.choose


def draw_progress(cells: dict[str, dict[str, Any]]) -> Figure:
    """The best so far against the runs: the mean of the seeds, with a band of one standard error."""
    figure = Figure(figsize=(12, 5.6), dpi=100, layout="constrained")
    for ax, task in zip(figure.subplots(2, 4, sharex=True).flat, campaigns.TASKS, strict=True):
        for (method, title), colour in zip(METHODS.items(), ("C0", "C1", "0.55"), strict=True):
            curves = np.array(
                [cell["progress"] for name, cell in cells.items() if name.startswith(f"{task}/{method}/")]
            )
            if len(curves) > 1:
                curves = np.log10(curves) if task in RANGES else curves
                runs = FIRST + BATCH * np.arange(curves.shape[1])
                mean, error = curves.mean(axis=0), curves.std(axis=0, ddof=1) / np.sqrt(len(curves))
                ax.plot(runs, mean, color=colour, label=title)
                ax.fill_between(runs, mean - error, mean + error, color=colour, alpha=0.2, linewidth=0)
        measure = "log₁₀ regret" if task in RANGES else "best so far" if len(POOLS[task]) == 1 else "hypervolume"
        ax.set(title=task, ylabel=measure)
        ax.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("runs")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    return figure


if __name__ == "__main__":
    program.run(main, define_flags, [AutoGPRegressor])
