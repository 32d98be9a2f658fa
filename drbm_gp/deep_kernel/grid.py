"""A kernel's length scale, variance and noise from a grid: quicker than L-BFGS, and it compiles next to nothing."""

import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from drbm_gp import gp
from drbm_gp._pytrees import leaves_named, map_named
from drbm_gp.deep_kernel.conditioning import Points, gram
from drbm_gp.deep_kernel.model import DeepKernel
from drbm_gp.deep_kernel.scanning import started
from drbm_gp.engine.compiling import jit
from drbm_gp.engine.memory import padded, real_rows
from drbm_gp.gp.inference import Targets
from drbm_gp.gp.profile import profile_evidence

# Factors on β, values of a graph's κ, and ratios of noise to signal. The evidence is flat between finer steps.
_WIDTHS, _KAPPAS, _RATIOS = np.geomspace(0.01, 100, 11), np.geomspace(1e-3, 1, 5), np.geomspace(1e-6, 30, 31)
# Stands in for 0 where a logarithm is taken, as for constant targets.
_TINY = 1e-12


class Best(NamedTuple):
    """The point of a grid with most evidence: y ~ N(0, α (K + ratio · I)) for the prior K at this `place`."""

    log_evidence: float
    place: int
    ratio: float
    alpha: float


def best_of(
    priors: Iterable[tuple[Any, Float[np.ndarray, " ratios"]]], y: Targets, used: np.ndarray | None = None
) -> Best:
    """Searches padded priors, each with the ratios to try on it, for y or for all its columns, in the rows `used`."""
    columns, real = padded(y.reshape(len(y), -1)), real_rows(len(y))
    real = real if used is None else padded(used, mode="constant")

    def best_ratio(place: int, K: Any, ratios: np.ndarray) -> Best:
        evidence, alpha = map(np.asarray, _profile(K, columns, ratios.astype(y.dtype), real))
        evidence = np.nan_to_num(evidence, nan=-np.inf)
        best = evidence.argmax()
        return Best(float(evidence[best]), place, float(ratios[best]), max(_TINY, float(alpha[best])))

    return max((best_ratio(i, *prior) for i, prior in enumerate(priors)), key=lambda best: best.log_evidence)


def fit_on_grid(model: DeepKernel, f: Points, y: Targets) -> tuple[DeepKernel, int]:
    """As `fit_hyperparameters`, for a likelihood of least squares. The kernel comes back `Amplified`."""
    start = started(model._replace(kernel=gp.kernels.Amplified(model.kernel)), f, y)
    has_width = leaves_named(model.kernel, "log_beta") and not isinstance(
        model.kernel, gp.kernels.Linear | gp.kernels.Tanimoto
    )
    widths = _WIDTHS if has_width else [1.0]
    kappas = _KAPPAS if leaves_named(model.kernel, "log_kappa") else [1.0]

    def logarithm(value: float) -> np.ndarray:
        return np.asarray(np.log(value), y.dtype)

    def kernel_at(width: float, kappa: float) -> Any:
        return map_named(start.kernel, log_beta=lambda b: b + logarithm(width), log_kappa=lambda _: logarithm(kappa))

    def with_ratios(K: Any) -> tuple[Any, np.ndarray]:
        return K, _RATIOS * max(np.diag(np.asarray(K))[: len(f)].mean(), _TINY)

    kernels = list(itertools.starmap(kernel_at, itertools.product(widths, kappas)))
    best = best_of((with_ratios(gram(kernel, f)) for kernel in kernels), y)
    kernel = kernels[best.place].replace(log_alpha=logarithm(best.alpha))
    likelihood = start.likelihood.replace(log_noise=logarithm(best.alpha * best.ratio))
    return DeepKernel(model.network, kernel, likelihood), len(kernels)


_profile = jit(profile_evidence)
