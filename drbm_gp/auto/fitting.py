"""The whole choice: fit each candidate, weigh them, and judge the weighing on labels that it did not see."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, PRNGKeyArray
from tqdm import tqdm

from drbm_gp import gp
from drbm_gp.auto.candidates import Candidate
from drbm_gp.auto.stacking import stack
from drbm_gp.auto.trials import Contest, attempt
from drbm_gp.auto.views import Views
from drbm_gp.data.folds import FEWEST_TO_HOLD_OUT
from drbm_gp.deep_kernel import diagnosis
from drbm_gp.deep_kernel.calibration import Calibration, calibrate, temperature
from drbm_gp.deep_kernel.fitted import Fitted, bounds_of, mixed
from drbm_gp.deep_kernel.fitting import Fit, as_rng
from drbm_gp.deep_kernel.recipes import Recipe

# With more labels, these many choose the candidates that are then fitted to all.
_LABELS_TO_SCREEN_ON = 1000
# Least squares on ±1 gives log odds that are about this many times too small. The temperature's prior is about it.
_SHARPNESS = 3.0


class Choice(NamedTuple):
    """The calibrated mixture; the fit and the weight of each candidate that suited; and any concerns.

    `held_out` predicts each label under weights that were chosen on the other folds, standardised and uncalibrated.
    """

    fitted: Fitted
    tried: list[tuple[Candidate, Fit]]
    weights: Float[np.ndarray, " tried"]
    held_out: gp.Moments
    concerns: list[str]


def choose(
    key: PRNGKeyArray, candidates: Sequence[Candidate], views: Views, contest: Contest, tuning: Recipe, verbose: bool
) -> Choice:
    """`tuning` is the recipe for the candidates that are fine-tuned."""
    rng = as_rng(key)
    few = contest.select(np.sort(rng.permutation(len(contest.y))[:_LABELS_TO_SCREEN_ON]))
    progress = tqdm(candidates, desc="candidates", disable=not verbose)
    tried = [(candidate, fit) for candidate in progress if (fit := attempt(key, candidate, views, few, tuning))]
    if tried and len(few.y) < len(contest.y):
        for i in np.flatnonzero(_weights(rng, [fit for _, fit in tried])):
            candidate, screened = tried[i]
            tried[i] = candidate, attempt(key, candidate, views, contest, tuning) or screened
    on_all = np.array([len(fit.fitted.y) == len(contest.y) for _, fit in tried])
    if not on_all.any():
        raise ValueError("none of the candidates suits this data")

    fits = [fit for (_, fit), whole in zip(tried, on_all, strict=True) if whole]
    weights = np.zeros(len(tried))
    weights[on_all] = _weights(rng, fits)
    members = tuple(fit.fitted.member for (_, fit), weight in zip(tried, weights, strict=True) if weight)
    y = fits[0].fitted.y
    fitted = fits[0].fitted.replace(members=members, weights=weights[weights > 0], bounds=bounds_of(y))
    held_out = _held_out(rng, fits, weights[on_all], contest.fold)
    fitted = _with_intervals(fitted, held_out) if contest.likelihood.additive else _with_probabilities(fitted, held_out)
    return Choice(fitted, tried, weights, held_out, diagnosis.no_skill(contest.likelihood, held_out, y))


def _weights(rng: np.random.Generator, fits: list[Fit], labels: np.ndarray | slice = slice(None)) -> np.ndarray:
    y = fits[0].fitted.y
    means = np.stack([fit.held_out.mean for fit in fits]).clip(*bounds_of(y))
    return stack(rng, means[:, labels], y[labels])


def _held_out(rng: np.random.Generator, fits: list[Fit], weights: np.ndarray, fold: np.ndarray) -> gp.Moments:
    """The mixture's, with the weights chosen again without each fold."""
    each, bounds = [fit.held_out for fit in fits], bounds_of(fits[0].fitted.y)
    mean, variance = map(np.array, mixed(weights, each, bounds))
    for k in np.unique(fold) if np.ptp(fold) else ():
        held = fold == k
        without = mixed(_weights(rng, fits, ~held), each, bounds)
        mean[held], variance[held] = without.mean[held], without.variance[held]
    return gp.Moments._make((mean, variance))


def _with_intervals(fitted: Fitted, held_out: gp.Moments) -> Fitted:
    if len(fitted.y) < FEWEST_TO_HOLD_OUT:
        return fitted.replace(calibration=Calibration(noise=float(np.mean((fitted.y - held_out.mean) ** 2))))
    return fitted.replace(calibration=calibrate(fitted.likelihood, held_out, fitted.y))


def _with_probabilities(fitted: Fitted, held_out: gp.Moments) -> Fitted:
    """Sets the sharpness and the usual variance of `LeastSquaresClasses`."""
    fitted = fitted.replace(calibration=Calibration())
    latent = fitted.in_units(held_out)
    variance = np.reshape(latent.variance, (len(fitted.y), -1)).mean(axis=1)
    rough = fitted.likelihood.replace(sharpness=_SHARPNESS, usual_variance=float(np.quantile(variance, 0.9)) + 4e-6)
    log_odds = rough.log_odds(latent)
    truth = np.eye(log_odds.shape[1])[rough.classes(fitted.y)]
    found = {"sharpness": _SHARPNESS / temperature(log_odds, truth), "usual_variance": rough.usual_variance}
    models = (member.model._replace(likelihood=member.model.likelihood.replace(**found)) for member in fitted.members)
    return fitted.replace(
        members=tuple(m.replace(model=model) for m, model in zip(fitted.members, models, strict=True))
    )
