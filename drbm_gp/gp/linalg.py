"""Linear algebra for Gaussian processes: precise products, a Cholesky factor that reports, fast inverses."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Bool, Float, PyTree

from drbm_gp._pytrees import namespace
from drbm_gp._warnings import warn
from drbm_gp.rbm.checks import check_shapes

Square: TypeAlias = Float[Array, "n n"]
Vector: TypeAlias = Float[Array, " n"]
Scalar: TypeAlias = Float[Array, ""]

# Matrices up to this size go to the backend whole; larger ones are halved, so that matrix products, which
# run several times faster than triangular solves, do most of the work and skip the blocks of zeros.
_BLOCK = 256
# Products with a triangular factor or a symmetric result are taken in panels of at least this many rows.
_PANEL, _MOST_PANELS = 240, 6


def warn_if_narrowed(*arrays: PyTree) -> None:
    """Warns if a fitted model's float64 arrays are about to be rounded to float32, as they are without x64."""
    if not jax.enable_x64.value and any(getattr(a, "dtype", None) == jnp.float64 for a in jax.tree.leaves(arrays)):
        warn(
            "this model was fitted in float64, but JAX is rounding it to float32, so the result may be far off: "
            "enable x64, as in `with jax.enable_x64(True):`"
        )


def matmul(a: Array, b: Array) -> Array:
    """a @ b at full precision. The default is TF32 on recent GPUs and bfloat16 on TPUs."""
    return jnp.matmul(a, b, precision=jax.lax.Precision.HIGHEST)


def product(a: Any, b: Any) -> Any:
    """`matmul`, which leaves NumPy's arrays on the host."""
    return a @ b if namespace(a, b) is np else matmul(a, b)


def add_diagonal(K: Square, diagonal: float | Array) -> Square:
    """K + diag(diagonal)."""
    return K + jnp.where(jnp.eye(len(K), dtype=bool), diagonal, 0)


def _one_matrix_at_a_time(function: Callable[..., Any], on_cpu: Callable[..., Any] | None = None) -> Callable[..., Any]:
    """`function(matrix, ...)`, which in a program for a CPU loops where `vmap` gives it many matrices.

    jaxlib hands a batch of matrices to XLA's threads, and waits for them on one of those same threads. Two such calls
    at once on two cores wait for ever. `on_cpu` is the looping form of a `function` that already takes a batch.
    """

    @jax.custom_batching.custom_vmap
    def guarded(*arguments: Array) -> Any:
        if on_cpu is None:
            return function(*arguments)
        return jax.lax.platform_dependent(*arguments, cpu=on_cpu, default=function)

    @guarded.def_vmap
    def batch(size: int, batched: list[bool], *arguments: Array) -> tuple[Any, Any]:
        axes = [0 if has_axis else None for has_axis in batched]

        def looped(*arguments: Array) -> Any:
            def one(i: Array) -> Any:
                own = (a[i] if has_axis else a for a, has_axis in zip(arguments, batched, strict=True))
                return (on_cpu or function)(*own)

            return jax.lax.map(one, jnp.arange(size))

        many_on_cpu = looped if batched[0] else on_cpu and jax.vmap(on_cpu, axes)
        results = _one_matrix_at_a_time(jax.vmap(function, axes), many_on_cpu)(*arguments)
        return results, jax.tree.map(lambda _: True, results)

    return guarded


@jax.jit
def solve_lower(L: Square, b: Float[Array, "n *columns"]) -> Float[Array, "n *columns"]:
    """L⁻¹ b for a lower triangular L."""
    forward = _one_matrix_at_a_time(lambda L, b: solve_triangular(L, b, lower=True))
    backward = _one_matrix_at_a_time(lambda L, b: solve_triangular(L, b, lower=True, trans="T"))
    return jax.lax.custom_linear_solve(
        lambda x: matmul(jnp.tril(L), x),
        b.astype(jnp.result_type(L, b)),
        solve=lambda _, rhs: forward(L, rhs),
        transpose_solve=lambda _, rhs: backward(L, rhs),
    )


@jax.custom_jvp
@jax.jit
@_one_matrix_at_a_time
def factor(K: Square) -> Square:
    """The lower Cholesky factor of a symmetric K, or NaN. LAPACK is column-major, so Kᵀ reaches it without a copy."""
    return jax.lax.linalg.cholesky(K.T, symmetrize_input=False)


def _factor_tangent(dK: Square, L: Square, *_: Square) -> Square:
    """dL = L Φ(L⁻¹ dK L⁻ᵀ), where Φ keeps the lower triangle and halves the diagonal."""
    inner = solve_lower(L, solve_lower(L, (dK + dK.T) / 2).T)
    return matmul(L, jnp.tril(inner) - jnp.diag(jnp.diagonal(inner)) / 2)


factor.defjvps(_factor_tangent)


def inverse(K: Square) -> Square:
    """K⁻¹ of a positive definite K."""
    M = invert_lower(factor(K))
    return matmul(M.T, M)


@jax.custom_jvp
@jax.jit
@_one_matrix_at_a_time
def eigh(K: Square) -> tuple[Vector, Square]:
    """The rising eigenvalues λ and the eigenvectors Q of a symmetric K."""
    values, vectors = jnp.linalg.eigh(K)
    return values, vectors


