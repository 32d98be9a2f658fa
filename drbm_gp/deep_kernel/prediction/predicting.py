"""Predictions of a `Fitted`, in the units of the rows and of y. All of them work under `jit`, `grad` and `vmap`."""

import operator
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from drbm_gp import gp
from drbm_gp._pytrees import namespace
from drbm_gp.deep_kernel.calibration import half_width
from drbm_gp.deep_kernel.fitted import Fitted, Member, Separate, side_by_side
from drbm_gp.deep_kernel.prediction.evaluation import (
    as_rows,
    bend_distances,
    bend_variance,
    computing,
    each_member,
    features_of,
    noise_ratio,
    on_scaled,
    outlier_sizes,
    resident,
    variance_over_draws,
)
from drbm_gp.engine.memory import require_bytes
from drbm_gp.engine.rows import Rows
from drbm_gp.engine.stages import is_tracing, over_rows, stage

# The square arrays that are alive at once while a covariance is summed, or its eigenvectors are found.
_JOINT_ARRAYS = 6


def predict(fitted: Fitted | Separate, rows: Any, *, include_noise: bool = True) -> gp.Moments:
    """The calibrated mean and variance: of y where it is f plus noise (Eq. 4), and otherwise of f (Eq. 5).

    `rows` is a matrix, or one row. What their gaps leave open adds to the variance, and so does an outlier nearby.
    So does the bend beyond the labels' range. The mean leaves that out, and is `Fitted.mean_of` the rest.

    >>> from drbm_gp import deep_kernel
    >>> fitted, _ = deep_kernel.condition(deep_kernel.DeepKernel(), jnp.zeros((1, 1)), jnp.array([1.1]))
    >>> mean, variance = deep_kernel.predict(fitted, jnp.array([[0.0], [9.0]]))
    >>> print(mean.round(2), variance.round(2))  # Far from the label it is the prior, with the noise of 0.1.
    [1. 0.] [0.19 1.1 ]
    """
    if np.ndim(rows) == 1:
        one = predict(fitted, namespace(rows).asarray(rows)[None], include_noise=include_noise)
        return jax.tree.map(operator.itemgetter(0), one)
    if isinstance(fitted, Separate):
        return side_by_side([predict(part, rows, include_noise=include_noise) for part in fitted.parts])
    with computing(fitted, rows):
        rows = as_rows(fitted, rows)
        latent = straight_latent(fitted, rows)
        noise = noise_ratio(fitted, rows, latent.mean)
        mean = fitted.mean_of(fitted.in_units(latent, noise))
        variance = fitted.variance_of(fitted.in_units(_bent(fitted, rows, latent), include_noise * noise))
        return gp.Moments(mean, variance + (outlier_sizes(fitted, rows) / 2) ** 2)


def predict_warped(fitted: Fitted | Separate, rows: Any) -> gp.Moments:
    """The normal distribution of the warped target, noise included. Without a warp or outliers, that is `predict`."""
    if isinstance(fitted, Separate):
        return side_by_side([predict_warped(part, rows) for part in fitted.parts])
    with computing(fitted, rows):
        rows = as_rows(fitted, rows)
        latent = _bent(fitted, rows, straight_latent(fitted, rows))
        return fitted.in_units(latent, noise_ratio(fitted, rows, latent.mean))


def interval(fitted: Fitted | Separate, rows: Any, level: Any = 0.95) -> tuple[Any, Any]:
    """The ends of the central interval that holds y with probability `level`; for a list, of each, on a first axis.

    >>> from drbm_gp import deep_kernel
    >>> fitted, _ = deep_kernel.condition(deep_kernel.DeepKernel(), jnp.zeros((1, 1)), jnp.array([1.1]))
    >>> lower, upper = deep_kernel.interval(fitted, jnp.array([[9.0]]))
    >>> print(f"{lower[0]:.2f} {upper[0]:.2f}")  # ±1.96 √1.1
    -2.06 2.06
    """
    if isinstance(fitted, Separate):
        return side_by_side([interval(part, rows, level) for part in fitted.parts])
    z = predict_warped(fitted, rows)
    with computing(fitted, rows):
        lower, upper = side_by_side([fitted.interval(z, one) for one in np.ravel(level)], axis=0)
        lower, upper = _widened(fitted, as_rows(fitted, rows), lower, upper)
    return (lower, upper) if np.ndim(level) else (lower[0], upper[0])


