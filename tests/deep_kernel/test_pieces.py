import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from drbm_gp import gp, rbm
from drbm_gp.deep_kernel import DeepKernel, calibrate, condition, log_evidence, predict
from drbm_gp.deep_kernel.fitting.fine_tuning import usual_optimizer
from drbm_gp.deep_kernel.fitting.objectives import MiniBatch
from drbm_gp.engine import Batch
from drbm_gp.gp.likelihoods import Bernoulli, Gaussian
from tests import tiny

pytestmark = pytest.mark.usefixtures("x64")
KEY, X, Y = jax.random.key(0), tiny.states(3), np.arange(8) % 3
STACK, KERNEL = rbm.Stack((tiny.random_rbm(hidden=4, scale=2),)), gp.kernels.Gaussian(*np.log([2.0, 0.5]))
MODEL = DeepKernel(STACK, KERNEL, Gaussian(np.log(0.1)))


def written_out(model, x, y):
    """Minus the log evidence per label."""
    K = gp.kernel(rbm.features(model.network, x), alpha=model.kernel.alpha, beta=model.kernel.beta)
    if isinstance(model.likelihood, Gaussian):
        return -jax.scipy.stats.multivariate_normal.logpdf(
            y, 0 * y, K + model.likelihood.noise * jnp.eye(len(y))
        ) / len(y)
    return -gp.ep(K, y, tolerance=2e-3).log_evidence / len(y)


@pytest.mark.parametrize("model", [MODEL, MODEL._replace(likelihood=Bernoulli())], ids=["regression", "EP"])
def test_fine_tuning_follows_the_evidence_and_padding_adds_nothing(model):
    y, rows = jnp.array(2.0 * (Y == 1) - 1), jnp.arange(8)
    batch, expected = (
        Batch((X, y, rows.at[7].set(0)), (rows < 7) / 7),
        jax.jit(jax.grad(written_out))(model, X[:7], y[:7]),
    )
    gradient, warm, _ = jax.jit(MiniBatch())(KEY, model, model.likelihood.cold_start(y), batch)
    tiny.assert_trees_close(gradient, expected, atol=1e-7 if warm is None else 1e-3)
    tiny.assert_trees_close(jax.jit(jax.grad(log_evidence))(model, X[:7], y[:7]), optax.tree.scale(-7, expected))
    if warm is not None:
        assert np.all(warm.tau[:7] > 0) and warm.tau[7] == 0


@pytest.mark.slow
def test_adversarial_fine_tuning_follows_the_evidence_where_it_falls_fastest():
    slope = jax.grad(written_out, 1)(MODEL, X, 1.0 * Y)
    moved = X + 0.1 * np.linalg.norm(X, axis=1, keepdims=True) * slope / np.linalg.norm(slope, axis=1, keepdims=True)
    batch = Batch((X, 1.0 * Y, jnp.arange(8)), jnp.full(8, 1 / 8))
    gradient = jax.jit(MiniBatch(adversarial=0.1))(KEY, MODEL, None, batch)[0]
    tiny.assert_trees_close(gradient, jax.grad(written_out)(MODEL, moved, 1.0 * Y), atol=1e-7)


def test_conditioning_and_prediction_map_over_models():
    def mean(log_noise):
        return predict(condition(MODEL._replace(likelihood=Gaussian(log_noise)), X, 1.0 * Y)[0], X).mean

    K = KERNEL(STACK(X))
    expected = [K @ np.linalg.solve(K + noise * np.eye(8), Y) for noise in (0.1, 2.0)]
    np.testing.assert_allclose(jax.jit(jax.vmap(mean))(np.log([0.1, 2.0])), expected, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("inducing", [None, X[::2]], ids=["exact", "inducing"])
def test_left_out_predictions_are_those_of_conditioning_on_the_others(inducing):
    left_out = condition(MODEL, X, 1.0 * Y, inducing)[1].left_out
    mean, variance = predict(condition(MODEL, X[:7], 1.0 * Y[:7], inducing)[0], X[7:])
    np.testing.assert_allclose([left_out.mean[7], left_out.variance[7] + 0.1], [mean[0], variance[0]], atol=1e-6)


def test_one_huge_gradient_does_not_stall_fine_tuning():
    adam = usual_optimizer(0.01, 1e6)
    state, update = adam.init(MODEL), jax.jit(adam.update)
    for size in [1e6] + [1.0] * 50:
        updates, state = update(optax.tree.full_like(MODEL, size), state, MODEL)
    np.testing.assert_allclose(updates.network.layers[0].W, -0.01, rtol=0.01)


def test_calibration_recovers_the_true_variance():
    rng = np.random.default_rng(0)
    variance = rng.uniform(0, 0.01, 20_000)
    y = rng.normal(0, np.sqrt(50 * variance + 0.1))
    found = calibrate(Gaussian(), gp.Moments(np.zeros_like(y), variance), y)
    np.testing.assert_allclose(found, [1, 50, 0.1], rtol=0.1)


def test_calibration_tempers_an_overconfident_classifier():
    rng = np.random.default_rng(0)
    f = rng.normal(0, 2, 5000)
    y = np.where(rng.logistic(f) > 0, 1.0, -1.0)
    assert calibrate(Bernoulli(), gp.Moments(4 * f, np.full_like(f, 1e-3)), y).mean_scale == pytest.approx(
        0.25, rel=0.1
    )


def test_errors_that_are_mostly_tiny_get_intervals_that_hold_95_percent():
    error = np.random.default_rng(0).standard_t(1.5, 5000)
    found = calibrate(Gaussian(), gp.Moments(0 * error, 0.01 + 0 * error), error)
    reach = 1.96 * np.sqrt(0.01 * found.variance_scale + found.noise)
    assert np.mean(np.abs(error) < reach) == pytest.approx(0.96, abs=0.002)