@eigh.defjvp
def _eigh_jvp(primals: tuple[Square], tangents: tuple[Square]) -> tuple[tuple[Vector, Square], tuple[Vector, Square]]:
    """With S = Qᵀ dK Q, dλ = diag S and dQ = Q (F ∘ S), where Fᵢⱼ = 1 / (λⱼ − λᵢ) off the diagonal."""
    values, Q = eigh(*primals)
    (dK,) = tangents
    S = matmul(Q.T, matmul((dK + dK.T) / 2, Q))
    identity = jnp.eye(len(Q), dtype=Q.dtype)
    F = 1 / (values - values[:, None] + identity) - identity
    return (values, Q), (jnp.diagonal(S), matmul(Q, F * S))


class Cholesky(NamedTuple):
    """L Lᵀ = K + jitter·I. Where no jitter was enough, `failed` is set and L is NaN."""

    L: Square
    jitter: Scalar
    failed: Bool[Array, ""]


def cholesky(K: Square) -> Cholesky:
    """Factors K, with jitter only if K is singular to working precision.

    With ε the dtype's resolution and d the mean diagonal, the jitter goes 0, 100εd, 1000εd, … and gives up
    past ε^⅓·d. Derivatives treat it as a constant.

    >>> from drbm_gp import gp
    >>> factor = gp.cholesky(jnp.ones((2, 2)))  # It is singular.
    >>> print(factor.jitter > 0, factor.failed)
    True False
    """
    check_shapes("n n", K=K)
    L, jitter = _jittered(jnp.asarray(K, jnp.result_type(K, 1.0)))
    return Cholesky(L, jitter, ~jnp.all(jnp.isfinite(jnp.diagonal(L))))


@jax.custom_jvp
def _jittered(K: Square) -> tuple[Square, Scalar]:
    eps, scale = float(jnp.finfo(K.dtype).eps), jnp.mean(jnp.diagonal(K))

    def unusable(state: tuple[Square, Scalar]) -> Bool[Array, ""]:
        L, jitter = state
        # A pivot that is all rounding error is as bad as a negative one.
        sound = jnp.all(jnp.diagonal(L) ** 2 > 10 * eps * jnp.diagonal(K))
        return ~sound & (10 * jitter < eps ** (1 / 3) * scale)

    def retry(state: tuple[Square, Scalar]) -> tuple[Square, Scalar]:
        jitter = jnp.maximum(10 * state[1], jnp.maximum(100 * eps * scale, jnp.finfo(K.dtype).tiny))
        return factor(add_diagonal(K, jitter)), jitter

    first = factor(K), jnp.zeros_like(scale)
    return jax.lax.while_loop(unusable, retry, first)


@_jittered.defjvp
def _jittered_jvp(
    primals: tuple[Square], tangents: tuple[Square]
) -> tuple[tuple[Square, Scalar], tuple[Square, Scalar]]:
    L, jitter = _jittered(*primals)
    return (L, jitter), (_factor_tangent(tangents[0], L), jnp.zeros_like(jitter))


def invert_lower(L: Square) -> Square:
    """L⁻¹ of a lower triangular L, by [[A, 0], [C, D]]⁻¹ = [[A⁻¹, 0], [−D⁻¹CA⁻¹, D⁻¹]]."""
    n, m = len(L), len(L) // 2
    if n <= _BLOCK:
        return solve_lower(L, jnp.eye(n, dtype=L.dtype))
    A, D = invert_lower(L[:m, :m]), invert_lower(L[m:, m:])
    CA = jnp.hstack([matmul(L[m:, i:m], A[i:, i:j]) for i, j in _panels(m)])
    return jnp.block([[A, jnp.zeros((m, n - m), L.dtype)], [-lower_product(D, CA), D]])


def lower_product(L: Square, b: Float[Array, "n m"]) -> Float[Array, "n m"]:
    """L b for a lower triangular L."""
    return jnp.vstack([matmul(L[i:j, :j], b[:j]) for i, j in _panels(len(L))])


def lower_gram(M: Square) -> Square:
    """MᵀM of a lower triangular M. With M = L⁻¹ it is (L Lᵀ)⁻¹."""
    U = jax.lax.optimization_barrier(M.T)  # On a CPU, a product that transposes its first factor is slower.
    return _mirrored([matmul(U[i:j, i:], U[:j, i:].T) for i, j in _panels(len(M))])


def symmetric_product(a: Float[Array, "n dims"], b: Float[Array, "n dims"]) -> Square:
    """a bᵀ, which must be symmetric."""
    if a.shape[1] <= _BLOCK:
        return matmul(a, b.T)
    return _mirrored([matmul(a[i:j], b[:j].T) for i, j in _panels(len(a))])


def _panels(n: int) -> list[tuple[int, int]]:
    """Ranges that cut n rows evenly. With k of them, a product over a triangle costs (k + 1) / 2k of the square's."""
    k = min(max(n // _PANEL, 1), _MOST_PANELS)
    return [(n * i // k, n * (i + 1) // k) for i in range(k)]


def _mirrored(panels: list[Array]) -> Square:
    """The symmetric matrix whose rows, as far as the diagonal, are in these panels."""
    columns = [slice(panel.shape[1] - len(panel), panel.shape[1]) for panel in panels]
    return jnp.block([[p, *(below[:, columns[i]].T for below in panels[i + 1 :])] for i, p in enumerate(panels)])