def interval_of_mean(fitted: Fitted | Separate, rows: Any, level: float = 0.95) -> tuple[Any, Any]:
    """The same for E[y | f] = ∫ g⁻¹(f + ε) p(ε) dε, the mean of many measurements. It rises with f."""
    if isinstance(fitted, Separate):
        return side_by_side([interval_of_mean(part, rows, level) for part in fitted.parts])
    with computing(fitted, rows):
        rows = as_rows(fitted, rows)
        latent = _bent(fitted, rows, straight_latent(fitted, rows))
        f, z = fitted.in_units(latent, 0.0), fitted.in_units(latent, noise_ratio(fitted, rows, latent.mean))
        reach, noise = half_width(level) * f.deviation, z.variance - f.variance
        lower, upper = (
            (fitted.warp or gp.warps.Warp()).moments(gp.Moments(end, noise)).mean
            for end in (f.mean - reach, f.mean + reach)
        )
        return _widened(fitted, rows, lower, upper)


def _widened(fitted: Fitted, rows: Any, lower: Any, upper: Any) -> tuple[Any, Any]:
    """An outlier nearby moves the end of an interval that is on its side."""
    outlier, warp = outlier_sizes(fitted, rows), fitted.warp or gp.warps.Warp()
    xp = namespace(lower, outlier)
    return warp.within_stated(lower + xp.minimum(outlier, 0)), warp.within_stated(upper + xp.maximum(outlier, 0))


def log_density(fitted: Fitted | Separate, rows: Any, y: Float[Any, "rows *targets"]) -> Float[Any, "rows *targets"]:
    """log p(y | x) = log N(g(y); m, v) + log g′(y) for each row and target, with the warp g. Noise is included.

    This is the density before any bound, since a pile on a bound has none. An outlier nearby adds to v.

    >>> from drbm_gp import deep_kernel
    >>> fitted, _ = deep_kernel.condition(deep_kernel.DeepKernel(), jnp.zeros((1, 1)), jnp.array([1.1]))
    >>> print(f"{deep_kernel.log_density(fitted, jnp.array([[9.0]]), jnp.zeros(1))[0]:.3f}")  # −½ log(2π · 1.1)
    -0.967
    """
    if isinstance(fitted, Separate):
        return side_by_side([log_density(part, rows, y[..., j]) for j, part in enumerate(fitted.parts)])
    z, warp = predict_warped(fitted, rows), fitted.warp or gp.warps.Warp()
    if np.shape(y) != z.mean.shape:
        raise ValueError(f"y must have the shape {z.mean.shape} of the predictions, not {np.shape(y)}")
    with computing(fitted, (rows, y)):
        xp, outlier = namespace(z, y), outlier_sizes(fitted, as_rows(fitted, rows))
        slope = xp.exp(warp.log_slope(warp.inverse(z.mean)))
        variance = z.variance + (slope * outlier / 2) ** 2
        log_normal = -((warp(y) - z.mean) ** 2 / variance + xp.log(2 * np.pi * variance)) / 2
        return log_normal + warp.log_slope(y)


def log_probabilities(fitted: Fitted | Separate, rows: Any) -> Float[Array, "rows *labels classes"]:
    """log p(y | x) for each class (Eq. 6), of a model whose likelihood is one of classes."""
    if np.ndim(rows) == 1:
        return log_probabilities(fitted, namespace(rows).asarray(rows)[None])[0]
    if isinstance(fitted, Separate):
        return side_by_side([log_probabilities(part, rows) for part in fitted.parts], axis=-2)
    return log_probabilities_at(fitted, predict(fitted, rows))


