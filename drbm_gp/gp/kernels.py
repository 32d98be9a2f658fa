"""Kernels as small pytrees. They add and multiply, and a vector `log_beta` makes any of them ARD."""

import functools
import math
import operator
from typing import Any, ClassVar, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from drbm_gp._pytrees import Module, static
from drbm_gp.gp.distances import OtherPoints, Points, kernel_from_distances, squared_distances, sum_over_columns
from drbm_gp.gp.graphs import Eigenmap, Tabulated
from drbm_gp.gp.linalg import Scalar, Vector, matmul
from drbm_gp.rbm.checks import check_shapes

__all__ = [
    "Additive", "Amplified", "Categorical", "Columns", "Constant", "Gaussian", "Graph", "Kernel", "Laplace", "Linear",
    "Matern12", "Matern32", "Matern52", "Periodic", "Product", "Stationary", "Sum", "Table", "Tanimoto",
    "named",
]  # fmt: skip

Gram: TypeAlias = Float[Array, "n m"]
PerColumn: TypeAlias = float | Float[Array, " #dims"] | None


class Kernel(Module):
    """A covariance function. A subclass lists its parameters as fields, and defines `__call__`.

    A fit moves every field freely, so a positive one is held as its logarithm. Two names have a meaning to it:
    `log_alpha` is a variance, and `log_beta` a squared length scale. If that is None, the fit takes it from the data.

    >>> from drbm_gp.gp.kernels import Linear, Matern52
    >>> k = Linear() + Matern52(log_beta=jnp.log(jnp.array([1.0, 4.0])))
    >>> k(jnp.eye(2)).round(2).tolist()[0][0], k.diagonal(jnp.eye(2)).tolist()
    (3.0, [3.0, 3.0])
    """

    # The N×N arrays that it holds while it is differentiated, by which a fit knows whether it has the memory.
    square_arrays: ClassVar[int] = 2

    def __call__(self, x: Points, z: OtherPoints | None = None) -> Gram:
        """Kᵢⱼ = k(xᵢ, zⱼ); z defaults to x."""
        raise NotImplementedError

    def diagonal(self, x: Points) -> Vector:
        """k(xᵢ, xᵢ)."""
        return jax.vmap(lambda row: self(row[None])[0, 0])(x)

    def prepare(self, x: Points) -> Any:
        """What k(x, x) needs of x that no parameter changes, for those who try many parameters on the same rows."""
        return x

    def among(self, prepared: Any) -> Gram:
        """k(x, x), given `prepare(x)`."""
        return self(prepared)

    def __add__(self, other: "Kernel") -> "Kernel":
        return Sum(self, other)

    def __mul__(self, other: "Kernel") -> "Kernel":
        return Product(self, other)


class _Scaled(Kernel):
    log_alpha: float | Scalar = 0.0
    log_beta: PerColumn = None

    @property
    def alpha(self) -> Scalar:
        """The variance α."""
        return jnp.exp(self.log_alpha)

    @property
    def beta(self) -> Float[Array, " #dims"]:
        """The squared length scale β; 1 for a `log_beta` of None."""
        return jnp.exp(0.0 if self.log_beta is None else self.log_beta)

    def _widened(self, x: Points, z: OtherPoints | None) -> tuple[Points, Any]:
        """The inputs in the parameters' dtype, if that is wider."""
        check_shapes("n dims, m dims, dims?", x=x, z=z, beta=self.beta)
        return jax.tree.map(lambda a: jnp.asarray(a, jnp.result_type(a, self.alpha)), (x, z))


class Stationary(_Scaled):
    """α ρ(d) for d = Σₖ (xₖ − zₖ)² / βₖ. A subclass defines the `correlation` ρ."""

    def correlation(self, d: Gram) -> Gram:
        """ρ(d), with ρ(0) = 1."""
        raise NotImplementedError

    def __call__(self, x: Points, z: OtherPoints | None = None) -> Gram:
        return self.alpha * self.correlation(squared_distances(*self._widened(x, z), beta=self.beta))

    def diagonal(self, x: Points) -> Vector:
        return jnp.full(len(x), self.alpha, jnp.result_type(x, self.alpha))

    def prepare(self, x: Points) -> Any:
        """The distances do not depend on a spherical β."""
        return x if jnp.ndim(self.beta) else squared_distances(x)

    def among(self, prepared: Any) -> Gram:
        return self(prepared) if jnp.ndim(self.beta) else self.alpha * self.correlation(prepared / self.beta)


