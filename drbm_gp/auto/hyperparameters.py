"""A model for each family. The usual kernels have one parameter, which is summed over a grid; any other is fitted."""

import functools
import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from drbm_gp import gp
from drbm_gp._pytrees import map_named
from drbm_gp.auto.views import Family, Views
from drbm_gp.deep_kernel.fitting.fine_tuning import fine_tune
from drbm_gp.deep_kernel.fitting.hyperparameters import is_ard
from drbm_gp.deep_kernel.fitting.labels import Labels
from drbm_gp.deep_kernel.fitting.problem import Custom, fit_kernel, problem_of
from drbm_gp.deep_kernel.fitting.recipes import Recipe
from drbm_gp.deep_kernel.fitting.standardising import Standardised
from drbm_gp.deep_kernel.inference import Known
from drbm_gp.deep_kernel.initialising import total_variance
from drbm_gp.deep_kernel.model import DeepKernel
from drbm_gp.deep_kernel.networks import Features, Then, embed
from drbm_gp.engine.stages import stage
from drbm_gp.gp.kernels import Amplified, Constant
from drbm_gp.gp.linalg import Scalar, Square
from drbm_gp.gp.marginalising import WIDE_PRIOR, at_each_noise, summed

# Each point of a grid costs an eigendecomposition of this many labels.
_GRID_LABELS = 512
# log β over the features' total variance: length scales an octave apart, from a sixth of the data to eleven times it.
_LOG_WIDTHS = np.log(4) * np.arange(-2.5, 4)
# A graph kernel's log κ: from functions that are nearly constant on each cluster to rough ones.
_LOG_KAPPAS = np.log(np.geomspace(1e-3, 1, 5))
# The normal prior on log(noise / signal) for classes. A smooth function never fits their steps, so it is far from 0.
_NOISE_OF_CLASSES = -1.0, 1.25
# That on log κ for classes, which are nearly constant on each cluster.
_KAPPA_OF_CLASSES = -5.0, 1.5


class Chosen(NamedTuple):
    """A family's model, and the labels' latent moments if leaving each out of that one model would flatter it."""

    model: DeepKernel
    held_out: Any = None


def with_tuned(
    key: PRNGKeyArray, views: Views, likelihood: gp.Likelihood, x: Any, targets: Standardised, grouped: bool
) -> tuple[Views, dict[int, Chosen]]:
    """The views with one more for each family that is fine-tuned, and the models of those families by their number."""
    maps, families, tuned = list(views.maps), list(views.families), {}
    for number, family in enumerate(views.families):
        if not family.fine_tune:
            continue
        view = maps[family.view]
        # What comes before a network only scales its inputs.
        fixed, network = (view.network, view.head) if isinstance(view, Then) else (None, view)
        model, recipe = DeepKernel(network, family.kernel, likelihood), views.tuning._replace(ard=family.ard)
        found = fine_tune(problem_of(key, model, embed(fixed, x, np.float32), targets, grouped, recipe, Custom()))
        families[number] = family.replace(view=len(maps))
        maps.append(Then(fixed, found.model.network))
        tuned[number] = Chosen(found.model._replace(network=None), found.by_folds)
    return views.replace(maps=tuple(maps), families=tuple(families)), tuned


def choose(
    key: PRNGKeyArray,
    families: dict[int, Family],
    likelihood: gp.Likelihood,
    features: tuple[Features, ...],
    targets: Standardised,
    grouped: bool,
) -> dict[int, Chosen]:
    """A model on the features of its view for each of these families."""
    on_grid = {number: family for number, family in families.items() if _grid(family) is not None}
    found = _posterior_means(tuple(on_grid.values()), likelihood, features, targets.labels) if on_grid else ()
    chosen = dict(zip(on_grid, map(Chosen, found), strict=True))
    for number in families.keys() - on_grid.keys():
        family = families[number]
        model, recipe = DeepKernel(None, family.kernel, likelihood), Recipe(ard=family.ard)
        trained = fit_kernel(problem_of(key, model, features[family.view], targets, grouped, recipe, Custom()))
        kernel = trained.model.kernel + Constant(targets.labels.y.dtype.type(0))
        held_out = trained.by_folds if grouped or trained.left_out is None else trained.left_out
        chosen[number] = Chosen(trained.model._replace(kernel=kernel), held_out)
    return chosen