def log_probabilities_at(fitted: Fitted, latent: gp.Moments) -> Float[Array, "rows classes"]:
    """`log_probabilities`, given what `predict` gave."""
    with computing(fitted, latent):
        both = namespace(latent).stack(latent, axis=-1)
        flat = both.reshape(len(both), -1)
        flat = flat if is_tracing() else Rows((flat,), dtype=np.dtype(fitted.precision).type)
        return over_rows(_log_probabilities, fitted.likelihood, flat)


def predict_joint(
    fitted: Fitted | Separate, rows: Any, *, include_noise: bool = True
) -> tuple[Float[Array, "rows *targets"], Float[Array, "values values"]]:
    """The mean of `predict`, and the covariance of all its values: row by row, and within a row by target.

    The latent correlations are those of Σ wᵢ (Cᵢ + dᵢ dᵢᵀ), where dᵢ is member i's mean less the mixture's. The
    bend adds its own. Gaps and noise add to each row by itself. Under a warp, the correlations are those of the warped
    targets.
    """
    if isinstance(fitted, Separate):
        each = [predict_joint(part, rows, include_noise=include_noise) for part in fitted.parts]
        covariances = side_by_side([C for _, C in each], axis=0)
        return side_by_side([mean for mean, _ in each]), _interleaved(covariances)
    _, C = _warped_joint(fitted, rows, include_noise)
    mean, variance = predict(fitted, rows, include_noise=include_noise)
    with computing(fitted, rows):
        stretch = variance.ravel() ** 0.5 / gp.Moments(mean, abs(C.diagonal())).deviation
        return mean, stretch[:, None] * C * stretch


def _interleaved(each: Float[Any, "targets rows rows"]) -> Float[Any, "rows*targets rows*targets"]:
    """The covariance of independent targets: row by row, and within a row by target."""
    xp = namespace(each)
    apart = xp.eye(len(each), dtype=each.dtype)[None, :, None, :]
    return (each.transpose(1, 0, 2)[..., None] * apart).reshape(len(each) * each.shape[1], -1)


def check_joint_fits(fitted: Fitted, rows: int, targets: int) -> None:
    """Raises a `MemoryError` unless the covariance of this many rows can be formed and factored."""
    needed = _JOINT_ARRAYS * (rows * targets) ** 2 * np.dtype(fitted.precision).itemsize
    require_bytes(needed, f"the joint distribution of {rows:,} rows", "ask for fewer rows at a time")


def _warped_joint(fitted: Fitted, rows: Any, include_noise: bool) -> tuple[Any, Any]:
    with computing(fitted, rows):
        rows = as_rows(fitted, rows)
        check_joint_fits(fitted, rows.shape[0], fitted.posterior.weights[..., 0].size)
        latents = each_member(operator.call, fitted, rows)
        mixture = fitted.mix(latents)
        xp = namespace(mixture)
        C: Any = 0
        for i, f in enumerate(features_of(fitted, rows)):
            deviation = (latents[i].mean - mixture.mean).ravel()
            C += fitted.weights[i] * (_covariance(resident(fitted.members[i]), f) + xp.outer(deviation, deviation))

        def rescaled(covariance: Any, factor: Any) -> Any:
            each_value = xp.broadcast_to(factor, mixture.mean.shape).ravel()
            return xp.outer(each_value, each_value) * covariance

        latent = fitted.calibration.apply(mixture)
        C = rescaled(C, xp.sqrt(latent.variance / xp.maximum(C.diagonal(), 1e-30).reshape(latent.variance.shape)))
        C += xp.diag(own_variance(fitted, rows, latent).ravel())
        if fitted.bend is not None:
            C += _interleaved(fitted.bend.covariance(bend_distances(fitted, rows)))
        if include_noise:
            noise = fitted.calibration.noise * noise_ratio(fitted, rows, latent.mean)
            within_a_row = xp.asarray(fitted.likelihood.noise_correlation(latent.mean[0].size))
            C += rescaled(xp.kron(xp.eye(len(latent.mean)), within_a_row), xp.sqrt(noise))
        return fitted.in_units(latent).mean, rescaled((C + C.T) / 2, fitted.y_scale)


