"""Learnt inducing points, and labels that are streamed past them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from drbm_gp import deep_kernel, gp
from drbm_gp.deep_kernel import DeepKernel, Recipe
from drbm_gp.deep_kernel.fitting import problem, streaming, variational

pytestmark = pytest.mark.usefixtures("x64")
KEY, RNG = jax.random.key(0), np.random.default_rng(0)
X = RNG.normal(size=(3500, 6))
F = np.sin(2 * X[:, 0] + X[:, 1])
Y = F + 0.1 * RNG.normal(size=len(X))


@pytest.mark.slow
def test_with_all_the_rows_in_the_batch_the_gradient_is_that_of_the_collapsed_bound():
    def prior(z, log_beta):
        kernel = gp.kernels.Gaussian(0.0, log_beta)
        return gp.low_rank(kernel(z), kernel(z, X[:40]), 1.0)

    def batch(z, log_beta, noise):
        K, y = prior(z, log_beta), Y[:40, None]
        return 40 * variational.expected_log_likelihood(
            K, noise, y, variational.Sums(*(K.features.T @ a for a in (K.features, y)))
        )

    at = jnp.asarray(X[50:55]), 1.5, 0.3
    expected = jax.grad(lambda z, b, noise: gp.sparse_log_marginal(prior(z, b), noise, Y[:40]), (0, 1, 2))(*at)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-8), jax.grad(batch, (0, 1, 2))(*at), expected)


@pytest.mark.slow
@pytest.mark.parametrize("classes", [False, True])
def test_learnt_points_beat_centres(classes, monkeypatch):
    model = DeepKernel(likelihood=gp.likelihoods.Bernoulli()) if classes else DeepKernel()

    def error():
        y = np.sign(Y) if classes else Y
        fitted, _ = deep_kernel.fit(KEY, model, X[:3000], y[:3000], Recipe(n_inducing=20, ard=not classes))
        if classes:
            return -np.mean(deep_kernel.log_probabilities(fitted, X[3000:])[np.arange(500), (Y[3000:] > 0) * 1])
        return np.std(deep_kernel.predict(fitted, X[3000:]).mean - F[3000:])

    learnt = error()
    monkeypatch.setattr(problem, "_can_move_points", lambda _: False)
    assert learnt < 0.7 * error()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("groups", "mean"), [(None, None), (np.arange(600) // 7, jax.tree_util.Partial(jnp.dot, np.ones(6)))]
)
def test_streaming_gives_the_same_posterior_and_evidence(groups, mean, monkeypatch):
    def fit():
        recipe = Recipe(n_inducing=25, max_iter=5, adapt_targets=False)
        return deep_kernel.fit(KEY, DeepKernel(mean=mean), X[:600], Y[:600], recipe, groups=groups)

    whole, report = fit()
    monkeypatch.setattr(streaming, "_MOST_VALUES", 25 * 150)
    streamed, short = fit()
    np.testing.assert_allclose(short.log_evidence, report.log_evidence, rtol=1e-8)
    np.testing.assert_allclose(streamed.member(X[600:650]), whole.member(X[600:650]), atol=1e-7)
    held = ~np.isnan(short.held_out.mean)
    assert 50 < held.sum() <= 150
    np.testing.assert_allclose(np.array(short.held_out)[:, held], np.array(report.held_out)[:, held], atol=1e-7)
    expected = deep_kernel.calibrate(whole.likelihood, gp.Moments(*np.array(short.held_out)[:, held]), whole.y[held])
    np.testing.assert_allclose(streamed.calibration, expected, rtol=1e-5)
