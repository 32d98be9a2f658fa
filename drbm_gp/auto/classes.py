"""From a mixture that least squares chose to probabilities of classes."""

from typing import Any

import numpy as np

from drbm_gp import gp
from drbm_gp.data.folds import Folds
from drbm_gp.deep_kernel.calibration import Calibration, HeldOut, calibrate, temperature
from drbm_gp.deep_kernel.conditioning import gram, infer
from drbm_gp.deep_kernel.fitted import Fitted, Member
from drbm_gp.deep_kernel.fitting import held_out_by_folds
from drbm_gp.deep_kernel.predicting import log_probabilities_at
from drbm_gp.deep_kernel.updating import of_labels
from drbm_gp.gp.inference import Targets

# Least squares on ±1 gives log odds that are about this many times too small. The temperature's prior is about it.
_SHARPNESS = 3.0
# Expectation propagation costs a dozen least-squares fits for each class, and with more labels gains nothing.
_MOST_FOR_PROBIT = 300
# A probit's own noise is 1. Its latent variance is this many times the signal over the noise of least squares, which
# counts the steps between classes as noise; and at most the second number, at which the classes are as good as hard.
_GAIN, _MOST_VARIANCE = 3.0, 100.0


def with_probabilities(fitted: Fitted, held_out: gp.Moments, folds: Folds) -> tuple[Fitted, gp.Moments]:
    """The calibrated classifier, and its `held_out` moments.

    With few labels, the same kernels get the real likelihood of classes, unless held-out labels show that to be worse.
    """
    least_squares = _sharpened(fitted, held_out), held_out
    if len(fitted.y) > _MOST_FOR_PROBIT:
        return least_squares
    probit = _with_probit(fitted, folds)
    excess = _brier(*probit) - _brier(*least_squares)
    return least_squares if excess.mean() > excess.std() / np.sqrt(len(excess)) else probit


def _sharpened(fitted: Fitted, held_out: gp.Moments) -> Fitted:
    """Sets the sharpness and the usual variance of `LeastSquaresClasses`."""
    fitted = fitted.replace(calibration=Calibration())
    latent = fitted.in_units(held_out)
    variance = np.reshape(latent.variance, (len(fitted.y), -1)).mean(axis=1)
    rough = fitted.likelihood.replace(sharpness=_SHARPNESS, usual_variance=float(np.quantile(variance, 0.9)) + 4e-6)
    log_odds = rough.log_odds(latent)
    truth = np.eye(log_odds.shape[1])[rough.classes(fitted.y)]
    found = {"sharpness": _SHARPNESS / temperature(log_odds, truth), "usual_variance": rough.usual_variance}

    def sharpened(member: Member) -> Member:
        return member.replace(model=member.model._replace(likelihood=member.model.likelihood.replace(**found)))

    return fitted.replace(members=tuple(map(sharpened, fitted.members)))


def _with_probit(fitted: Fitted, folds: Folds) -> tuple[Fitted, gp.Moments]:
    y = np.sign(fitted.y_mean + fitted.y_scale * fitted.y)
    likelihood = gp.likelihoods.Bernoulli("probit").for_classes(2 if y.ndim == 1 else y.shape[1])
    members, each = zip(*(with_likelihood(member, likelihood, y, folds) for member in fitted.members), strict=True)
    probit = fitted.replace(members=members, y=y, y_mean=0.0, y_scale=1.0)
    held_out = probit.mix(each)
    return probit.replace(calibration=calibrate(probit.likelihood, held_out, y)), held_out


def with_likelihood(member: Member, likelihood: Any, y: Targets, folds: Folds) -> tuple[Member, gp.Moments]:
    """A GP of least squares under a Bernoulli likelihood of the signs y, and its held-out moments.

    Its kernel gets a variance that suits the link, and a constant for the shares of the classes.
    """
    K = np.asarray(gram(member.model.kernel, member.basis))
    among_labels = K[: len(y), : len(y)]
    signal = max(np.diag(among_labels).mean() - among_labels.mean(), 1e-300)
    unit = 1.0 if likelihood.link == "probit" else 8 / np.pi  # The variance of the probit that is like a logistic.
    variance = unit / (member.model.likelihood.working_noise(y) / (_GAIN * signal) + 1 / _MOST_VARIANCE)
    factor = float(variance / signal)
    kernel = gp.kernels.Amplified(member.model.kernel, np.log(factor)) + gp.kernels.Constant(np.log(unit))
    return conditioned(member, kernel, likelihood, factor * K + unit, y, folds)


def conditioned(
    member: Member, kernel: gp.Kernel, likelihood: Any, K: Any, y: Targets, folds: Folds
) -> tuple[Member, gp.Moments]:
    """The member under another kernel, whose matrix is K, and another likelihood; and its held-out moments."""
    posterior, inference = infer(likelihood, K, y)
    held_out = inference.left_out
    if folds.grouped:
        held_out = HeldOut.everywhere(held_out_by_folds(likelihood, K, y, folds), like=held_out)
    model = member.model._replace(kernel=kernel, likelihood=likelihood)
    return Member(model, member.basis, posterior, log_evidence=float(inference.log_evidence)), held_out


def _brier(fitted: Fitted, held_out: gp.Moments) -> np.ndarray:
    p = np.exp(log_probabilities_at(fitted, of_labels(fitted, held_out)))
    return np.sum((p - np.eye(p.shape[1])[fitted.likelihood.classes(fitted.y)]) ** 2, axis=1)
