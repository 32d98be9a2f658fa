"""Categorical visible units, and several families side by side."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from drbm_gp._pytrees import Module, static
from drbm_gp.rbm.checks import check_shapes
from drbm_gp.rbm.units import Bernoulli, Units, Visible, VisibleBias


class Categorical(Module):
    """Sites that each take one of `sizes[i]` states: A = −bᵀx, z = x and p(xᵢ = k | h) = softmaxₖ(bᵢₖ + (Wᵀh)ᵢₖ).

    x holds the sites' one-hot codes, end to end.

    >>> from drbm_gp.rbm import Categorical
    >>> Categorical((2, 4)).mean(jnp.zeros(6), jnp.zeros(6), None).tolist()
    [0.5, 0.5, 0.25, 0.25, 0.25, 0.25]
    """

    sizes: tuple[int, ...] = static()

    def __post_init__(self) -> None:
        object.__setattr__(self, "sizes", tuple(map(int, self.sizes)))

    def statistic(self, x: Visible) -> Visible:
        return x

    def energy(self, b: VisibleBias, x: Visible) -> Float[Array, "*batch"]:
        _check_width(x, self.sizes)
        return Bernoulli().energy(b, x)

    def bias_gradient(self, b: VisibleBias, x: Visible) -> Visible:
        return x

    def mean(self, b: VisibleBias, field: Visible, like: Visible) -> Visible:
        check_shapes("... visible?, ... visible?", b=b, field=field)
        return self._flat(jax.nn.softmax(self._by_site(b + field, -jnp.inf)))

    def sample(self, key: PRNGKeyArray, mean: Visible) -> Visible:
        p = self._by_site(mean, 0.0)
        # As a product, this running sum is five times faster on a CPU than `cumsum`.
        below = jnp.matmul(p, jnp.tri(p.shape[-1], dtype=p.dtype).T, precision=jax.lax.Precision.HIGHEST)
        state = jnp.sum(below <= jax.random.uniform(key, p[..., :1].shape, p.dtype) * below[..., -1:], axis=-1)
        return self._flat(jax.nn.one_hot(state, p.shape[-1], dtype=p.dtype)) + 0 * mean  # NaN stays NaN.

    def bias_for(self, mean: VisibleBias) -> VisibleBias:
        return jnp.log(mean + 1e-3 / max(self.sizes))

    def log_normalizer(self, b: VisibleBias, field: Visible, length: float | Array) -> Float[Array, "*batch"]:
        check_shapes("... visible?, ... visible?", b=b, field=field)
        return jnp.sum(jax.nn.logsumexp(self._by_site(b + field, -jnp.inf), axis=-1), axis=-1)

    def _real(self) -> np.ndarray:
        return np.arange(max(self.sizes)) < np.array(self.sizes)[:, None]

    def _by_site(self, x: Visible, padding: float) -> Float[Array, "*batch sites states"]:
        _check_width(x, self.sizes)
        if (real := self._real()).all():
            return x.reshape(*x.shape[:-1], *real.shape)
        return jnp.where(real, x[..., real.cumsum().reshape(real.shape) - 1], padding)

    def _flat(self, x: Float[Array, "*batch sites states"]) -> Visible:
        x, real = x.reshape(*x.shape[:-2], -1), self._real()
        return x if real.all() else x[..., np.flatnonzero(real)]


class Mixed(Module):
    """Families side by side: the first `widths[0]` units are of `parts[0]`, and so on. A = Σ A_part and z = (z_part).

    Given h they are independent. Counts, which are conditioned on their total, cannot be a part.
    """

    parts: tuple[Units, ...]
    widths: tuple[int, ...] = static()

    def __post_init__(self) -> None:
        object.__setattr__(self, "widths", tuple(map(int, self.widths)))

    def statistic(self, x: Visible) -> Visible:
        return jnp.concatenate(self._each(lambda part, x: part.statistic(x), x), axis=-1)

    def energy(self, b: VisibleBias, x: Visible) -> Float[Array, "*batch"]:
        return sum(self._each(lambda part, b, x: part.energy(b, x), b, x), jnp.zeros((), jnp.result_type(b)))

    def bias_gradient(self, b: VisibleBias, x: Visible) -> Visible:
        return jnp.concatenate(self._each(lambda part, b, x: part.bias_gradient(b, x), b, x), axis=-1)

    def mean(self, b: VisibleBias, field: Visible, like: Visible) -> Visible:
        return jnp.concatenate(self._each(lambda part, b, field: part.mean(b, field, like), b, field), axis=-1)

    def sample(self, key: PRNGKeyArray, mean: Visible) -> Visible:
        keys = iter(jax.random.split(key, len(self.parts)))
        return jnp.concatenate(self._each(lambda part, mean: part.sample(next(keys), mean), mean), axis=-1)

    def bias_for(self, mean: VisibleBias) -> VisibleBias:
        return jnp.concatenate(self._each(lambda part, mean: part.bias_for(mean), mean), axis=-1)

    def log_normalizer(self, b: VisibleBias, field: Visible, length: float | Array) -> Float[Array, "*batch"]:
        each = self._each(lambda part, b, field: part.log_normalizer(b, field, length), b, field)
        return sum(each, jnp.zeros((), jnp.result_type(b)))

    def _each(self, function: Callable[..., Array], *arrays: Visible) -> list[Array]:
        for array in arrays:
            _check_width(array, self.widths)
        split = (jnp.split(array, np.cumsum(self.widths[:-1], dtype=int).tolist(), axis=-1) for array in arrays)
        return [function(*own) for own in zip(self.parts, *split, strict=True)]


def _check_width(x: Any, sizes: tuple[int, ...]) -> None:
    if np.shape(x)[-1:] != (sum(sizes),):
        raise ValueError(f"these units take {sum(sizes)} columns, with categories one-hot; the shape is {np.shape(x)}")
