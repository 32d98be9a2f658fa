import re

import jax
import numpy as np
import pytest
import scipy.linalg
from jax.test_util import check_grads

from drbm_gp import gp
from drbm_gp.data.gaps import Factors
from drbm_gp.gp.linalg import eigh, factor, inverse, solve_lower
from drbm_gp.gp.marginalising import at_each_noise
from drbm_gp.gp.multitarget import Correlated

pytestmark = pytest.mark.usefixtures("x64")

RNG = np.random.default_rng(0)
ROOTS = RNG.normal(size=(3, 5, 8))
KS, YS = ROOTS @ ROOTS.mT, RNG.normal(size=(2, 5))


def test_a_factor_and_a_solve_have_two_derivatives_in_both_directions():
    check_grads(lambda root, y: solve_lower(factor(root @ root.T), y), (ROOTS[0], YS[0]), order=2)


@pytest.mark.parametrize("matrices_outside", [True, False])
def test_many_matrices_and_many_columns_are_solved_as_by_scipy(matrices_outside):
    def solve(K, y):
        return solve_lower(factor(K), y)

    if matrices_outside:
        found = jax.vmap(jax.vmap(solve, (None, 0)), (0, None))(KS, YS)
    else:
        found = jax.vmap(jax.vmap(solve, (0, None)), (None, 0), 1)(KS, YS)
    expected = [scipy.linalg.solve_triangular(np.linalg.cholesky(K), YS.T, lower=True).T for K in KS]
    np.testing.assert_allclose(found, expected, rtol=1e-10)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="an accelerator takes the batch whole")
def test_lapack_never_gets_a_batch_of_matrices_since_two_at_once_can_hang():
    def evidence(K):
        return jax.vmap(gp.log_marginal, (None, 0))(K, YS).sum()

    program = jax.jit(jax.vmap(jax.value_and_grad(evidence))).lower(KS).as_text()
    matrices = re.findall(r"custom_call @lapack.*: \(tensor<(\w+)>", program)
    assert set(matrices) == {"5x5xf64"}


def test_inverses_and_eigenvectors_of_many_matrices_are_those_of_numpy():
    values, vectors = jax.vmap(eigh)(KS)
    np.testing.assert_allclose(values, np.linalg.eigvalsh(KS), rtol=1e-10)
    np.testing.assert_allclose(KS @ vectors, vectors * values[:, None], atol=1e-10)
    np.testing.assert_allclose(jax.vmap(inverse)(KS), np.linalg.inv(KS), atol=1e-10)


def test_eigenvectors_have_derivatives_in_both_directions():
    check_grads(jax.jit(lambda root: jax.tree.map(abs, eigh(root @ root.T))), (ROOTS[0],), order=1)


def filled(x):
    ones = np.ones(5)
    return Factors(0 * ones, ones, YS.T, ones, -ones, ones).fill(x, np.ones((1, 7)))


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="an accelerator takes the batch whole")
@pytest.mark.parametrize(
    "function",
    [
        filled,
        lambda K: Correlated(np.zeros(2), *np.zeros((2, 2, 2))).condition(K, YS.T),
        lambda K: at_each_noise(K, YS.T, np.ones(len(K), bool)),
        lambda K: gp.sample(jax.random.key(0), YS[0], K, 2),
    ],
)
def test_nor_does_it_from_gaps_several_targets_grids_or_draws(function):
    program = jax.jit(jax.vmap(function)).lower(KS).as_text()
    matrices = re.findall(r"custom_call @lapack.*: \(tensor<(\w+)>", program)
    assert matrices and all(matrix.count("x") == 2 for matrix in matrices)


@pytest.mark.parametrize("default", ["cpu", "tpu"])
@pytest.mark.parametrize("matrices_outside", [True, False])
def test_the_guard_goes_by_where_the_program_runs_and_not_by_the_default_backend(
    default, matrices_outside, monkeypatch
):
    def solve(K, y):
        return solve_lower(factor(K), y)

    jax.clear_caches()
    monkeypatch.setattr(jax, "default_backend", lambda: default)
    inner, outer = ((None, 0), (0, None)) if matrices_outside else ((0, None), (None, 0))
    traced = jax.jit(jax.vmap(jax.vmap(solve, inner), outer)).trace(KS.astype(np.float32), YS.astype(np.float32))
    on_cpu, on_tpu = (traced.lower(lowering_platforms=(platform,)).as_text() for platform in ("cpu", "tpu"))
    assert set(re.findall(r"custom_call @lapack.*: \(tensor<(\w+)>", on_cpu)) == {"5x5xf32"}
    assert re.search("cholesky.*3x5x5xf32", on_tpu) and "stablehlo.while" not in on_tpu
