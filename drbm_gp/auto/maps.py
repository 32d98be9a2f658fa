"""The maps from rows to features of which views are made. Those that others are learnt from also run in NumPy."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from drbm_gp._pytrees import Module, namespace, static
from drbm_gp.deep_kernel.networks import Features, Inputs
from drbm_gp.gp.distances import squared_distances
from drbm_gp.gp.graphs import Projection, unit_length

Columns = Float[Array | np.ndarray, " columns"] | float


class Rescale(Module):
    """(u − shift) / scale, at unit length if `unit`. u is x, or for `counts` log(1 + 1000 x / Σx)."""

    shift: Columns
    scale: Columns
    counts: bool = static(default=False)
    unit: bool = static(default=False)

    def __call__(self, x: Inputs) -> Features:
        if self.counts:
            xp = namespace(x)
            x = xp.maximum(x, 0)
            x = xp.log1p(1000 * x / xp.maximum(x.sum(axis=1, keepdims=True), 1))
        x = (x - self.shift) / self.scale
        return unit_length(x) if self.unit else x


class Ranks(Module):
    """Each column's rank in [−½, ½], ties at their middle, plus x/50 so that rows beyond the data stay beyond it."""

    quantiles: Float[Array | np.ndarray, "levels columns"]

    def __call__(self, x: Inputs) -> Features:
        levels = jnp.linspace(-0.5, 0.5, len(self.quantiles))
        rank = jax.vmap(lambda x, q: jnp.interp(x, q, levels), 1, 1)
        return (rank(x, self.quantiles) - rank(-x, -self.quantiles[::-1])) / 2 + x / 50


class Logs(Module):
    """asinh(x / knee): a logarithm that passes smoothly through 0."""

    knee: Columns

    def __call__(self, x: Inputs) -> Features:
        return namespace(x, self).arcsinh(x / self.knee)


class Profiles(Module):
    """Each row less its own mean, at unit length: a spectrum without its baseline and its gain."""

    used: Float[Array | np.ndarray, " columns"]

    def __call__(self, x: Inputs) -> Features:
        return unit_length((x - (x * self.used).sum(axis=1, keepdims=True) / self.used.sum()) * self.used)


class ByColumn(Module):
    """One feature for each column of a table: first the `numbers`, and then the code of each block of indicators.

    A number is the mean of its z-score and its normal score, so that a long tail neither dominates nor is lost.
    """

    numbers: Int[Any, " numbers"]
    standard: Rescale
    quantiles: Float[Any, "levels numbers"]
    scores: Float[Any, "levels numbers"]
    blocks: tuple[tuple[int, int], ...] = static()

    def __call__(self, x: Inputs) -> Features:
        values = x[:, self.numbers]
        scores = jax.vmap(jnp.interp, 1, 1)(values, self.quantiles, self.scores)
        codes = [jnp.argmax(x[:, start:stop], axis=1, keepdims=True) for start, stop in self.blocks]
        return jnp.hstack([(self.standard(values) + scores) / 2, *codes])

    @property
    def categorical(self) -> tuple[int, ...]:
        """The features that are codes."""
        return tuple(range(len(self.numbers), len(self.numbers) + len(self.blocks)))


class Clusters(Module):
    """p(k | x) ∝ πₖ N(x | μₖ, σ²ₖ I) under each of several mixtures, side by side. `sizes` counts their clusters."""

    means: Float[Any, "clusters dims"]
    variances: Float[Any, " clusters"]
    shares: Float[Any, " clusters"]
    sizes: tuple[int, ...] = static()

    def __call__(self, x: Inputs) -> Features:
        log_normal = -(squared_distances(x, self.means) / self.variances + x.shape[1] * jnp.log(self.variances)) / 2
        each = jnp.split(log_normal + jnp.log(self.shares), np.cumsum(self.sizes[:-1]), axis=1)
        return jnp.hstack([jax.nn.softmax(scores) for scores in each])


class Topics(Module):
    """A document's weighted words at unit length, and beside them, at about half that length, its components."""

    project: Projection

    def __call__(self, x: Inputs) -> Features:
        return jnp.hstack([self.project.prepared(x), 0.55 * self.project(x)])
