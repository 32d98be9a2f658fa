"""The whole choice: try each candidate, weigh them, and judge the weighing on labels that it did not see."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from tqdm import tqdm

from drbm_gp import gp
from drbm_gp.auto.candidates import Candidate
from drbm_gp.auto.combining import Ensemble, bounds_of, mixed, stack
from drbm_gp.auto.members import Member, Problem, Trial, attempt
from drbm_gp.auto.views import Views
from drbm_gp.deep_kernel.model import Inputs
from drbm_gp.deep_kernel.recipes import Recipe
from drbm_gp.engine.compiling import jit
from drbm_gp.engine.memory import padded
from drbm_gp.engine.rows import thin

# With more labels, these many choose the candidates that are then fitted to all.
_LABELS_TO_SCREEN_ON = 1000


class Choice(NamedTuple):
    """The ensemble; a trial and a weight for each candidate that suited; and predictions for held-out labels.

    Those are by weights that were chosen on the other folds.
    """

    ensemble: Ensemble
    tried: list[tuple[Candidate, Trial, Problem]]
    weights: Float[np.ndarray, " tried"]
    held_out: gp.Moments


def choose(
    key: PRNGKeyArray, candidates: Sequence[Candidate], views: Views, problem: Problem, recipe: Recipe, verbose: bool
) -> Choice:
    """`recipe` is for the candidates that are fine-tuned."""
    rng, (_, y, fold, _) = np.random.default_rng(np.asarray(jax.random.key_data(key))), problem
    bounds = bounds_of(y)
    few, tried = problem.select(np.sort(rng.permutation(len(y))[:_LABELS_TO_SCREEN_ON])), []
    for candidate in tqdm(candidates, desc="candidates", disable=not verbose):
        trial = attempt(key, candidate, views, few, recipe)
        if trial and np.isfinite(trial.log_evidence) and all(np.isfinite(part).all() for part in trial.held_out):
            tried.append((candidate, trial, few))
    if not tried:
        raise ValueError("none of the candidates suits this data")

    def moments(which: np.ndarray) -> list[np.ndarray]:
        return [np.stack(part) for part in zip(*(tried[i][1].held_out for i in which), strict=True)]

    kept = np.arange(len(tried))
    if len(few.y) < len(y):
        kept = np.flatnonzero(stack(rng, moments(kept)[0].clip(*bounds), few.y))
        for i in kept:
            tried[i] = tried[i][0], attempt(key, tried[i][0], views, problem, recipe), problem  # type: ignore[assignment]
        kept = np.array([i for i in kept if tried[i][1]])
    (means, variances), weights = moments(kept), np.zeros(len(tried))
    weights[kept] = stack(rng, means.clip(*bounds), y)
    mean, variance = mixed(weights[kept], means, variances, bounds)
    for held in (fold == k for k in np.unique(fold) if np.any(fold != k)):
        others = stack(rng, means[:, ~held].clip(*bounds), y[~held])
        mean[held], variance[held] = mixed(others, means[:, held], variances[:, held], bounds)  # type: ignore[index]
    members = tuple(tried[i][1].member for i in np.flatnonzero(weights))
    return Choice(Ensemble(members, weights[weights > 0], bounds), tried, weights, gp.Moments(mean, variance))


def sensitivity(
    key: PRNGKeyArray, ensemble: Ensemble, x: Float[np.ndarray, "rows columns"]
) -> Float[np.ndarray, " columns"]:
    """The mean over rows of ‖∂m/∂xⱼ‖² var(xⱼ), from a random projection of the outputs for each row."""
    rows, outputs = x[thin(np.arange(len(x)), 256)], len(ensemble.members[0].posterior.weights)
    signs = np.random.default_rng(np.asarray(jax.random.key_data(key))).choice([-1.0, 1.0], (len(rows), outputs))
    each = (
        np.asarray(_slopes(member.widened(), ensemble.bounds, padded(rows), padded(signs)))
        for member in ensemble.members
    )
    slopes = sum(weight * own[: len(rows)] for weight, own in zip(ensemble.weights, each, strict=True))
    return np.mean(slopes**2, axis=0) * x.var(axis=0)


@jit
def _slopes(member: Member, bounds: tuple[float, float], x: Inputs, signs: Float[Array, "rows outputs"]) -> Inputs:
    return jax.grad(lambda x: jnp.sum(signs * member(x)[0].clip(*bounds)))(x)
