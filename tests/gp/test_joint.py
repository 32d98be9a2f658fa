"""The joint posterior, the noise models and the choice of a batch, against dense formulas."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.integrate
import scipy.stats
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from drbm_gp import gp
from drbm_gp.gp.acquisition import Covariance, to_learn
from drbm_gp.gp.multitarget import Correlated
from drbm_gp.gp.noise import KnownNoise, StudentT

pytestmark = pytest.mark.usefixtures("x64")
RNG, KERNEL = np.random.default_rng(0), gp.kernels.Gaussian(0.0, 0.0)
X, Z, Y, V = RNG.normal(size=(9, 2)), RNG.normal(size=(12, 2)), RNG.normal(size=9), RNG.uniform(size=9)
K, CROSS, PRIOR = (kernels.RBF(1.0)(a, b) for a, b in ((X, X), (X, Z), (Z, Z)))


def peer(x, y, noise=0.1):
    return GaussianProcessRegressor(kernels.RBF(1.0), alpha=noise, optimizer=None).fit(x, y)


def test_known_noise_and_the_joint_posterior_are_those_of_a_peer():
    posterior, inference = jax.jit(KnownNoise(np.log(0.1)).condition)(K, np.c_[Y, V])
    theirs = peer(X, Y, 0.1 + V)
    for found, expected in zip(
        gp.predict_joint(posterior, CROSS, PRIOR), theirs.predict(Z, return_cov=True), strict=True
    ):
        np.testing.assert_allclose(found, expected, atol=1e-9)
    assert inference.log_evidence == pytest.approx(theirs.log_marginal_likelihood_value_)


def test_draws_have_a_covariance_that_is_singular():
    C = np.array([[2.0, 2, 1], [2, 2, 1], [1, 1, 3]])
    draws = gp.sample(jax.random.key(0), np.arange(3.0), C, 40_000)
    np.testing.assert_allclose(np.c_[draws.mean(axis=1), np.cov(draws)], np.c_[np.arange(3), C], atol=0.06)


def test_leaving_a_label_out_and_adding_some():
    K_y = K + 0.1 * np.eye(9)
    mean, variance = gp.leave_one_out(gp.condition(K_y, Y), Y)
    expected, std = peer(X[1:], Y[1:]).predict(X[:1], return_std=True)
    np.testing.assert_allclose([mean[0], variance[0]], [expected[0], std[0] ** 2 + 0.1])

    def grown(y):
        return gp.extend(gp.condition(K_y[:6, :6], y[:6]), K_y[:6, 6:], K_y[6:, 6:], y[6:])

    np.testing.assert_allclose(grown(Y).root, np.linalg.inv(np.linalg.cholesky(K_y)), atol=1e-9)
    np.testing.assert_allclose(jax.jit(jax.jacrev(grown))(Y).weights, np.linalg.inv(K_y), atol=1e-9)


def test_several_targets_are_the_dense_normal_of_those_measured():
    several = Correlated(np.log(0.2), *RNG.normal(size=(2, 2, 2)) / 2)
    y = np.c_[Y, V]
    y[0, 0] = y[4, 1] = np.nan
    B, Sigma, known = np.asarray(several.B), np.asarray(several.Sigma), ~np.isnan(y.ravel())
    K_y, cross = np.kron(K, B) + np.kron(np.eye(9), Sigma), np.kron(CROSS, B)[known]
    gain = np.linalg.solve(K_y[np.ix_(known, known)], cross).T
    posterior, inference = jax.jit(several.condition)(K, y)
    mean, variance = gp.predict(posterior, CROSS, 1.0)
    np.testing.assert_allclose(mean.T.ravel(), gain @ y.ravel()[known])
    np.testing.assert_allclose(several.covariance(posterior, CROSS, PRIOR), np.kron(PRIOR, B) - gain @ cross, atol=1e-9)
    np.testing.assert_allclose((variance.T * several.variances).ravel(), np.diag(np.kron(PRIOR, B) - gain @ cross))
    density = scipy.stats.multivariate_normal(cov=K_y[np.ix_(known, known)]).logpdf(y.ravel()[known])
    value, gradient = jax.jit(jax.value_and_grad(lambda s: s.log_evidence(K, y, None)[0]))(several)
    assert value == pytest.approx(density) == inference.log_evidence and np.isfinite(gradient.signal).all()
    others = known & (np.arange(18) // 2 != 1)
    left_out = K_y[2:4, others] @ np.linalg.solve(K_y[np.ix_(others, others)], y.ravel()[others])
    np.testing.assert_allclose(inference.left_out.mean[1], left_out)


@pytest.mark.parametrize("y", [0.3, 2.0, 40.0])
def test_students_evidence_is_near_the_integral(y):
    def joint(f):
        return scipy.stats.t.pdf(y, 4, f, 1.0) * scipy.stats.norm.pdf(f, 0, 0.5)

    exact, student = np.log(scipy.integrate.quad(joint, -9, 9, epsabs=0)[0]), StudentT(0.0)
    found = jax.jit(student.log_evidence)(np.full((1, 1), 0.25), np.array([y]), None)[0]
    assert found == pytest.approx(exact, abs=0.05)
    assert student.log_predictive(gp.Moments(jnp.zeros(1), jnp.full(1, 0.25)), np.array([y])) == pytest.approx(
        exact, abs=1e-4
    )


def test_students_gradient_is_that_of_finite_differences():
    def bound(logs):
        return StudentT(logs[0]).log_evidence(jnp.exp(logs[1]) * K, np.r_[Y[:8], 30.0], None)[0]

    at, value = np.array([-1.0, 0.0]), jax.jit(bound)
    slopes = [(value(at + step) - value(at - step)) / 0.02 for step in 0.01 * np.eye(2)]
    np.testing.assert_allclose(jax.jit(jax.grad(bound))(at), slopes, rtol=0.01)


def test_each_choice_is_the_best_given_those_before_it():
    posterior, allowed = gp.condition(K + 0.1 * np.eye(9), Y), np.arange(12) != 5
    C = Covariance(((1.0, KERNEL, jnp.asarray(Z), posterior.root @ CROSS),))

    def variance(rows):
        return np.sum(peer(np.r_[X, Z[rows]], np.zeros(9 + len(rows))).predict(Z, return_std=True)[1] ** 2)

    rows = [0]
    for _ in range(4):
        rows.append(min(set(range(12)) - {5, *rows}, key=lambda i: variance([*rows, i])))
    assert to_learn(C, 0.1, allowed, 4, jnp.arange(12), jnp.ones(12), pending=1).tolist() == rows[1:]