class Gaussian(Stationary):
    """α exp(−d/2): Eq. 2, or Eq. 18 with a β for each column.

    >>> from drbm_gp.gp.kernels import Gaussian
    >>> print(f"{Gaussian()(jnp.array([[0.0], [1.0]]))[0, 1]:.3f}")  # exp(−½)
    0.607
    """

    def correlation(self, d: Gram) -> Gram:
        return kernel_from_distances(d)


class Matern12(Stationary):
    """α exp(−r) for r = √d: functions that are continuous, and rough.

    >>> from drbm_gp.gp.kernels import Matern12
    >>> print(f"{Matern12()(jnp.array([[0.0], [2.0]]))[0, 1]:.3f}")  # exp(−2)
    0.135
    """

    def correlation(self, d: Gram) -> Gram:
        return jnp.exp(-_root(d))


class Matern32(Stationary):
    """α (1 + r) exp(−r) for r = √3d: functions with one derivative."""

    def correlation(self, d: Gram) -> Gram:
        r = _root(3 * d)
        return jnp.where(d > 0, (1 + r) * jnp.exp(-r), 1 - 3 * d / 2)


class Matern52(Stationary):
    """α (1 + r + r²/3) exp(−r) for r = √5d: functions with two derivatives."""

    square_arrays: ClassVar[int] = 3

    def correlation(self, d: Gram) -> Gram:
        r = _root(5 * d)
        return jnp.where(d > 0, (1 + r + r**2 / 3) * jnp.exp(-r), 1 - 5 * d / 6)


class Periodic(_Scaled):
    """α exp(−Σₖ (pₖ/π)² sin²(π(xₖ − zₖ)/pₖ) / 2βₖ): the Gaussian kernel on column k bent to a circle of length pₖ.

    A `log_period` of None is 0, and a fit takes it from the periodogram.

    >>> from drbm_gp.gp.kernels import Periodic
    >>> weekly = Periodic(log_period=jnp.log(7.0))
    >>> print(f"{weekly(jnp.array([[0.0], [14.0]]))[0, 1]:.3f}")
    1.000
    """

    log_period: PerColumn = None

    def __call__(self, x: Points, z: OtherPoints | None = None) -> Gram:
        check_shapes("n dims, dims?", x=x, log_period=self.log_period)
        radius = jnp.exp(0.0 if self.log_period is None else self.log_period) / (2 * math.pi)

        def bend(a: Points) -> Points:
            return jnp.hstack([radius * self.beta**-0.5 * wave(a / radius) for wave in (jnp.cos, jnp.sin)])

        return kernel_from_distances(squared_distances(*jax.tree.map(bend, self._widened(x, z))), self.alpha)


class Linear(_Scaled):
    """α (1 + Σₖ xₖzₖ / βₖ): linear functions with an intercept.

    >>> from drbm_gp.gp.kernels import Linear
    >>> print(Linear()(jnp.array([[2.0]]), jnp.array([[3.0]])))
    [[7.]]
    """

    def __call__(self, x: Points, z: OtherPoints | None = None) -> Gram:
        a, b = self._widened(x, x if z is None else z)
        return self.alpha * (1 + matmul(a / self.beta, b.T))


class Constant(Kernel):
    """α: an offset that all rows share."""

    log_alpha: float | Scalar = 0.0

    def __call__(self, x: Points, z: OtherPoints | None = None) -> Gram:
        return jnp.full((len(x), len(x if z is None else z)), jnp.exp(self.log_alpha), x.dtype)


