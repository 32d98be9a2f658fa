import itertools

import jax
import numpy as np
import pytest
from scipy import integrate, special, stats

from drbm_gp import gp
from tests import tiny

pytestmark = pytest.mark.usefixtures("x64")
LOG_LINK = {"logistic": special.log_expit, "probit": special.log_ndtr}
X, _ = tiny.curve(12)
Y = np.sign(X[:, 0] + 0.7 * np.random.default_rng(1).normal(size=12))


def quadrature(m, v, y, likelihood):
    """log Z, mean and variance of the tilted distribution, adaptively."""
    grid = np.concatenate([m + np.sqrt(v) * np.linspace(-40, 40, 801), np.linspace(-40, 40, 801)])

    def log_density(f):
        return LOG_LINK[likelihood](y * f) - (f - m) ** 2 / (2 * v) - np.log(2 * np.pi * v) / 2

    mode = grid[np.argmax(log_density(grid))]
    low, high = mode - 12 * np.sqrt(v), mode + 12 * np.sqrt(v)
    points = [p for p in (mode, -30, -5, 0, 5, 30) if low < p < high]
    z, first, second = integrate.quad_vec(
        lambda f: np.exp(log_density(f) - log_density(mode)) * (f - mode) ** np.arange(3),
        low,
        high,
        points=points,
        epsrel=1e-10,
    )[0]
    return np.log(z) + log_density(mode), mode + first / z, second / z - (first / z) ** 2


def sequential_ep(K, y, likelihood):
    """Rasmussen and Williams's Algorithm 3.5, with their Eq. 3.65 for the evidence."""
    tau, nu, cov = np.zeros(len(y)), np.zeros(len(y)), K.copy()
    log_z, m, v = np.zeros((3, len(y)))
    for _, i in itertools.product(range(8), range(len(y))):
        v[i] = 1 / (1 / cov[i, i] - tau[i])
        m[i] = v[i] * ((cov @ nu)[i] / cov[i, i] - nu[i])
        log_z[i], mean, variance = quadrature(m[i], v[i], y[i], likelihood)
        tau[i], nu[i] = 1 / variance - 1 / v[i], mean / variance - m[i] / v[i]
        cov = np.linalg.solve(np.eye(len(y)) + K * tau, K)
    evidence = stats.multivariate_normal(cov=K + np.diag(1 / tau)).logpdf(nu / tau)
    return (evidence + (log_z - stats.norm.logpdf(nu / tau, m, np.sqrt(v + 1 / tau))).sum(), cov @ nu, np.diag(cov))


@pytest.mark.parametrize("likelihood", LOG_LINK)
def test_tilted_moments_match_adaptive_quadrature(likelihood):
    m, v, y = np.array(list(itertools.product([-25.0, -2, 0, 0.5, 9, 300], [0.5, 30, 1e4], [-1, 1]))).T
    m = np.where((m == 300) & (v < 1e4), 20, m)
    log_z, mean, variance = np.array([quadrature(*case, likelihood) for case in zip(m, v, y, strict=True)]).T
    ours = gp.tilted_moments(gp.Moments(m, v), y, likelihood)
    tiny.assert_trees_close(ours, (log_z, mean, variance), atol=1e-6, rtol=1e-6)


@pytest.mark.parametrize("likelihood", LOG_LINK)
def test_parallel_ep_matches_sequential_ep(likelihood):
    K = np.asarray(gp.kernel(X[:6], alpha=5.0, beta=4.0))
    result = gp.ep(K, Y[:6], likelihood)
    assert result.converged
    tiny.assert_trees_close(result[:3], sequential_ep(K, Y[:6], likelihood), atol=1e-4)
    tiny.assert_trees_close(gp.predict(result.posterior, K, 5.0), (result.mean, result.variance))


@pytest.mark.parametrize("likelihood", LOG_LINK)
@pytest.mark.parametrize(("n", "tolerance"), [(1, 1e-6), (2, 0.01), (3, 0.01)])
def test_ep_is_close_to_exact_integration(likelihood, n, tolerance):
    K, (nodes, weights) = np.asarray(gp.kernel(X[:n], alpha=2.0, beta=6.0)), special.roots_hermitenorm(50)
    index = np.indices([50] * n).reshape(n, -1).T
    f = nodes[index] @ np.linalg.cholesky(K).T
    mass = (weights[index] / np.sqrt(2 * np.pi)).prod(1) * np.exp(LOG_LINK[likelihood](Y[:n] * f).sum(1))
    mean = mass @ f / mass.sum()
    exact = np.log(mass.sum()), mean, mass @ (f - mean) ** 2 / mass.sum()
    tiny.assert_trees_close(gp.ep(K, Y[:n], likelihood)[:3], exact, atol=tolerance, rtol=2 * tolerance)


@pytest.mark.parametrize("likelihood", LOG_LINK)
def test_evidence_gradient_matches_finite_differences(likelihood):
    @jax.jit
    def evidence(x):
        return gp.ep(gp.kernel(x, alpha=4.0, beta=3.0), Y, likelihood, tolerance=1e-10).log_evidence

    step = 1e-5 * np.random.default_rng(0).normal(size=X.shape)
    np.testing.assert_allclose(
        (jax.grad(evidence)(X) * step).sum(), (evidence(X + step) - evidence(X - step)) / 2, rtol=1e-5
    )


@pytest.mark.parametrize("likelihood", LOG_LINK)
def test_ep_converges_for_large_signals_singular_kernels_and_float32(likelihood):
    x = tiny.curve(100)[0]
    x[50:60], clean = x[:10], np.sign(x[:, 0])
    for y, alpha, beta in itertools.product(
        [clean, clean * np.where(np.arange(100) % 9, 1, -1)], [1e-3, 1e4], [0.1, 5, 500]
    ):
        result = gp.ep(gp.kernel(x, alpha=alpha, beta=beta), y, likelihood)
        assert result.converged and np.all(result.variance > 0), (alpha, beta)
    K = gp.kernel(x, alpha=100.0, beta=5.0)
    wide, narrow = gp.ep(K, clean, likelihood), gp.ep(K.astype("float32"), clean, likelihood)
    assert narrow.converged and narrow.mean.dtype == "float32"
    tiny.assert_trees_close(narrow[:3], wide[:3], atol=0.02, rtol=0.02)


def test_warm_starts_limits_and_vmap():
    K = gp.kernel(X, alpha=30.0, beta=3.0)
    cold = gp.ep(K, Y)
    assert cold.iterations > 3 and gp.ep(K, Y, sites=cold.sites).iterations == 0
    cut = gp.ep(K, Y, max_iterations=2)
    assert not cut.converged and cut.iterations == 2
    mapped = jax.vmap(lambda s: gp.ep(s * K, Y).log_evidence)(np.array([1.0, 0.01]))
    np.testing.assert_allclose(mapped, [cold.log_evidence, gp.ep(0.01 * K, Y).log_evidence])


def test_the_site_update_is_undone_by_the_cavity():
    without, tilted = gp.Moments(0.3, 2.0), gp.Moments(1.0, 0.8)
    tiny.assert_trees_close(gp.cavity(tilted, gp.site_update(without, tilted)), without)


def test_bad_labels_and_likelihoods_are_named():
    with pytest.raises(ValueError, match="-1 and 1"):
        gp.ep(np.eye(2), np.array([0, 1]))
    with pytest.raises(ValueError, match="'logistic' or 'probit'"):
        gp.ep(np.eye(2), np.ones(2), "logit")
