"""Any callable pytree is a network."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

from drbm_gp import deep_kernel
from drbm_gp.deep_kernel import DeepKernel, Recipe
from drbm_gp.deep_kernel.networks import apply, as_network
from drbm_gp.estimators import GPRegressor

RNG = np.random.default_rng(0)
X = RNG.normal(size=(400, 4)).astype(np.float32)
Y = np.sin(2 * X[:, 0] + X[:, 1]) + 0.02 * RNG.normal(size=400)
MLP = eqx.nn.MLP(4, 2, 16, 1, key=jax.random.key(0))
KEY = jax.random.key(0)


def rmse(mean):
    return np.sqrt(np.mean((mean - Y[200:]) ** 2))


@pytest.mark.slow
def test_an_equinox_module_is_trained_by_the_function_and_by_the_estimator(x64):
    tuning = {"fine_tune_steps": 200, "fine_tune_rate": 0.02, "validation_fraction": 0.5}
    fitted, report = deep_kernel.fit(KEY, DeepKernel(MLP), X[:200], Y[:200], Recipe(**tuning))
    fixed, _ = deep_kernel.fit(KEY, DeepKernel(MLP), X[:200], Y[:200], Recipe(fine_tune=False))
    assert report.steps > 0 and rmse(deep_kernel.predict(fitted, X[200:]).mean) < 0.1
    assert rmse(deep_kernel.predict(fixed, X[200:]).mean) > 0.3
    model = GPRegressor(network=MLP, **tuning).fit(X[:200], Y[:200])
    assert rmse(model.predict(X[200:])) < 0.1 and isinstance(model.stack_, eqx.nn.MLP)
    assert not np.allclose(model.stack_.layers[0].weight, MLP.layers[0].weight)


def test_a_function_that_hides_its_weights_is_refused():
    with pytest.raises(ValueError, match="no weights were found"):
        deep_kernel.fit(KEY, DeepKernel(jax.vmap(MLP)), X, Y)
    with pytest.raises(ValueError, match="no weights were found"):
        GPRegressor(jax.vmap(MLP)).fit(X, Y)


@pytest.mark.slow
def test_the_evidence_takes_a_module_of_one_row_as_it_is():
    expected = deep_kernel.log_evidence(DeepKernel(), jax.vmap(MLP)(X[:4]), Y[:4])
    value, gradient = eqx.filter_value_and_grad(deep_kernel.log_evidence)(DeepKernel(MLP), X[:4], Y[:4])
    assert float(value) == pytest.approx(float(expected), rel=1e-5) and np.any(gradient.network.layers[0].weight)


W = RNG.normal(size=(4, 3)).astype(np.float32)
H = X[:5] @ W
UNIT = H / np.linalg.norm(H, axis=1, keepdims=True)


class Normalised(eqx.Module):
    W: jax.Array

    def __call__(self, x):
        h = x @ self.W
        return h / jnp.linalg.norm(h)


def only_matrices(W, x):
    assert x.ndim == 2
    return x @ W


@pytest.mark.parametrize(
    ("network", "expected"),
    [
        (Normalised(W), UNIT),
        (Partial(lambda W, x: x @ W, W), H),
        (Partial(lambda W, x: x @ W / jnp.linalg.norm(x @ W, axis=1, keepdims=True), W), UNIT),
        (Partial(lambda W, x: (x @ W)[::-1], W), H[:, ::-1]),
        (Partial(lambda W, x: W.T @ x, W), H),
        (Partial(lambda W, x: x @ W[:, 0], W), H[:, :1]),
        (Partial(lambda W, x: (x @ W)[:, :2], W), H[:, :2]),
        (Partial(only_matrices, W), H),
        (Partial(lambda W, x: (x @ W).reshape(len(x @ W), -1).sum(1, keepdims=True), W), H.sum(1, keepdims=True)),
    ],
)
def test_the_features_of_a_row_depend_on_that_row_alone(network, expected):
    def features(network):
        return apply(as_network(network, 4, trained=True), X[:5])

    for found in (apply(network, X[:5]), features(network), jax.jit(features)(network)):
        np.testing.assert_allclose(found, expected, atol=1e-5)
    np.testing.assert_allclose(apply(network, X[:1]), expected[:1], atol=1e-5)


def test_a_network_for_another_width_is_refused_with_its_own_error():
    with pytest.raises(ValueError, match=r"fails on a row of 3 columns.*\(4,\) and \(3,\)"):
        apply(MLP, X[:, :3])
