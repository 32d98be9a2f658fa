"""The GP of the labels alone, the teacher and the student as one mixture, weighted by their held-out predictions."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from drbm_gp import gp
from drbm_gp.auto.stacking import RIDGE, stack
from drbm_gp.deep_kernel.calibration import Calibration, calibrate, fit_variance
from drbm_gp.deep_kernel.fitted import Fitted, Member
from drbm_gp.deep_kernel.inference import is_held_out
from drbm_gp.deep_kernel.prediction.predicting import log_probabilities_at
from drbm_gp.deep_kernel.prediction.updating import conditioned, of_labels, prior_of
from drbm_gp.deep_kernel.running.long_runs import losses

# A teacher's heaviest members say nearly all that it would.
_MOST_MEMBERS = 4
# A student outgrows its teacher on more rows than this, by more than a few labels can show.
_ROWS_TO_OUTGROW = 4000
# A probit's own noise is 1. Its latent variance is this many times the signal over the noise of least squares, which
# counts the steps between classes as noise.
_GAIN = 3.0
# At this latent variance the classes are as good as hard.
_MOST_VARIANCE = 100.0


class Component(NamedTuple):
    """A calibrated model, each label's uncalibrated latent moments without it or else NaN, and its ridge."""

    fitted: Fitted
    held_out: gp.Moments
    ridge: float = RIDGE

    def losses(self, rows: Int[np.ndarray, " some"]) -> Float[np.ndarray, " some"]:
        latent = self.fitted.calibration.apply(at(self.held_out, rows))
        return losses(self.fitted.likelihood, latent, self.fitted.y[rows])


def student_ridge(rows: int) -> float:
    """A student is held back less, the more rows it has seen."""
    return RIDGE * min(_ROWS_TO_OUTGROW / rows, 1)


def like(given: Fitted, teacher: Fitted, fold: Int[np.ndarray, " labels"] | None) -> Component:
    """A teacher's kernels, on the labels of the `given` model and under its likelihood. A `fold` is held out whole."""
    heaviest = np.argsort(-teacher.weights)[:_MOST_MEMBERS]
    unconditioned = (_member_like(given, teacher, teacher.members[i]) for i in heaviest)
    members, each = zip(*(conditioned(member, given.y, fold) for member in unconditioned), strict=True)
    fitted = given.replace(members=members, weights=teacher.weights[heaviest] / teacher.weights[heaviest].sum())
    fitted = fitted.replace(usual_error=teacher.usual_error / teacher.y.var())
    held_out = fitted.mix(each)
    return Component(fitted.replace(calibration=calibrate(fitted.likelihood, held_out, fitted.y)), held_out)


def weigh(parts: list[Component], rows: Int[np.ndarray, " some"]) -> Float[np.ndarray, " parts"]:
    """By the squared error of their means, or of their probabilities, on these labels."""
    first = parts[0].fitted
    ridges = np.array([part.ridge for part in parts])
    if first.likelihood.additive:
        return stack(np.stack([part.held_out.mean[rows] for part in parts]), first.y[rows], ridges)
    p = np.exp([log_probabilities_at(fitted, of_labels(fitted, at(held, rows))) for fitted, held, _ in parts])
    return stack(p, np.eye(p.shape[2])[first.likelihood.classes(first.y[rows])], ridges)


def mixed(parts: list[Component], weights: Float[np.ndarray, " parts"]) -> Component:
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
    return Component(fitted.replace(calibration=calibrate(fitted.likelihood, held_out, fitted.y)), held_out)


def with_residuals(part: Component, unseen: Int[np.ndarray, " some"]) -> Component:
    """For a number of few values. Nearly every error is tiny, and a few are whole levels.

    No normal has both their variance and their quantiles, so intervals come from the errors of the `unseen` labels.
    Even if none of n labels shows a large error, Laplace's rule of succession expects one in n + 2.
    """
    fitted, rows = part.fitted, np.flatnonzero(is_held_out(part.held_out))
    error, variance = fitted.y - part.held_out.mean, part.held_out.variance
    scale, noise = map(float, fit_variance(error[rows], variance[rows], narrow=False))
    noise = max(noise, 2 / (len(rows) + 2))  # Two targets differ by a mean square of 2.
    residuals = (np.abs(error) / np.sqrt(scale * variance + noise))[np.intersect1d(unseen, rows)]
    return part._replace(fitted=fitted.replace(calibration=Calibration(1.0, scale, noise), residuals=residuals))


def _member_like(given: Fitted, teacher: Fitted, member: Member) -> Member:
    """A member of least squares, with a kernel and a likelihood that suit the given model's labels."""
    noise = float(member.model.likelihood.working_noise(teacher.y))
    kernel: Any = member.model.kernel
    likelihood = given.likelihood
    if likelihood.additive:
        # The teacher may have taken a number's few values for classes, whose indicators have less variance than it.
        log_factor = -float(np.log(teacher.y.var()))
        kernel, likelihood = (
            gp.kernels.Amplified(kernel, log_factor),
            likelihood.replace(log_noise=np.log(noise) + log_factor),
        )
    else:
        K = np.asarray(prior_of(member, teacher.y).covariance)[: len(teacher.y), : len(teacher.y)]
        signal = max(float(np.diag(K).mean() - K.mean()), 1e-300)
        unit = 1.0 if likelihood.link == "probit" else 8 / np.pi  # The variance of the probit that is like a logistic.
        variance = unit / (noise / (_GAIN * signal) + 1 / _MOST_VARIANCE)
        # Its constant, which is for the shares of the classes, gives way to one that suits the link.
        kernel = gp.kernels.Amplified(kernel.first, np.log(variance / signal)) + gp.kernels.Constant(np.log(unit))
    model = member.model._replace(kernel=kernel, likelihood=likelihood)
    return member.replace(model=model, basis=member.basis.astype(given.y.dtype))


def at(moments: gp.Moments, rows: Int[np.ndarray, " some"]) -> gp.Moments:
    return gp.Moments(moments.mean[rows], moments.variance[rows])