class Tanimoto(_Scaled):
    """α ⟨x, z⟩ / (⟨x, x⟩ + ⟨z, z⟩ − ⟨x, z⟩) for ⟨x, z⟩ = Σₖ xₖzₖ / βₖ.

    On bits, it is the share of those on in either row that are on in both. Two empty rows are alike.

    >>> from drbm_gp.gp.kernels import Tanimoto
    >>> print(f"{Tanimoto()(jnp.array([[1.0, 1, 0], [0, 1, 1]]))[0, 1]:.3f}")  # One bit of three is shared.
    0.333
    """

    def __call__(self, x: Points, z: OtherPoints | None = None) -> Gram:
        a, b = (rows * self.beta**-0.5 for rows in self._widened(x, x if z is None else z))
        both = matmul(a, b.T)
        either = jnp.sum(a**2, axis=1)[:, None] + jnp.sum(b**2, axis=1) - both
        return self.alpha * jnp.where(either > 0, both / jnp.where(either > 0, either, 1), 1)


class _ByColumn(_Scaled):
    """α h(Σₖ t(xₖ, zₖ, βₖ)). A subclass defines the `term` t and the `correlation` h."""

    by_element: ClassVar[bool] = True

    def term(self, a: Array, b: Array, beta: Scalar) -> Gram:
        raise NotImplementedError

    def correlation(self, total: Gram, columns: int) -> Gram:
        return jnp.exp(-total)

    def __call__(self, x: Points, z: OtherPoints | None = None) -> Gram:
        x, z = self._widened(x, x if z is None else z)
        total = sum_over_columns(self.term, x, z, jnp.broadcast_to(self.beta, x.shape[1]))
        return self.alpha * self.correlation(total, x.shape[1])

    def diagonal(self, x: Points) -> Vector:
        return jnp.full(len(x), self.alpha, jnp.result_type(x, self.alpha))


class Laplace(_ByColumn):
    """α exp(−Σₖ |xₖ − zₖ| / √(D βₖ)) on D columns: rough along each axis, like a forest, for thresholds."""

    def term(self, a: Array, b: Array, beta: Scalar) -> Gram:
        return jnp.abs(a - b) * beta**-0.5

    def correlation(self, total: Gram, columns: int) -> Gram:
        return jnp.exp(-total * columns**-0.5)


class Additive(_ByColumn):
    """α times the mean over columns of Matérn 3/2 on that column alone: a sum of one function of each."""

    def term(self, a: Array, b: Array, beta: Scalar) -> Gram:
        return Matern32().correlation((a - b) ** 2 / beta)

    def correlation(self, total: Gram, columns: int) -> Gram:
        return total / columns


class Categorical(_ByColumn):
    """α exp(−Σₖ [xₖ ≠ zₖ] / βₖ), for columns of codes: each category is as far from every other.

    >>> from drbm_gp.gp.kernels import Categorical
    >>> print(Categorical()(jnp.array([[0.0]]), jnp.array([[0.0], [1.0], [9.0]])).round(2))
    [[1.   0.37 0.37]]
    """

    def term(self, a: Array, b: Array, beta: Scalar) -> Gram:
        return (a != b) / beta


