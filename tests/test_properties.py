"""Invariants of the mathematics on seeded random inputs, from tiny scales to huge ones."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from drbm_gp import classrbm, gp, rbm
from tests import tiny

pytestmark = pytest.mark.usefixtures("x64")
ep, kernel, log_marginal = jax.jit(gp.ep), jax.jit(gp.kernel), jax.jit(gp.log_marginal)


def drawn(test):
    cases = given(seed=st.integers(0, 2**30), scale=st.floats(-2, 2).map(lambda power: 10.0**power))
    return settings(max_examples=30, derandomize=True, deadline=None, database=None)(cases(test))


@drawn
def test_the_kernel_is_a_covariance_that_ignores_shifts(seed, scale):
    x = scale * np.random.default_rng(seed).normal(size=(8, 3))
    K = np.asarray(kernel(x))
    np.testing.assert_allclose(kernel(x + 1e4), K, atol=1e-9)
    assert np.allclose(K, K.T) and np.all(np.diag(K) == 1) and np.linalg.eigvalsh(K).min() > -1e-12


@drawn
def test_the_evidence_ignores_order_and_follows_the_scale(seed, scale):
    rng = np.random.default_rng(seed)
    K, y, order = np.asarray(kernel(rng.normal(size=(8, 3)))) + 0.1 * np.eye(8), rng.normal(size=8), rng.permutation(8)
    scaled = log_marginal(scale**2 * K[order][:, order], scale * y[order])
    np.testing.assert_allclose(scaled + 8 * np.log(scale), log_marginal(K, y))


@drawn
def test_ep_is_symmetric_in_the_labels_and_shrinks_the_prior(seed, scale):
    rng = np.random.default_rng(seed)
    K, y = scale**2 * kernel(rng.normal(size=(8, 3))), rng.choice([-1.0, 1.0], 8)
    result, mirrored = ep(K, y), ep(K, -y)
    tiny.assert_trees_close(result[:3], (mirrored.log_evidence, -mirrored.mean, mirrored.variance))
    assert result.converged and result.log_evidence < 0 and np.all((result.variance > 0) & (result.variance < scale**2))


@drawn
def test_the_posterior_is_the_softmax_of_the_free_energies(seed, scale):
    p, x = tiny.random_classrbm(seed, scale=scale), tiny.states(3)
    free = np.stack([classrbm.free_energy(p, x, k) for k in range(3)], axis=1)
    np.testing.assert_allclose(classrbm.log_posterior(p, x), jax.nn.log_softmax(-free), atol=1e-9)
    gradient = jax.jit(classrbm.exact_gradient)(p, x, np.arange(8) % 3)
    np.testing.assert_allclose(gradient.U.sum(axis=1), gradient.c, atol=1e-9)
    assert abs(gradient.d.sum()) < 1e-9


@drawn
def test_probabilities_sum_to_one(seed, scale):
    p = tiny.random_rbm(seed, scale=scale)
    np.testing.assert_allclose(np.exp(-rbm.free_energy(p, tiny.states(3)) - rbm.log_partition(p)).sum(), 1)
