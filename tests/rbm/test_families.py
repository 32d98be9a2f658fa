"""Each family of hidden units, against sums and quadratures over its states."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats
from scipy.special import logsumexp, softmax

from drbm_gp import classrbm, rbm
from drbm_gp.rbm.likelihood import growth, mean_field_bound
from tests import tiny

pytestmark = pytest.mark.usefixtures("x64")


class Spin(rbm.Family):
    """A user's own: ±1."""

    def potential(self, s):
        return 0 * s

    def cumulant(self, a):
        return jnp.logaddexp(a, -a)

    def draw(self, key, a):
        return 2 * jax.random.bernoulli(key, jax.nn.sigmoid(2 * a)).astype(a.dtype) - 1


def gauss_legendre(low, high):
    nodes, weights = np.polynomial.legendre.leggauss(60)
    return low + (nodes + 1) * (high - low) / 2, np.log(weights * (high - low) / 2)


# Each with the states of a unit, and the log of the volume that each stands for.
FAMILIES = {
    "relu": (rbm.Rectified(), *gauss_legendre(0, 14)),
    "gaussian": (rbm.Gaussian(0.8), *gauss_legendre(-10, 10)),
    "spin": (Spin(), np.array([-1.0, 1.0]), np.zeros(2)),
}
KEY, RNG, X = jax.random.key(0), np.random.default_rng(0), tiny.states(3).astype(float)
P = rbm.Params(RNG.normal(0, 0.7, (2, 3)), RNG.normal(0, 0.5, 3), RNG.normal(0, 0.5, 2))
JOINT = classrbm.Params(P.W, RNG.normal(0, 0.7, (2, 3)), P.b, P.c, RNG.normal(0, 0.5, 3))
BITS = rbm.Bernoulli()


def listed(name):
    """The family, every state of two units, and their log volumes."""
    family, s, log_volume = FAMILIES[name]
    i, j = np.indices((len(s), len(s))).reshape(2, -1)
    return family, np.column_stack([s[i], s[j]]), log_volume[i] + log_volume[j]


@pytest.mark.parametrize("name", FAMILIES)
def test_free_energy_means_and_the_partition_function_follow_from_the_energy(name):
    hidden, h, log_volume = listed(name)
    log_joint = log_volume - np.asarray(rbm.energy(P, X[:, None], h[None], BITS, hidden))
    log_Z = logsumexp(log_joint)
    np.testing.assert_allclose(rbm.free_energy(P, X, BITS, hidden), -logsumexp(log_joint, axis=1), atol=1e-8)
    np.testing.assert_allclose(rbm.hidden_mean(P, X, BITS, hidden), softmax(log_joint, axis=1) @ h, atol=1e-8)
    np.testing.assert_allclose(rbm.log_partition(P, BITS, hidden=hidden), log_Z, atol=1e-8)
    turned = rbm.Params(P.W.T, P.c, P.b)  # The family as the visible side of the same model.
    if name != "gaussian":  # Whose visible bias is its mean.
        np.testing.assert_allclose(rbm.log_partition(turned, hidden), log_Z, atol=1e-8)
    bounds = mean_field_bound(P, RNG.normal(0, 1, (300, 2)), BITS, hidden=hidden)
    assert log_Z - 1 < bounds.max() < log_Z


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILIES)
def test_every_sampler_gives_the_exact_gradient_and_annealing_the_exact_partition_function(name):
    hidden, x, base = FAMILIES[name][0], np.tile([1.0, 0.0, 1.0], (20_000, 1)), np.zeros(3)
    exact = jax.grad(lambda p: -rbm.free_energy(p, x[0], BITS, hidden) - rbm.log_partition(p, BITS, hidden=hidden))(P)
    chains = np.ones((3, len(x), 2))
    for found in (
        rbm.cd_gradient(KEY, P, x, BITS, hidden, k=20),
        rbm.persistent_gradient(KEY, P, x, chains[0], BITS, hidden, k=20)[0],
        rbm.tempered_gradient(KEY, P, x, chains, base, BITS, hidden, k=20)[0],
    ):
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=0.025), found, exact)
    draws = rbm.gibbs_chain(KEY, P, x[:400], BITS, hidden, k=20)
    forward = rbm.ais(KEY, P, base, hidden=hidden, chains=400, steps=100)
    for estimate in forward, rbm.reverse_ais(KEY, P, base, draws, BITS, hidden, steps=100):
        assert abs(estimate.log_Z - rbm.log_partition(P, BITS, hidden=hidden)) < 4 * estimate.standard_error < 0.15


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.slow
def test_a_classification_rbms_posterior_and_its_gradient_are_exact(name):
    hidden, h, log_volume = listed(name)
    log_joint = np.stack([log_volume - classrbm.energy(JOINT, X[5], y, h, BITS, hidden) for y in range(3)])
    p = softmax(log_joint)
    np.testing.assert_allclose(classrbm.log_posterior(JOINT, X[5], BITS, hidden), np.log(p.sum(axis=1)), atol=1e-8)
    np.testing.assert_allclose(classrbm.hidden_posterior(JOINT, X[5], BITS, hidden), p.sum(axis=0) @ h, atol=1e-8)
    expected = jax.grad(lambda params: classrbm.log_posterior(params, X[5], BITS, hidden)[1])(JOINT)
    found = classrbm.exact_gradient(JOINT, X[5], 1, BITS, hidden)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-10), found, expected)