class Table(Kernel):
    """For standardised numbers and the codes of categories: a sum of five kernels on one relevance for each column.

    With dₖ = |xₖ − zₖ|, which between categories is 0 or √2, and shares sₖ that sum to 1, they are
    linear, Σ sₖ xₖzₖ; additive and smooth, Σ sₖ Matérn 3/2(dₖ/2); additive and rough, Σ sₖ exp(−dₖ/2);
    smooth, Matérn 5/2 of Σ sₖ dₖ² / β₁; and rough, exp(−Σ sₖ dₖ / √β₂).

    Attributes:
      log_variances: of the five. None is a fifth each.
      log_shares: the shares are its softmax, so that many columns cannot flatten the kernel. None is equal ones.
      log_widths: log β₁ and log β₂. None is 0.
      categorical: the columns that hold codes.
    """

    log_variances: Float[Array, " 5"] | None = None
    log_shares: Float[Array, " dims"] | None = None
    log_widths: Float[Array, " 2"] | None = None
    categorical: tuple[int, ...] = static(default=())

    by_element: ClassVar[bool] = True
    square_arrays: ClassVar[int] = 11

    def __call__(self, x: Points, z: OtherPoints | None = None) -> Gram:
        check_shapes("n dims, m dims, dims", x=x, z=z, log_shares=self.log_shares)
        columns = self._shares(x.shape[1]), self._is_category(x.shape[1])
        x, z = (jnp.asarray(a, jnp.result_type(a, columns[0])) for a in (x, x if z is None else z))
        return self._combined(sum_over_columns(lambda a, b, s, c: [s * t for t in _terms(a, b, c)], x, z, *columns))

    def diagonal(self, x: Points) -> Vector:
        terms = _terms(x, x, self._is_category(x.shape[1]))
        return self._combined([matmul(term, self._shares(x.shape[1])) for term in terms])

    def prepare(self, x: Points) -> Any:
        """Each column's terms for each pair of rows. They are read at every step, so they are kept small: float32."""
        i, j = np.triu_indices(len(x))
        pair = np.zeros((len(x), len(x)), np.int32)
        pair[i, j] = pair[j, i] = np.arange(len(i))
        terms = _terms(x[i], x[j], self._is_category(x.shape[1]))
        return jnp.stack(terms).astype(jnp.float32), pair

    def among(self, prepared: Any) -> Gram:
        terms, pair = prepared
        shares = self._shares(terms.shape[2])
        return self._combined(matmul(terms, shares.astype(jnp.float32))).astype(shares.dtype)[pair]

    def _combined(self, sums: Any) -> Array:
        linear, smooth, rough, squared, absolute = sums
        variances = jnp.full(5, 0.2) if self.log_variances is None else jnp.exp(self.log_variances)
        widths = jnp.ones(2) if self.log_widths is None else jnp.exp(self.log_widths)
        variances, widths = variances.astype(linear.dtype), widths.astype(linear.dtype)
        parts = (
            linear,
            smooth,
            rough,
            Matern52().correlation(squared / widths[0]),
            jnp.exp(-absolute * widths[1] ** -0.5),
        )
        return functools.reduce(operator.add, (variances[i] * part for i, part in enumerate(parts)))

    def _shares(self, columns: int) -> Float[Array, " dims"]:
        return jnp.full(columns, 1 / columns) if self.log_shares is None else jax.nn.softmax(self.log_shares)

    def _is_category(self, columns: int) -> Any:
        return np.isin(np.arange(columns), self.categorical)


def _terms(a: Array, b: Array, is_category: Any) -> list[Array]:
    """What one column adds to each sum of a `Table`. √2 is the typical distance between two standardised numbers."""
    d = jnp.where(is_category, math.sqrt(2) * (a != b), jnp.abs(a - b)).astype(a.dtype)
    r = math.sqrt(3) * d / 2
    return [jnp.where(is_category, a == b, a * b), (1 + r) * jnp.exp(-r), jnp.exp(-d / 2), d**2, d]


class Graph(Kernel):
    """α Σⱼ wⱼ φⱼ(x) φⱼ(z) / mean(w) with wⱼ = (1 + λⱼ / κ max λ)⁻², on the eigenvectors φ of a graph's Laplacian.

    Its functions vary slowly along the data, and freely across gaps. A row far from the graph is independent of all
    others, with variance α. `drbm_gp.graph.eigenmap` learns φ and λ from
    rows, and a fit leaves them as they are. An estimator learns an `eigenmap` of None from its own rows.
    """

    eigenmap: Eigenmap | Tabulated | None = None
    log_alpha: float | Scalar = 0.0
    log_kappa: float | Scalar = math.log(0.3)

    def __call__(self, x: Points, z: OtherPoints | None = None) -> Gram:
        a, own = self._features(x)
        return matmul(a, a.T) + jnp.diag(own) if z is None else matmul(a, self._features(z)[0].T)

    def diagonal(self, x: Points) -> Vector:
        a, own = self._features(x)
        return jnp.sum(a**2, axis=1) + own

    def _features(self, x: Points) -> tuple[Points, Vector]:
        if self.eigenmap is None:
            raise ValueError("this graph kernel has no graph yet: write Graph(drbm_gp.graph.eigenmap(rows))")
        eigenvalues = jax.lax.stop_gradient(self.eigenmap.eigenvalues)
        w = (1 + eigenvalues / (jnp.exp(self.log_kappa) * jnp.maximum(eigenvalues.max(), 1e-12))) ** -2
        phi, alpha = self.eigenmap(x), jnp.exp(self.log_alpha)
        # On the graph, the constant eigenvector alone gives a row a squared length of 1 / len(w).
        off_the_graph = jnp.maximum(1 - 4 * len(w) * jnp.sum(phi**2, axis=1), 0)
        return phi * jnp.sqrt(alpha * w / w.mean()), alpha * off_the_graph


