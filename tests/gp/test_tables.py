"""The kernels for tables, warps, and the sampler, against loops and quadrature."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.integrate
import scipy.special
import scipy.stats

from drbm_gp import deep_kernel, gp
from drbm_gp.deep_kernel import DeepKernel
from drbm_gp.deep_kernel.fitting.sampling import left_out_over
from drbm_gp.estimators import GPRegressor
from drbm_gp.gp import kernels
from drbm_gp.gp.warps import Warp

RNG = np.random.default_rng(0)
X = np.c_[RNG.normal(size=(7, 2)), RNG.integers(3, size=7)]
BETA = np.array([0.5, 2.0, 1.0])


def pairwise(function):
    return np.array([[function(a, b) for b in X[:4]] for a in X])


def matern32(d):
    return (1 + 3**0.5 * d) * np.exp(-(3**0.5) * d)


@pytest.mark.parametrize(
    ("kernel", "function"),
    [
        (kernels.Laplace, lambda a, b: np.exp(-np.sum(np.abs(a - b) / np.sqrt(3 * BETA)))),
        (kernels.Additive, lambda a, b: np.mean(matern32(np.abs(a - b) / np.sqrt(BETA)))),
        (kernels.Categorical, lambda a, b: np.exp(-np.sum((a != b) / BETA))),
    ],
)
def test_a_kernel_by_columns_is_its_formula(kernel, function, x64):
    k = kernel(np.log(2.0), np.log(BETA))
    np.testing.assert_allclose(k(X, X[:4]), 2 * pairwise(function))
    np.testing.assert_allclose(k.diagonal(X), np.diag(k(X)))


def test_the_table_kernel_is_its_formula_in_each_of_its_forms(x64):
    variances, shares, widths = RNG.random(5), RNG.dirichlet(np.ones(3)), np.array([0.7, 3.0])

    def function(a, b):
        d = np.r_[np.abs(a - b)[:2], 2**0.5 * (a[2] != b[2])]
        r = np.sqrt(5 * shares @ d**2 / widths[0])
        sums = [shares @ term for term in (np.r_[(a * b)[:2], a[2] == b[2]], matern32(d / 2), np.exp(-d / 2))]
        return variances @ [*sums, (1 + r + r**2 / 3) * np.exp(-r), np.exp(-shares @ d / widths[1] ** 0.5)]

    k = kernels.Table(np.log(variances), np.log(shares) + 3, np.log(widths), categorical=(2,))
    np.testing.assert_allclose(k(X, X[:4]), pairwise(function))
    np.testing.assert_allclose(k.among(k.prepare(X)), k(X), atol=1e-5)
    np.testing.assert_allclose(k.diagonal(X), np.diag(k(X)))
    assert np.linalg.eigvalsh(k(X)).min() > 0


@pytest.mark.slow
@pytest.mark.parametrize("kernel", ["table", "laplace", "additive"])
def test_they_beat_a_smooth_kernel_on_thresholds(kernel):
    x = np.random.default_rng(1).normal(size=(600, 6))
    y = (x[:, 0] > 0.5) + 1.0 * (x[:, 1] < 0) + 0.1 * np.random.default_rng(2).normal(size=600)
    errors = [1 - GPRegressor(kernel=k).fit(x[:100], y[:100]).score(x[100:], y[100:]) for k in (kernel, "gaussian")]
    assert errors[0] < 0.8 * errors[1]


@pytest.mark.parametrize("power", [1.0, 0.5, 0.0])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_warp_inverts_and_has_the_slope_that_it_says(power, sign, x64):
    warp, y = Warp(power, -0.5 * sign, 8.0 * sign, 0.05), np.linspace(-20, 20, 81)
    np.testing.assert_allclose(warp.inverse(warp(y)), y, atol=1e-4)
    np.testing.assert_allclose(jax.vmap(jax.grad(warp))(y + 0.01), np.exp(warp.log_slope(y + 0.01)), rtol=1e-4)


def test_the_moments_of_a_warp_are_those_of_a_lognormal_and_of_a_censored_normal():
    z = gp.Moments(np.array([-8000.0]), np.array([500.0**2]))
    expected = scipy.stats.lognorm(0.5, scale=1000 * np.exp(-8)).stats()
    np.testing.assert_allclose(np.ravel(Warp(0.0, 0.0, 1000.0, 1e-9).moments(z)), expected, rtol=1e-3)
    mean = scipy.integrate.quad(lambda y: y * scipy.stats.norm.pdf(y, 0.3), 0, 9)[0]
    assert Warp(floor=0.0).moments(gp.Moments(np.array([0.3]), np.ones(1))).mean == pytest.approx(mean, abs=0.01)


def test_draws_of_hyperparameters_have_the_posterior_that_quadrature_gives(x64):
    x = np.linspace(-2, 2, 8)[:, None]
    y = np.sin(2 * x[:, 0]) + 0.2 * np.random.default_rng(0).normal(size=8)
    centre, spread = np.array([0.0, 0.0, -2.0]), np.array([1.5, 2.0, 2.0])
    grid = centre + spread * np.stack(np.meshgrid(*[np.linspace(-4, 4, 33)] * 3), axis=-1).reshape(-1, 3)
    alpha, beta, noise = np.exp(grid.T[..., None, None])
    K = alpha * np.exp(-((x - x.T) ** 2) / 2 / beta) + noise * np.eye(8)

    def posterior(n):
        solved = np.linalg.solve(K[:, :n, :n], y[:n, None])[..., 0]
        log_p = -(solved @ y[:n] + np.linalg.slogdet(K[:, :n, :n])[1] + np.sum(((grid - centre) / spread) ** 2, 1)) / 2
        return scipy.special.softmax(log_p), solved

    model = DeepKernel(None, kernels.Gaussian(*centre[:2]), gp.likelihoods.Gaussian(centre[2]))
    sample = jax.jit(jax.vmap(lambda key: deep_kernel.sample_hyperparameters(key, model, x, y, chains=16, steps=200)))
    draws = jax.tree.map(jnp.ravel, sample(jax.random.split(jax.random.key(0), 4)))
    found, (p, _) = np.column_stack(jax.tree.leaves(draws)), posterior(8)
    deviation = np.sqrt(p @ (grid - p @ grid) ** 2)
    np.testing.assert_allclose((found.mean(axis=0) - p @ grid) / deviation, 0, atol=0.2)
    np.testing.assert_allclose(found.std(axis=0), deviation, rtol=0.2)
    p, solved = posterior(7)
    last = p @ np.sum(K[:, 7, :7] * solved, axis=1)
    assert float(jax.jit(left_out_over)(draws, x, y).mean[7]) == pytest.approx(last, abs=0.1)
