"""Fitting the kernel's and the likelihood's parameters to the evidence, by L-BFGS within bounds."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float
from tqdm import tqdm

from drbm_gp import gp
from drbm_gp._pytrees import leaves_named, map_named
from drbm_gp.deep_kernel import padding, widths
from drbm_gp.deep_kernel.model import DeepKernel
from drbm_gp.deep_kernel.objectives import log_prior
from drbm_gp.deep_kernel.recipes import Recipe
from drbm_gp.deep_kernel.scanning import Points, Targets, ard_starts, spherical_starts, started
from drbm_gp.engine.compiling import jit
from drbm_gp.engine.lbfgs import minimize
from drbm_gp.engine.memory import padded, real_rows
from drbm_gp.gp.linalg import Scalar

# ARD stops once an iteration gains less than this many nats for each label.
_ARD_TOLERANCE = 1e-4
# How far a logarithm may move from its start.
_REACH = 14.0


def box(start: DeepKernel, dtype: Any, least_noise: float = 0.0) -> list[DeepKernel]:
    """Lower and upper bounds that keep α/σ², and with it the condition number, within what the dtype can factor."""
    most_alpha, resolvable, finest = (1e4, 1e-6, 24) if dtype == np.float64 else (1e2, 1e-4, _REACH)
    ends = (1e-4, max(least_noise, resolvable), -finest, -_REACH), (most_alpha, 10, _REACH, _REACH)

    def bound(alpha: float, noise: float, beta_reach: float, reach: float) -> DeepKernel:
        return map_named(
            jax.device_get(start._replace(network=None)),
            log_alpha=lambda _: math.log(alpha),
            log_noise=lambda _: math.log(noise),
            log_beta=lambda b: float(np.mean(b)) + beta_reach,
            otherwise=lambda value: value + reach,
        )

    return [bound(*end) for end in ends]


def is_ard(model: DeepKernel) -> bool:
    """Whether the kernel has a β for each column."""
    return any(map(np.ndim, leaves_named(model.kernel, "log_beta")))


def per_column(model: DeepKernel, dims: int) -> DeepKernel:
    """The same model, written with one β for each column."""
    return model._replace(kernel=map_named(model.kernel, log_beta=lambda b: b + np.zeros(dims, b.dtype)))


def fit_hyperparameters(
    model: DeepKernel, x: Points, y: Targets, inducing: Points | None, recipe: Recipe, verbose: bool = False
) -> tuple[DeepKernel, int]:
    """Maximises the evidence of a model without a network, and counts its evaluations.

    L-BFGS sets out from the best of a few scanned starts; for ARD, one of them is the spherical fit.
    """
    rough = model.likelihood.plain(y)
    wide, labels, real = (padded(x), padded(y), real_rows(len(y))) if inducing is None else (x, y, None)
    start = started(model, x, rough)
    if inducing is None:
        _, wide = widths.widened(start.kernel, wide)
    width = wide.shape[1]
    wide, labels, real = jax.device_put((wide, labels, real))
    lower, upper = box(start, y.dtype)
    overtones = any(period is None for period in leaves_named(model, "log_period"))
    warm, evaluations = model.likelihood.cold_start(labels), 0

    def value_and_grad(prior: Callable, inputs: Any, model: DeepKernel) -> tuple[Scalar, DeepKernel]:
        nonlocal warm, evaluations
        wider = widths.with_more_columns(model, x.shape[1], width)
        (value, warmer), gradient = _loss(wider, prior, inputs, labels, real, warm, recipe.ard_spread or math.inf)
        value, gradient = jax.device_get((value, gradient))
        warm = warmer if math.isfinite(value) else warm
        evaluations += 1
        bar.set_postfix({"log evidence per label": f"{-float(value):.4f}"}, refresh=False)
        bar.update()
        return value, widths.narrowed(gradient, model)

    def best(loss: Callable, first: DeepKernel, others: Iterable[DeepKernel]) -> DeepKernel:
        starts = [jax.tree.map(lambda *a: np.clip(*a).astype(y.dtype), s, lower, upper) for s in (first, *others)]
        return min(starts, key=lambda start: np.nan_to_num(float(loss(start)[0]), nan=np.inf))

    if not recipe.max_iter:
        return per_column(start, x.shape[1]) if recipe.ard else start, 0
    with tqdm(desc="kernel", unit=" evaluations", disable=not verbose) as bar:
        loss = general = functools.partial(value_and_grad, _general, jax.device_put((wide, inducing)))
        if inducing is None and isinstance(start.kernel, gp.kernels.Stationary) and not is_ard(start):
            loss = functools.partial(value_and_grad, _spherical, _distances(wide))
        model = _minimize_in_sigma(
            loss, best(loss, start, spherical_starts(start, x, rough, overtones)), lower, upper, recipe.max_iter
        )
        if recipe.ard:
            model = per_column(model, x.shape[1])
            model = best(general, model, ard_starts(model, x, rough))
            model = minimize(general, model, lower, upper, recipe.max_iter, _ARD_TOLERANCE)
    return model, evaluations


def _minimize_in_sigma(
    value_and_grad: Callable, start: DeepKernel, lower: Any, upper: Any, max_iter: int
) -> DeepKernel:
    """`minimize` over 3σ in place of log σ². The best noise is often none, which log σ² is slow to reach."""
    encode = functools.partial(map_named, log_noise=lambda v: 3 * np.exp(v / 2))
    decode = functools.partial(map_named, log_noise=lambda s: np.asarray(2 * np.log(s / 3), s.dtype))

    def chained(point: DeepKernel) -> tuple[Scalar, DeepKernel]:
        value, gradient = value_and_grad(decode(point))
        return value, map_named(gradient, point, log_noise=lambda g, s: 2 * g / s)

    return decode(minimize(chained, encode(start), encode(lower), encode(upper), max_iter))


_distances = jit(gp.squared_distances)


def _spherical(model: Any, distances: Float[Array, "n n"]) -> Array:
    """The distances do not depend on a spherical β, so they are computed once."""
    return model.kernel.alpha * model.kernel.correlation(distances / model.kernel.beta)


def _general(model: DeepKernel, inputs: tuple[Array, Array | None]) -> Any:
    K = model.prior(*inputs)
    if isinstance(K, gp.LowRank) and model.likelihood.additive:
        # The variational bound takes what the inducing points miss for noise, and so smooths the mean too much.
        return K._replace(residual=0 * K.residual)
    return K


@functools.partial(jit, static_argnums=1)
@functools.partial(jax.value_and_grad, has_aux=True)
def _loss(
    model: DeepKernel, prior: Callable, inputs: Any, y: Array, real: Any, warm: Any, spread: float
) -> tuple[Scalar, Any]:
    log_evidence, warm = padding.log_evidence(model.likelihood, prior(model, inputs), y, warm, real)
    labels = len(y) if real is None else real.sum(dtype=y.dtype)
    return -(log_evidence + log_prior(model.kernel, spread)) / labels, warm