def sample(
    key: PRNGKeyArray, fitted: Fitted | Separate, rows: Any, n: int, *, include_noise: bool = True
) -> Float[Array, "rows *targets draws"]:
    """n joint draws from the predictive distribution.

    >>> from drbm_gp import deep_kernel
    >>> fitted, _ = deep_kernel.condition(deep_kernel.DeepKernel(), jnp.zeros((1, 1)), jnp.array([1.1]))
    >>> print(f"{deep_kernel.sample(jax.random.key(0), fitted, jnp.zeros((1, 1)), n=1000).mean():.1f}")
    1.0
    """
    if isinstance(fitted, Separate):
        keyed = zip(jax.random.split(key, len(fitted.parts)), fitted.parts, strict=True)
        return side_by_side([sample(*pair, rows, n, include_noise=include_noise) for pair in keyed], axis=-2)
    mean, covariance = _warped_joint(fitted, rows, include_noise)
    with computing(fitted, (key, rows)):
        noise = _sample(key, 0 * covariance[0], covariance, n=n)
        xp = namespace(noise)
        draws = mean + noise.T.reshape(n, *mean.shape)
        draws = draws if fitted.warp is None else fitted.warp.targets(draws, mean)
        if fitted.outliers is not None:
            normals = xp.asarray(jax.random.normal(jax.random.fold_in(key, 1), draws.shape))
            draws += normals * outlier_sizes(fitted, as_rows(fitted, rows)) / 2
            draws = (fitted.warp or gp.warps.Warp()).within_stated(draws)
        return xp.moveaxis(draws, 0, -1)


def _bent(fitted: Fitted, rows: Any, latent: gp.Moments) -> gp.Moments:
    return latent._replace(variance=latent.variance + bend_variance(fitted, rows))


def straight_latent(fitted: Fitted, rows: Any) -> gp.Moments:
    """The calibrated and standardised latent moments, without the bend."""
    latent = _calibrated(fitted, rows)
    return gp.Moments(latent.mean, latent.variance + own_variance(fitted, rows, latent))


def own_variance(fitted: Fitted, rows: Any, latent: gp.Moments) -> Any:
    """What a row's gaps add, and the probability that it is out of distribution."""
    variance = _gap_variance(fitted, rows, latent.mean)
    if fitted.doubt is None:
        return variance
    probability = on_scaled(fitted.doubt, fitted, rows)
    return variance + fitted.doubt.added_variance(probability, latent, fitted.likelihood.additive)


def _calibrated(fitted: Fitted, rows: Any, draw: Any = None) -> gp.Moments:
    each = each_member(operator.call, fitted, rows, draw)
    return fitted.calibration.apply(fitted.mix(each))


def _gap_variance(fitted: Fitted, rows: Any, mean: Any) -> Any:
    """By the law of total variance, that of the mean over what the gaps could hold."""
    return variance_over_draws(lambda rows, draw: _calibrated(fitted, rows, draw).mean, fitted, rows, mean)


def _log_probabilities(likelihood: Any, moments: Float[Array, "rows 2*functions"]) -> Float[Array, "rows classes"]:
    """The means and the variances alternate."""
    mean, variance = moments[:, ::2], moments[:, 1::2]
    latent = gp.Moments(mean, variance) if mean.shape[1] > 1 else gp.Moments(mean[:, 0], variance[:, 0])
    return jax.nn.log_softmax(likelihood.log_probabilities(latent))


@stage
def _covariance(member: Member, f: Any) -> Any:
    kernel = member.model.kernel
    return member.model.likelihood.covariance(member.posterior, kernel(member.basis, f), kernel(f))


_sample = stage(gp.sample)
