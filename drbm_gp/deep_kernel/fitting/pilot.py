"""The pilot: a quick GP on a sample of the labels, by which the targets are understood before any model is fitted."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from drbm_gp import gp
from drbm_gp.deep_kernel.inference import Known, Prior, infer
from drbm_gp.deep_kernel.initialising import total_variance
from drbm_gp.deep_kernel.networks import Features
from drbm_gp.gp.censoring import Censored, expected_beyond
from drbm_gp.gp.linalg import Scalar, matmul
from drbm_gp.gp.marginalising import Marginal, at_each_noise, summed

Column = Float[Any, " rows"]

# The shape of a target needs no more labels than this.
PILOT_LABELS = 256
# Its kernels: a Matérn whose β is this many times the inputs' variance, and a linear part of this weight.
_WIDTHS = np.array([0.2, 1.5, 12.0, 1.5, 12.0])
_SLOPES = np.array([0.0, 0.0, 0.0, 30.0, 30.0])
# Censored labels at their limits look like a kink. The kernel is chosen this many times, on ever better guesses.
_ROUNDS = 3
# With less noise than this share of the labels' variance, expectation propagation meets steps.
_LEAST_NOISE = 1e-4


class Pilot(NamedTuple):
    """Its `rows` among all the labels, and the distances and products of their features."""

    rows: Int[Array, " pilot"]
    distances: Float[Array, "pilot pilot"]
    products: Float[Array, "pilot pilot"]

    @classmethod
    def on(cls, rows: Int[Array, " pilot"], f: Features, known: Known) -> "Pilot":
        """For the features f of those rows. `known` is about all the labels."""
        f = _normalised(f, f, known[rows])
        return cls(rows, gp.squared_distances(f), matmul(f, f.T))

    @property
    def is_first(self) -> Known:
        """Which of its rows repeat no earlier one."""
        return ~jnp.tril(self.distances <= 100 * jnp.finfo(self.distances.dtype).eps, -1).any(axis=1)

    def under_each_kernel(self, z: Float[Array, "pilot versions"], known: Known) -> Marginal:
        """What each standardised version of its labels says, with the noise summed over: kernels × versions."""

        def of_kernel(parameters: tuple[Scalar, Scalar]) -> Marginal:
            K = _kernel(self.distances, self.products, *parameters)
            return jax.vmap(lambda column: summed(at_each_noise(K, column[:, None], known)), 1)(z)

        return jax.lax.map(of_kernel, _grid(z.dtype))


def imputed(pilot: Pilot, f: Features, z: Column, known: Known, side: Column) -> Column:
    """The labels z, with each censored one at its expected value given the pilot's. f has the features of all."""
    rows = pilot.rows
    mean, scale = z.mean(where=known), z.std(where=known)
    scale = jnp.where(scale > 0, scale, 1)
    limits, f = jnp.where(known, z - mean, 0) / scale, _normalised(f, f[rows], known[rows])
    distances, products = gp.squared_distances(f[rows], f), matmul(f[rows], f.T)

    def improved(_: Any, guess: Column) -> Column:
        each = pilot.under_each_kernel(guess[rows, None], known[rows])
        best = each.log_joint[:, 0].argmax()
        signal, noise = each.signal[best, 0], jnp.maximum(each.noise[best, 0], _LEAST_NOISE)
        width, slope = (values[best] for values in _grid(z.dtype))
        prior = Prior(signal * _kernel(pilot.distances, pilot.products, width, slope))
        posterior, inference = infer(Censored(noise, side[rows]), prior, limits[rows], known[rows])
        own = signal * _kernel(jnp.zeros_like(z), jnp.sum(f**2, axis=1), width, slope)
        latent = gp.predict(posterior, signal * _kernel(distances, products, width, slope), own)
        m, v = (part.at[rows].set(without) for part, without in zip(latent, inference.left_out, strict=True))
        return jnp.where(known, expected_beyond(gp.Moments(m, v + noise), limits, side), 0)

    return jnp.where(side == 0, z, mean + scale * jax.lax.fori_loop(0, _ROUNDS, improved, limits))


def _kernel(distances: Array, products: Array, width: Scalar, slope: Scalar) -> Array:
    return 1 + gp.kernels.Matern52().correlation(distances / width) + slope * products


def _grid(dtype: Any) -> tuple[Array, Array]:
    return jnp.asarray(_WIDTHS.astype(dtype)), jnp.asarray(_SLOPES.astype(dtype))


def _normalised(f: Features, like: Features, known: Known) -> Features:
    return (f - like.mean(axis=0, where=known[:, None])) / jnp.sqrt(total_variance(like, known))
