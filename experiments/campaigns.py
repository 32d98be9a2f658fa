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
from experiments.common import campaigns, program, side_by_side
from experiments.common.campaigns import BATCH, FIRST, POOLS, RANGES, Method, Problem
from experiments.common.program import FLAGS, Record, overrides
from experiments.common.random_campaigns import SHAPES, random_problem, trait_of

METHODS = {"ours": "drbm_gp", "botorch": "BoTorch", "random": "At random"}
# The random problems are also run all at once, by the functions that the estimator calls.
SIDE_BY_SIDE = "vmap"
# The chance that a campaign's `standing` gives is that of a gain of this much, where the best is 100.
MARGIN = 5.0


def define_flags() -> None:
    program.define_subset("tasks", campaigns.TASKS, "The pools and the functions.")
    program.define_subset("methods", (*METHODS, SIDE_BY_SIDE), "The methods. BoTorch needs the extra `rivals`.")
    flags.DEFINE_integer("seeds", 20, "How many campaigns, from --seed on.", lower_bound=0)
    flags.DEFINE_integer("problems", 100, "How many random problems, from --seed on.", lower_bound=0)
    flags.DEFINE_boolean("timing", False, "Time a round with 50 labels instead.")


def main() -> None:
    record = Record("campaigns")
    for task, name in itertools.product(FLAGS.tasks, (name for name in FLAGS.methods if name in METHODS)):
        problem, method = campaigns.problem(task), _method(name)
        settings = _model() if name == "ours" else None
        if FLAGS.timing:
            record.cell(f"timing/{task}/{name}", settings, functools.partial(campaigns.timed, problem, method))
            continue
        for seed in range(FLAGS.seeds):
            run = functools.partial(campaigns.run, problem, method, FLAGS.seed + seed)
            record.cell(f"{task}/{name}/{seed}", settings, run)
    for name, number in itertools.product(FLAGS.methods, range(0 if FLAGS.timing else FLAGS.problems)):
        run = functools.partial(_on_random_problem, name, FLAGS.seed + number)
        record.cell(f"problems/{name}/{number}", _model() if name == "ours" else None, run)
    record.figure("campaigns", draw_progress({name: cell["metrics"] for name, cell in record.cells.items()}))


def ours(problem: Problem, x: pd.DataFrame, y: pd.DataFrame, seed: int) -> pd.DataFrame:
    with warnings.catch_warnings(action="ignore"):
        model = _fitted(problem, x, y)
        if problem.pool is None:
            return model.propose(problem.space, BATCH, problem.whole_goal, random_state=seed)
        return problem.pool.iloc[model.suggest(problem.pool, BATCH, problem.whole_goal)]


def _fitted(problem: Problem, x: pd.DataFrame, y: pd.DataFrame) -> Any:
    y = y if problem.fails is None else y.astype(object).where(y.notna(), "failed")
    return _model().fit(x, y.squeeze("columns"), X_unlabeled=problem.pool)


def _on_random_problem(name: str, seed: int) -> dict[str, Any]:
    problem = random_problem(seed)
    if name == SIDE_BY_SIDE:
        x = _side_by_side(seed % len(SHAPES))[seed]
    else:
        x = campaigns.runs_of(problem, _method(name), seed)
    found = campaigns.summary(problem, x) | {"trait": trait_of(seed)}
    return found | _standing(problem, x, seed) if name == "ours" else found


@functools.cache
def _side_by_side(shape: int) -> dict[int, pd.DataFrame]:
    seeds = [seed for seed in range(FLAGS.seed, FLAGS.seed + FLAGS.problems) if seed % len(SHAPES) == shape]
    return dict(zip(seeds, side_by_side.run_all(seeds), strict=True))


def _standing(problem: Problem, x: pd.DataFrame, seed: int) -> dict[str, Any]:
    """At the end: the model's chance that its best run can be beaten by the margin, and whether it can."""
    with warnings.catch_warnings(action="ignore"):
        model = _fitted(problem, x, campaigns.measured(problem, x, seed))
        standing = model.standing(problem.space, problem.whole_goal, margin=MARGIN)
    best = problem.outcomes(x).y[standing.best.index]
    return {"chance": standing.chance, "beaten": bool(np.all(best < problem.best - MARGIN))}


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
