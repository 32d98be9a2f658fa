"""`log_improvement` of a `Fitted`, against BoTorch's values and against the model's own draws."""

import jax
import numpy as np
import pytest

from drbm_gp import auto, deep_kernel, gp
from drbm_gp.estimators import DBN, AutoGPRegressor, GPRegressor
from tests.fixtures.botorch_values import LENGTH, NOISE, PENDING, REFERENCE, ROWS, X, Y

# From BoTorch 0.18.1, by tests/fixtures/botorch_values.py: the goal, the front, and the logarithms at ROWS.
BOTORCH = {
    "plain": ("maximize", [[1.2]], [-1.6609, -2.7387, -4.7996, -137.5097]),
    "bounded": ({0: "maximize", 1: (">", 0)}, [[0.5]], [-2.8517, -2.1441, -2.4997, -50.6507]),
    "two": (dict.fromkeys(range(2), "maximize"), Y[:, :2], [-1.4913, -1.5111, -1.2365, -3.135]),
    "three": (dict.fromkeys(range(3), "maximize"), Y, [-0.3137, -0.8424, -0.1159, -1.3859]),
}
WITH_PENDING = {"plain": [0.0158, 0.0145, 0.0047, 0.0], "two": [0.0589, 0.0713, 0.2643, 0.0425]}


def as_in_botorch(case):
    goal, front, _ = BOTORCH[case]
    kernel = gp.kernels.Gaussian(0.0, np.log(LENGTH**2))
    model = deep_kernel.DeepKernel(None, kernel, gp.likelihoods.Gaussian(np.log(NOISE)))
    parts = tuple(deep_kernel.condition(model, X, y)[0] for y in Y.T)
    fitted = parts[0] if case == "plain" else deep_kernel.Separate(parts)
    aim = deep_kernel.aim(fitted, goal)
    return fitted, aim.replace(front=np.array(front), reference=np.full(len(aim.signs), REFERENCE))


@pytest.mark.parametrize("case", BOTORCH)
def test_the_values_are_botorchs(case, x64):
    fitted, aim = as_in_botorch(case)
    np.testing.assert_allclose(deep_kernel.log_improvement(fitted, ROWS, aim), BOTORCH[case][2], atol=2e-4)


@pytest.mark.parametrize("case", WITH_PENDING)
def test_with_pending_runs_it_is_what_a_row_adds_to_botorchs_batch(case, x64):
    fitted, aim = as_in_botorch(case)
    found = np.exp(deep_kernel.log_improvement(fitted, ROWS, aim, PENDING))
    np.testing.assert_allclose(found, WITH_PENDING[case], rtol=0.06, atol=5e-4)


RNG = np.random.default_rng(1)
x, rows = RNG.uniform(-1, 1, (30, 2)), RNG.uniform(-1.3, 1.3, (8, 2))
y = np.exp(2 * np.sin(2 * x[:, 0]) + x[:, 1] + 0.3 * RNG.normal(size=30))
MODELS = {
    "draws of hyperparameters": GPRegressor(),
    "mixture": AutoGPRegressor(candidates=[auto.Candidate("scaled", kernel) for kernel in ("matern12", "gaussian")]),
    "deep": pytest.param(GPRegressor(network=DBN((6,), epochs=5), fine_tune=False), marks=pytest.mark.slow),
}


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_it_is_the_mean_over_joint_draws_of_a_warped_mixture(model):
    fitted = model.fit(x, y).fitted_
    assert len(fitted.members) > 1 and fitted.warp.power < 1
    aim = deep_kernel.aim(fitted, "maximize").replace(front=np.array([[np.median(y)]]))
    draws = model.sample_y(rows, 40_000, include_noise=False)
    best = np.maximum(draws[:2].max(axis=0), np.median(y))
    found = np.exp(deep_kernel.log_improvement(fitted, rows[2:], aim, rows[:2]))
    np.testing.assert_allclose(found, np.maximum(draws[2:] - best, 0).mean(axis=1), rtol=0.1, atol=0.03)


@pytest.mark.slow
def test_it_works_under_jit_grad_and_vmap(x64):
    fitted, aim = as_in_botorch("two")

    def total(rows, fitted=fitted):
        return deep_kernel.log_improvement(fitted, rows, aim, PENDING).sum()

    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(total), (0, None)))(ROWS[:, None], fitted)
    np.testing.assert_allclose(values, deep_kernel.log_improvement(fitted, ROWS, aim, PENDING), rtol=1e-6)
    steps = 1e-5 * np.eye(2)
    differences = [(total(ROWS[:1] + step) - total(ROWS[:1] - step)) / 2e-5 for step in steps]
    np.testing.assert_allclose(slopes[0, 0], differences, rtol=1e-4)


def test_a_label_that_was_lucky_is_not_the_one_to_beat():
    line = np.linspace(0, 1, 60)
    noisy = line + RNG.normal(0, 0.3, 60)
    front = deep_kernel.aim(GPRegressor().fit(line[:, None], noisy).fitted_, "maximize").front
    assert abs(front.item() - 1) < 0.2 < noisy.max() - 1
