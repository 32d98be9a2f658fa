import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

from drbm_gp import gp
from drbm_gp.gp import inducing
from tests import tiny

pytestmark = pytest.mark.usefixtures("x64")
(X, Y), NEW = tiny.curve(20), tiny.curve(5, seed=1)[0]
SIGNS, Z = np.sign(Y), X[:7]


def prior(z, beta=2.0):
    return gp.low_rank(gp.kernel(z, beta=beta), gp.kernel(z, X, beta=beta), 1.0)


def kernel(a, b):
    return np.exp(-((a[:, None] - b) ** 2).sum(-1) / 4)


def nystrom(a, b):
    return kernel(a, Z) @ np.linalg.solve(kernel(Z, Z), kernel(Z, b))


@jax.jit
def regress(z):
    K = prior(z)
    return gp.sparse_log_marginal(K, 0.1, Y), gp.predict(gp.sparse_condition(K, 0.1, Y), gp.kernel(z, NEW, beta=2.0), 1)


def dense_regression(K, k_star):
    solved = np.linalg.solve(K + 0.1 * np.eye(20), k_star)
    return scipy.stats.multivariate_normal(cov=K + 0.1 * np.eye(20)).logpdf(Y), (
        Y @ solved,
        1 - (k_star * solved).sum(0),
    )


def test_inducing_points_at_the_data_give_the_exact_gp():
    tiny.assert_trees_close(regress(X), dense_regression(kernel(X, X), kernel(X, NEW)), atol=1e-7)


def test_fewer_points_give_the_variational_bound():
    log_density, moments = dense_regression(nystrom(X, X), nystrom(X, NEW))
    bound = log_density - np.sum(1 - np.diag(nystrom(X, X))) / 0.2
    tiny.assert_trees_close(regress(Z), (bound, moments), atol=1e-7)
    assert bound < regress(X)[0]
    tiny.assert_trees_close(regress(np.concatenate([Z, Z, Z[:6]])), regress(Z), atol=1e-4)


def test_ep_through_inducing_points_is_ep_on_that_covariance():
    @jax.jit
    @jax.value_and_grad
    def sparse(beta):
        return gp.ep(prior(Z, beta), SIGNS, tolerance=1e-10).log_evidence

    Q = nystrom(X, X)
    dense, found = (gp.ep(K, SIGNS, tolerance=1e-10) for K in (Q + np.diag(1 - np.diag(Q)), prior(Z)))
    tiny.assert_trees_close(found[:3], dense[:3], atol=1e-7)
    expected = gp.predict(dense.posterior, nystrom(X, NEW), 1)
    tiny.assert_trees_close(gp.predict(found.posterior, kernel(Z, NEW), 1), expected, atol=1e-7)
    np.testing.assert_allclose(sparse(2.0)[1], (sparse(2.001)[0] - sparse(1.999)[0]) / 0.002, rtol=1e-5)


def test_blocks_of_rows_and_panels_give_the_dense_posterior_and_its_gradient():
    rng, n, m = np.random.default_rng(0), 1027, 483
    Phi, r, tau, nu = rng.normal(size=(n, m)) / 20, rng.random(n), rng.random(n), rng.normal(size=n)

    @jax.jit
    def sparse(K):
        marginal, w, log_det = inducing.site_posterior(K, tau, nu)
        return marginal, log_det, inducing.site_gradient(K, tau, nu, marginal, w)

    K = Phi @ Phi.T + np.diag(r)
    inverse = np.linalg.inv(K + np.diag(1 / tau))
    covariance, alpha = K - K @ inverse @ K, inverse @ (nu / tau)
    by_K = (np.outer(alpha, alpha) - inverse) / 2
    marginal, log_det = gp.Moments(covariance @ nu, np.diag(covariance)), np.linalg.slogdet(np.eye(n) + K * tau)[1]
    expected = marginal, log_det, (2 * by_K @ Phi, np.diag(by_K))
    tiny.assert_trees_close(sparse(gp.LowRank(Phi, r, None)), expected, atol=1e-7)


def test_class_probabilities_condition_independent_answers_on_one_yes():
    mean, variance = np.array([0.5, -1.0, 2.0]), np.array([1.0, 0.2, 3.0])
    yes = scipy.stats.norm.cdf(mean / np.sqrt(1 + variance))
    exactly_one = np.prod(np.where(np.eye(3), yes, 1 - yes), axis=1)
    found = jnp.exp(gp.log_class_probabilities(gp.Moments(mean, variance), "probit"))
    np.testing.assert_allclose(found, exactly_one / exactly_one.sum())
