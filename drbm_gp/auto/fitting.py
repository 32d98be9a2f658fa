"""The whole choice: fit each candidate, weigh them, and judge the weighing on labels that it did not see."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, PRNGKeyArray
from tqdm import tqdm

from drbm_gp import gp
from drbm_gp.auto.candidates import Candidate
from drbm_gp.auto.classes import with_probabilities
from drbm_gp.auto.stacking import stack
from drbm_gp.auto.trials import Contest, attempt
from drbm_gp.auto.views import Views
from drbm_gp.data.folds import FEWEST_TO_HOLD_OUT, Folds
from drbm_gp.deep_kernel import diagnosis
from drbm_gp.deep_kernel.calibration import Calibration, calibrate, few_labels_factor
from drbm_gp.deep_kernel.fitted import Fitted, side_by_side
from drbm_gp.deep_kernel.fitting import Fit, as_rng
from drbm_gp.deep_kernel.recipes import Recipe

# With more labels, these many choose the candidates that are then fitted to all.
_LABELS_TO_SCREEN_ON = 1000
# The weights of a few labels are noisy, so a ridge worth this many labels draws them to even. A class says less than a
# number, and needs more. There a `Table`, which averages over many kernels already, is held back less than the others.
_RIDGE, _CLASS_RIDGE, _TABLE_RIDGE = 30.0, 120.0, 6.0
# Held-out labels cannot tell whether a model continues a trend. The evidence can: a model that is this many nats behind
# for each label is out.
_MOST_NATS_BEHIND = 0.7
# Least squares is no true likelihood of classes, and its evidence overstates a lead about this many times.
_EVIDENCE_TEMPERATURE = 2.5
# A length scale, a noise and a warp have seen every label. As by Akaike, each flatters a squared error by 2/n.
_CHOICES = 3

Entry = tuple[Candidate, Fit]


class Choice(NamedTuple):
    """The mixture; the fit and the weight of each candidate that suited; and any concerns.

    `held_out` predicts each label under weights that were chosen on the other folds, standardised and uncalibrated.
    """

    fitted: Fitted
    tried: list[Entry]
    weights: Float[np.ndarray, " tried"]
    held_out: gp.Moments
    concerns: list[str]


def choose(
    key: PRNGKeyArray, candidates: Sequence[Candidate], views: Views, contest: Contest, tuning: Recipe, verbose: bool
) -> Choice:
    """The calibrated `mixture`."""
    choice = mixture(key, candidates, views, contest, tuning, verbose)
    if contest.likelihood.additive:
        return choice._replace(fitted=_with_intervals(choice.fitted, choice.held_out))
    fitted, held_out = with_probabilities(choice.fitted, choice.held_out, Folds.of(contest.fold, contest.grouped))
    return choice._replace(fitted=fitted, held_out=held_out)


def mixture(
    key: PRNGKeyArray, candidates: Sequence[Candidate], views: Views, contest: Contest, tuning: Recipe, verbose: bool
) -> Choice:
    """The candidates by least squares, and their weights. `tuning` is the recipe for those that are fine-tuned."""
    rng = as_rng(key)
    few = contest.select(np.sort(rng.permutation(len(contest.y))[:_LABELS_TO_SCREEN_ON]))
    progress = tqdm(candidates, desc="candidates", disable=not verbose)
    tried = [(candidate, fit) for candidate in progress if (fit := attempt(key, candidate, views, few, tuning))]
    if tried and len(few.y) < len(contest.y):
        for i in np.flatnonzero(weights_of(rng, tried)):
            candidate, screened = tried[i]
            tried[i] = candidate, attempt(key, candidate, views, contest, tuning) or screened
    competes = np.array([len(fit.fitted.y) == len(contest.y) for _, fit in tried])
    if not competes.any():
        raise ValueError("none of the candidates suits this data")

    evidence = np.where(competes, [fit.report.log_evidence for _, fit in tried], -np.inf)
    competes &= evidence >= evidence.max() - _MOST_NATS_BEHIND * contest.y.size
    entries = [entry for entry, is_in in zip(tried, competes, strict=True) if is_in]
    weights = np.zeros(len(tried))
    weights[competes] = weights_of(rng, entries)
    members = tuple(fit.fitted.member for (_, fit), weight in zip(tried, weights, strict=True) if weight)
    fitted = entries[0][1].fitted.replace(members=members, weights=weights[weights > 0])
    fitted = fitted.replace(usual_error=min(float(np.mean((fit.held_out.mean - fitted.y) ** 2)) for _, fit in entries))
    held_out = _held_out(rng, fitted, entries, weights[competes], contest.fold)
    concerns = diagnosis.no_skill(contest.likelihood, held_out, fitted.y)
    return Choice(fitted, tried, weights, held_out, concerns)


def weights_of(rng: np.random.Generator, entries: list[Entry], labels: np.ndarray | slice = slice(None)) -> np.ndarray:
    """Those of some fits to the same labels, chosen on these of them."""
    first = entries[0][1].fitted
    means = np.stack([fit.held_out.mean for _, fit in entries])
    ridges = np.full(len(entries), _RIDGE)
    if not first.likelihood.additive:
        ridges = np.array([_TABLE_RIDGE if candidate.kernel == "table" else _CLASS_RIDGE for candidate, _ in entries])
        prior = _by_evidence(np.array([fit.report.log_evidence for _, fit in entries]), first.y)
        ridges *= prior.mean() / prior
    return stack(rng, means[:, labels], first.y[labels], ridges)


def _by_evidence(log_evidence: Float[np.ndarray, " tried"], y: Float[np.ndarray, "labels *classes"]) -> np.ndarray:
    """exp(log evidence / (T √N C)) for N labels of C classes, over that of the best.

    A few classes rank models poorly, so their ridge leans to the evidence, in units of that figure's own noise.
    Held-out labels say nothing of a class with one label, so T is at most the count of the rarest class.
    """
    is_in = (y > 0).reshape(len(y), -1)
    rarest = min(is_in.sum(axis=0).min(), (~is_in).sum(axis=0).min())
    noise = np.clip(rarest, 1, _EVIDENCE_TEMPERATURE) * np.sqrt(len(y)) * is_in.shape[1]
    return np.exp(np.maximum((log_evidence - log_evidence.max()) / noise, -10))


def _held_out(
    rng: np.random.Generator, fitted: Fitted, entries: list[Entry], weights: np.ndarray, fold: np.ndarray
) -> gp.Moments:
    """The mixture's, with the weights chosen again without each fold."""
    each = side_by_side([fit.held_out for _, fit in entries])
    mix = functools.partial(fitted.likelihood.mix, each=each, error=fitted.usual_error)
    mean, variance = map(np.array, mix(weights))
    for k in np.unique(fold) if np.ptp(fold) else ():
        held = fold == k
        without = mix(weights_of(rng, entries, ~held))
        mean[held], variance[held] = without.mean[held], without.variance[held]
    return gp.Moments._make((mean, variance))


def _with_intervals(fitted: Fitted, held_out: gp.Moments) -> Fitted:
    n = len(fitted.y)
    if n < FEWEST_TO_HOLD_OUT:
        found = Calibration(noise=few_labels_factor(n) * float(np.mean((fitted.y - held_out.mean) ** 2)))
    else:
        found = calibrate(fitted.likelihood, held_out, fitted.y)
    optimism = 1 + 2 * _CHOICES / n
    return fitted.replace(calibration=Calibration(1.0, optimism * found.variance_scale, optimism * found.noise))
