"""BoTorch with its defaults, as its tutorials use it. It needs the extra `rivals`."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from botorch import optim
from botorch.acquisition.logei import qLogExpectedImprovement, qLogNoisyExpectedImprovement
from botorch.acquisition.multi_objective.logei import qLogExpectedHypervolumeImprovement
from botorch.acquisition.objective import LinearMCObjective
from botorch.fit import fit_gpytorch_mll
from botorch.models import MixedSingleTaskGP, SingleTaskGP
from botorch.optim.optimize_mixed import optimize_acqf_mixed_alternating
from botorch.utils.multi_objective.box_decompositions import FastNondominatedPartitioning
from gpytorch.mlls import ExactMarginalLogLikelihood

from experiments.common.campaigns import BATCH, Problem

_SEARCH: dict[str, Any] = {"q": BATCH, "num_restarts": 10, "raw_samples": 512}


def choose(problem: Problem, x: pd.DataFrame, y: pd.DataFrame, seed: int) -> pd.DataFrame:
    torch.manual_seed(1000 * seed + len(x))
    gains = problem.gains(y)
    gains = np.where(np.isnan(gains), np.nanmin(gains, axis=0), gains)  # A failed run gets the worst outcome so far.
    if problem.pool is not None:
        return _from_pool(problem, x, torch.tensor(gains))
    excesses = [y[name] - limit for name, (_, limit) in (problem.bounds or {}).items()]
    return _from_space(problem.space, x, torch.tensor(np.column_stack([gains, *excesses])))


def _fitted(model: Any) -> Any:
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    return model


def _from_pool(problem: Problem, x: pd.DataFrame, gains: Any) -> pd.DataFrame:
    """On one-hot columns in the unit cube. The hypervolume is given the reference point by which it is scored."""
    pool: Any = problem.pool
    coded = pd.get_dummies(pool).astype(float)
    coded = (coded - coded.min()) / (coded.max() - coded.min())
    model = _fitted(SingleTaskGP(torch.tensor(coded.loc[x.index].to_numpy()), gains))
    if gains.shape[1] == 1:
        acquisition = qLogExpectedImprovement(model, gains.max())
    else:
        worst = torch.tensor(problem.gains(problem.outcomes(pool)).min(axis=0))
        acquisition = qLogExpectedHypervolumeImprovement(model, worst, FastNondominatedPartitioning(worst, gains))
    left = coded.drop(x.index)
    chosen = optim.optimize_acqf_discrete(acquisition, BATCH, torch.tensor(left.to_numpy()))[0].numpy()
    return pool.loc[[left.index[np.all(left.to_numpy() == row, axis=1).argmax()] for row in chosen]]


def _from_space(space: Any, x: pd.DataFrame, gains: Any) -> pd.DataFrame:
    """Ranges become [0, 1], and categories their codes. A second column of the gains must not exceed 0."""
    levels = {j: list(range(len(values))) for j, values in enumerate(space.values()) if isinstance(values, list)}
    columns = [
        x[name].map(values.index) if j in levels else (x[name] - values[0]) / (values[1] - values[0])
        for j, (name, values) in enumerate(space.items())
    ]
    inputs = torch.tensor(np.column_stack(columns))
    bounds = torch.tensor([(0, levels.get(j, [1])[-1]) for j in range(len(space))], dtype=torch.float64).T
    model = _fitted(MixedSingleTaskGP(inputs, gains, list(levels)) if levels else SingleTaskGP(inputs, gains))
    if gains.shape[1] == 1:
        acquisition = qLogExpectedImprovement(model, gains.max())
    else:
        first = LinearMCObjective(torch.tensor([1.0, 0.0], dtype=torch.float64))
        acquisition = qLogNoisyExpectedImprovement(model, inputs, objective=first, constraints=[lambda y: y[..., 1]])
    if levels:
        chosen = optimize_acqf_mixed_alternating(acquisition, bounds, cat_dims=levels, **_SEARCH)[0]
    else:
        chosen = optim.optimize_acqf(acquisition, bounds, **_SEARCH)[0]
    found = {
        name: np.take(values, u.round().astype(int)) if j in levels else values[0] + u * (values[1] - values[0])
        for j, (u, (name, values)) in enumerate(zip(chosen.numpy().T, space.items(), strict=True))
    }
    return pd.DataFrame(found)