class Columns(Kernel):
    """k(x[start:stop], z[start:stop]). The other columns become zeros, so that ARD's scales keep their places.

    >>> from drbm_gp.gp.kernels import Columns, Gaussian
    >>> first_only = Columns(Gaussian(), stop=1)
    >>> print(f"{first_only(jnp.array([[0.0, 0.0], [0.0, 9.0]]))[0, 1]:.3f}")
    1.000
    """

    kernel: Kernel
    start: int | None = static(default=None)
    stop: int | None = static(default=None)

    def __call__(self, x: Points, z: OtherPoints | None = None) -> Gram:
        return self.kernel(*jax.tree.map(self._masked, (x, z)))

    def diagonal(self, x: Points) -> Vector:
        return self.kernel.diagonal(self._masked(x))

    def _masked(self, x: Points) -> Points:
        return jnp.where(jnp.zeros(x.shape[1], bool).at[self.start : self.stop].set(True), x, 0)


class Amplified(Kernel):
    """α k(x, z), for any kernel k."""

    kernel: Kernel
    log_alpha: float | Scalar = 0.0

    def __call__(self, x: Points, z: OtherPoints | None = None) -> Gram:
        return jnp.exp(self.log_alpha) * self.kernel(x, z)

    def diagonal(self, x: Points) -> Vector:
        return jnp.exp(self.log_alpha) * self.kernel.diagonal(x)

    def prepare(self, x: Points) -> Any:
        return self.kernel.prepare(x)

    def among(self, prepared: Any) -> Gram:
        return jnp.exp(self.log_alpha) * self.kernel.among(prepared)


class Sum(Kernel):
    """k₁ + k₂."""

    first: Kernel
    second: Kernel

    def __call__(self, x: Points, z: OtherPoints | None = None) -> Gram:
        return self.first(x, z) + self.second(x, z)


class Product(Kernel):
    """k₁ · k₂."""

    first: Kernel
    second: Kernel

    def __call__(self, x: Points, z: OtherPoints | None = None) -> Gram:
        return self.first(x, z) * self.second(x, z)


_NAMED = (
    Gaussian,
    Matern12,
    Matern32,
    Matern52,
    Linear,
    Periodic,
    Tanimoto,
    Laplace,
    Additive,
    Categorical,
    Table,
    Graph,
)
_BY_NAME = {kernel.__name__.lower(): kernel for kernel in _NAMED}


def named(text: str) -> Kernel:
    """The kernel of this name, or a sum of products of names.

    >>> from drbm_gp.gp.kernels import Gaussian, Linear, Periodic, named
    >>> named("linear + periodic*gaussian") == Linear() + Periodic() * Gaussian()
    True
    """
    try:
        terms = [[_BY_NAME[name.strip().lower()]() for name in term.split("*")] for term in text.split("+")]
    except KeyError as error:
        raise ValueError(f"no kernel {error}: the names are {', '.join(_BY_NAME)}, joined by + or *") from None
    return functools.reduce(operator.add, (functools.reduce(operator.mul, term) for term in terms))


def _root(d: Gram) -> Gram:
    """√d, with a slope of 0 at 0, where the chain rule would give ∞ · 0."""
    return jnp.where(d > 0, jnp.sqrt(jnp.where(d > 0, d, 1)), 0)