@pytest.mark.slow
def test_a_classification_rbms_chains_give_its_joint_gradient():
    hidden, x, y = rbm.Rectified(), np.tile(X[5], (20_000, 1)), np.ones(20_000, int)

    def log_p(params):
        free = jnp.stack([classrbm.free_energy(params, X, np.full(8, c), BITS, hidden) for c in range(3)])
        return -free[1, 5] - jax.nn.logsumexp(-free)

    persistent, _ = classrbm.persistent_gradient(KEY, JOINT, x, y, np.ones((len(x), 2)), BITS, hidden, k=30)
    for found in classrbm.cd_gradient(KEY, JOINT, x, y, BITS, hidden, k=30), persistent:
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=0.03), found, jax.grad(log_p)(JOINT))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rectified_units_are_right_far_into_both_tails(dtype):
    units, a = rbm.Rectified(), np.array([-300, -20, -6.01, -5.99, -1, 2, 30], dtype)
    draws = np.asarray(units.draw(KEY, jnp.tile(a, (20_000, 1))))
    assert draws.dtype == dtype
    for i, (value, mean, cumulant) in enumerate(zip(a.tolist(), units.activation(a), units.cumulant(a), strict=True)):
        exact = stats.truncnorm(-value, np.inf, loc=value)
        peak = max(value, 0) ** 2 / 2
        mass = integrate.quad(lambda s: np.exp(value * s - s**2 / 2 - peak), 0, 40 * exact.std() + max(value, 0))  # noqa: B023
        assert mean == pytest.approx(exact.mean(), rel=1e-3)
        assert cumulant == pytest.approx(np.log(mass[0]) + peak, rel=1e-4)
        assert stats.kstest(draws[:, i], exact.cdf).pvalue > 1e-3
    np.testing.assert_allclose(units.input_for(units.activation(a)), a, rtol=2e-3)
    np.testing.assert_allclose(jax.vmap(jax.grad(units.cumulant))(a), units.activation(a), rtol=1e-2)


def test_growth_tells_whether_an_rbm_is_a_distribution():
    normal, relu = rbm.Gaussian(), rbm.Rectified()
    assert growth(KEY, P, normal, normal) == pytest.approx(np.linalg.norm(P.W, 2) ** 2, rel=1e-3)
    assert growth(KEY, P, normal, BITS) < 1e-3
    opposed = rbm.Params(np.array([[-3.0]]), np.zeros(1), np.zeros(1))  # Positive states can only raise the energy.
    assert growth(KEY, opposed, relu, relu) < 1e-3 < 1 < growth(KEY, opposed._replace(W=-opposed.W), relu, relu)
