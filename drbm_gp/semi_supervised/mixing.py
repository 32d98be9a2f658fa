"""The GP of the labels alone, the teacher and the student as one mixture, weighted by their held-out predictions."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from drbm_gp import gp
from drbm_gp.auto.classes import conditioned, with_likelihood
from drbm_gp.auto.stacking import stack
from drbm_gp.data.folds import Folds
from drbm_gp.deep_kernel.calibration import Calibration, calibrate, fit_variance, held_out_losses
from drbm_gp.deep_kernel.conditioning import gram
from drbm_gp.deep_kernel.fitted import Fitted, Member
from drbm_gp.deep_kernel.predicting import log_probabilities_at
from drbm_gp.deep_kernel.updating import of_labels

# A teacher's heaviest members say nearly all that it would.
_MOST_MEMBERS = 4
# The weights of a few labels are noisy, so a ridge worth this many labels draws them to even.
_RIDGE = 30.0
# A student outgrows its teacher on more rows than this, by more than a few labels can show.
_ROWS_TO_OUTGROW = 4000


class Part(NamedTuple):
    """A calibrated model, each label's uncalibrated latent moments without it or else NaN, and its ridge."""

    fitted: Fitted
    held_out: gp.Moments
    ridge: float = _RIDGE

    def losses(self, rows: Int[np.ndarray, " some"]) -> Float[np.ndarray, " some"]:
        latent = self.fitted.calibration.apply(at(self.held_out, rows))
        return held_out_losses(self.fitted.likelihood, latent, self.fitted.y[rows])


def student_ridge(rows: int) -> float:
    """A student is held back less, the more rows it has seen."""
    return _RIDGE * min(_ROWS_TO_OUTGROW / rows, 1)


def like(given: Fitted, teacher: Fitted, folds: Folds) -> Part:
    """A teacher's kernels, on the labels of the `given` model and under its likelihood."""
    heaviest = np.argsort(-teacher.weights)[:_MOST_MEMBERS]
    members, each = zip(*(_member_like(given, teacher, teacher.members[i], folds) for i in heaviest), strict=True)
    fitted = given.replace(members=members, weights=teacher.weights[heaviest] / teacher.weights[heaviest].sum())
    fitted = fitted.replace(usual_error=teacher.usual_error / teacher.y.var())
    held_out = fitted.mix(each)
    return Part(fitted.replace(calibration=calibrate(fitted.likelihood, held_out, fitted.y)), held_out)


def weigh(rng: np.random.Generator, parts: list[Part], rows: Int[np.ndarray, " some"]) -> Float[np.ndarray, " parts"]:
    """By the squared error of their means, or of their probabilities, on these labels."""
    first = parts[0].fitted
    ridges = np.array([part.ridge for part in parts])
    if first.likelihood.additive:
        return stack(rng, np.stack([part.held_out.mean[rows] for part in parts]), first.y[rows], ridges)
    p = np.exp([log_probabilities_at(fitted, of_labels(fitted, at(held, rows))) for fitted, held, _ in parts])
    return stack(rng, p, np.eye(p.shape[2])[first.likelihood.classes(first.y[rows])], ridges)


def mixed(parts: list[Part], weights: Float[np.ndarray, " parts"]) -> Part:
    """One calibrated model. Each member keeps the factors of its part."""
    if len(parts) == 1:
        return parts[0]
    first = parts[0].fitted
    own = [part.fitted.calibration._replace(noise=0.0) for part in parts]
    members = [m.replace(calibration=c) for part, c in zip(parts, own, strict=True) for m in part.fitted.members]
    each = [c.apply(part.held_out) for part, c in zip(parts, own, strict=True)]
    error = min(float(np.nanmean((latent.mean - first.y) ** 2)) for latent in each)
    held_out = first.replace(weights=weights, usual_error=error).mix(each)
    shares = np.concatenate([w * part.fitted.weights for w, part in zip(weights, parts, strict=True)])
    fitted = first.replace(members=tuple(members), weights=shares.astype(first.y.dtype), usual_error=error)
    rows = held_rows(held_out)
    calibration = calibrate(fitted.likelihood, at(held_out, rows), fitted.y[rows])
    return Part(fitted.replace(calibration=calibration), held_out)


def with_residuals(part: Part, unseen: Int[np.ndarray, " some"]) -> Part:
    """For a number of few values. Nearly every error is tiny, and a few are whole levels.

    No normal has both their variance and their quantiles, so intervals come from the errors of the `unseen` labels.
    Even if none of n labels shows a large error, Laplace's rule of succession expects one in n + 2.
    """
    fitted, rows = part.fitted, held_rows(part.held_out)
    error, variance = fitted.y - part.held_out.mean, part.held_out.variance
    scale, noise = map(float, fit_variance(error[rows], variance[rows], narrow=False))
    noise = max(noise, 2 / (len(rows) + 2))  # Two targets differ by a mean square of 2.
    residuals = (np.abs(error) / np.sqrt(scale * variance + noise))[np.intersect1d(unseen, rows)]
    return part._replace(fitted=fitted.replace(calibration=Calibration(1.0, scale, noise), residuals=residuals))


def held_rows(held_out: gp.Moments) -> Int[np.ndarray, " some"]:
    """The labels that were held out."""
    return np.flatnonzero(~np.isnan(held_out.mean).reshape(len(held_out.mean), -1).any(axis=1))


def _member_like(given: Fitted, teacher: Fitted, member: Member, folds: Folds) -> tuple[Member, gp.Moments]:
    member = member.replace(basis=member.basis.astype(given.y.dtype))
    if not given.likelihood.additive:
        return with_likelihood(member, given.likelihood, given.y, folds)
    # The teacher may have taken a number's few values for classes, whose indicators have less variance than it.
    log_factor = -float(np.log(teacher.y.var()))
    kernel = gp.kernels.Amplified(member.model.kernel, log_factor)
    noise = float(member.model.likelihood.working_noise(teacher.y))
    likelihood = given.likelihood.replace(log_noise=np.log(noise) + log_factor)
    return conditioned(member, kernel, likelihood, gram(kernel, member.basis), given.y, folds)


def at(moments: gp.Moments, rows: Int[np.ndarray, " some"]) -> gp.Moments:
    return gp.Moments(moments.mean[rows], moments.variance[rows])
