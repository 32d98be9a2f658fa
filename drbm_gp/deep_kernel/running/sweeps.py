"""Many fits to the same labels, side by side, with checkpoints."""

import math
import os
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from drbm_gp.deep_kernel.fitted import Fitted
from drbm_gp.deep_kernel.fitting.finishing import Report
from drbm_gp.deep_kernel.fitting.problem import Custom
from drbm_gp.deep_kernel.fitting.recipes import Recipe
from drbm_gp.deep_kernel.model import DeepKernel, on_rows
from drbm_gp.deep_kernel.networks import as_network
from drbm_gp.deep_kernel.running import host, long_runs
from drbm_gp.deep_kernel.running.diagnostics import warn_of
from drbm_gp.engine import plans
from drbm_gp.engine.fingerprints import digest
from drbm_gp.engine.halving import run_trials
from drbm_gp.engine.job import Plan
from drbm_gp.engine.threads import threads_for
from drbm_gp.storage.old_runs import as_begun

Trials: TypeAlias = Sequence[tuple[DeepKernel, Recipe]]


class Dropped(NamedTuple):
    """A trial that halving stopped: the share of its steps that it `trained` for, and its held-out `loss` then."""

    trained: float
    loss: float


Outcome: TypeAlias = tuple[Fitted, Report] | Dropped | FloatingPointError


def sweep(
    key: PRNGKeyArray,
    trials: Trials,
    x: Any,
    y: Any,
    *,
    known: Any = None,
    groups: Any = None,
    censored: Any = None,
    halving: bool = False,
    checkpoint_dir: str | os.PathLike[str] | None = None,
    verbose: bool = False,
    **parts: Any,
) -> list[Outcome]:
    """`fit` for each model and recipe, on the same folds. Those that differ only in numbers train as one `vmap`.

    A trial that diverged gives its error. A run that was killed resumes from its `checkpoint_dir`, and `verbose` shows
    its progress. A network under a graph kernel is not fine-tuned. The other arguments are those of `fit`.

    With `halving`, of 8 or more trials only those with the lowest `Report.loss` after a part of their steps are
    finished. The others give `Dropped`.

    >>> from drbm_gp.deep_kernel import Recipe
    >>> from drbm_gp import deep_kernel, gp
    >>> x = np.linspace(0, 6, 30)[:, None]
    >>> trials = [(deep_kernel.DeepKernel(kernel=gp.kernels.named(name)), Recipe()) for name in ("linear", "gaussian")]
    >>> y = np.sin(x[:, 0]) + 0.05 * np.cos(40 * x[:, 0])
    >>> (_, line), (_, curve) = deep_kernel.sweep(jax.random.key(0), trials, x, y)
    >>> curve.loss < line.loss
    True
    """
    shaped = [on_rows(model, x) for model, _ in trials]
    trials = [(model, recipe) for (model, _), (_, recipe) in zip(shaped, trials, strict=True)]
    data = host.checked(shaped[0][1] if trials else x, y, known, groups, censored)
    return run(key, trials, data, Custom(**parts), halving, checkpoint_dir, verbose)


def run(
    key: PRNGKeyArray, trials: Trials, data: host.Checked, custom: Custom, halving: bool, folder: Any, verbose: bool
) -> list[Outcome]:
    """`sweep`, for arguments that have been checked."""
    if halving and not all(recipe.validation_fraction for _, recipe in trials):
        raise ValueError("halving compares trials on held-out labels, so validation_fraction must be above 0")
    rows = [data.rows_for(model, recipe) for model, recipe in trials]
    outcomes: list[Any] = [None] * len(trials)

    def trial(i: int) -> Plan[Any]:
        model, recipe = trials[i]
        recipe, folds = as_begun(folder, key, recipe, data.y, model.likelihood.classes(data.y), data.groups)
        try:
            problem = host.posed(key, model, rows[i], data.y, recipe, folds, data.groups, custom, data.censored)
            fitted, report = yield from long_runs.solve(problem, len(data.y), verbose)
        except FloatingPointError as error:
            return error
        warn_of(fitted, report, recipe, data.y, np.flatnonzero(data.known))
        return fitted, host.at_rows(report, data.known)

    def judge(i: int, outcome: Any, trained: float) -> float:
        outcomes[i] = outcome
        if isinstance(outcome, FloatingPointError):
            return math.nan
        loss = outcome[1].loss
        if trained < 1:
            outcomes[i] = Dropped(trained, loss)
        return -loss

    stages = None if folder is None else plans.checkpoints(folder, *_identity(key, trials, data, custom))
    with threads_for(len(data.y)):
        run_trials(trial, len(trials), judge, halving=halving, checkpoints=stages)
    return outcomes


def _identity(key: PRNGKeyArray, trials: Trials, data: host.Checked, custom: Custom) -> tuple[dict, dict]:
    """The settings and the arrays by which a checkpoint knows its run. A function counts by its name."""
    recipes = enumerate(recipe._asdict() for _, recipe in trials)
    settings = {f"{name} of trial {i}": value for i, recipe in recipes for name, value in recipe.items()}
    models = [model._replace(network=as_network(model.network), mean=as_network(model.mean)) for model, _ in trials]
    parts = jax.tree.map(lambda leaf: getattr(leaf, "__qualname__", leaf), custom)
    arrays = {"key": jax.random.key_data(key), "models": digest(models), "x": data.x, "y": data.y}
    arrays |= {} if data.censored is None else {"censored": data.censored}
    return settings, arrays | {"groups": data.given_groups, "parts": None if custom == Custom() else digest(parts)}