def _grid(family: Family) -> np.ndarray | None:
    """The values of the one parameter that its kernel has beside a variance; None if it has more."""
    if family.ard or is_ard(DeepKernel(kernel=family.kernel)):
        return None
    match family.kernel:
        case gp.kernels.Stationary():
            return _LOG_WIDTHS
        case gp.kernels.Graph():
            return _LOG_KAPPAS
        case gp.kernels.Linear() | gp.kernels.Tanimoto():
            return np.zeros(1)
    return None


@stage
def _posterior_means(
    families: tuple[Family, ...], likelihood: Any, features: tuple[Features, ...], labels: Labels
) -> list[DeepKernel]:
    """For each family, y ~ N(0, α (1 + kₜ) + σ²I) at the posterior means of t, log α and log σ²."""
    rows = labels.sample(_GRID_LABELS)
    y, known = labels.y[rows].reshape(len(rows), -1), labels.once().known[rows]
    prior, power = (WIDE_PRIOR, 1.0) if likelihood.additive else (_NOISE_OF_CLASSES, _informative(y, known))
    own = [features[family.view][rows] for family in families]
    kernels = [
        functools.partial(_at, family.kernel, total_variance(f, known)) for family, f in zip(families, own, strict=True)
    ]
    grids: Any = [_grid(family) for family in families]

    def covariance(kernel_at: Any, f: Features) -> Any:
        prepared = kernel_at(0.0).prepare(f)
        return lambda t: kernel_at(t).among(prepared).astype(y.dtype)

    covariances = list(map(covariance, kernels, own))

    def at_point(point: tuple[Any, Scalar]) -> Any:
        K: Square = jax.lax.switch(point[0], covariances, point[1])
        return summed(at_each_noise(1 + K, y, known, prior, power))[:3]

    sizes = list(map(len, grids))
    family_of_point, t = np.repeat(np.arange(len(sizes)), sizes), np.concatenate(grids).astype(y.dtype)
    log_joint, signal, noise = jax.lax.map(at_point, (family_of_point, t))
    if not likelihood.additive:
        is_kappa = np.repeat([grid is _LOG_KAPPAS for grid in grids], sizes)
        log_joint -= is_kappa * ((t - _KAPPA_OF_CLASSES[0]) / _KAPPA_OF_CLASSES[1]) ** 2 / 2
    is_own = family_of_point == np.arange(len(sizes))[:, None]
    weights = jax.nn.softmax(jnp.where(is_own, log_joint, -jnp.inf))
    means = (jnp.sum(weights * values, axis=1, where=is_own) for values in (t, jnp.log(signal), jnp.log(noise)))

    def model(kernel_at: Any, t: Scalar, log_signal: Scalar, log_noise: Scalar) -> DeepKernel:
        kernel = Amplified(kernel_at(t), log_signal) + Constant(log_signal)
        return DeepKernel(None, kernel, likelihood.replace(log_noise=log_noise))

    return list(itertools.starmap(model, zip(kernels, *means, strict=True)))


def _informative(y: Float[Array, "labels columns"], known: Known) -> Scalar:
    """The square of the share of labels that are not the first of their class: the power of their evidence.

    Labels are often picked to cover the classes. That most pairs differ is then no sign that the rows say nothing.
    """
    classes = 2 if y.shape[1] == 1 else jnp.any((y > 0) & known[:, None], axis=0).sum()
    return jnp.maximum(1 - classes / known.sum(), 0).astype(y.dtype) ** 2


def _at(kernel: gp.Kernel, variance: Scalar, t: Any) -> gp.Kernel:
    """The kernel at unit variance and this point of its grid, for features with this total variance."""
    zero = jnp.zeros_like(variance)
    return map_named(
        kernel,
        log_alpha=lambda _: zero,
        log_beta=lambda _: jnp.log(variance) + t,
        log_kappa=lambda _: zero + t,
    )
