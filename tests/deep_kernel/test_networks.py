"""Any callable pytree is a network."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from jax.tree_util import Partial

from drbm_gp import deep_kernel, gp
from drbm_gp._pytrees import trainable
from drbm_gp.deep_kernel import DeepKernel, Recipe
from drbm_gp.deep_kernel.networks import Then, apply, as_network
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
        return as_network(network, trained=True)(X[:5])

    for found in (apply(network, X[:5]), features(network), jax.jit(features)(network)):
        np.testing.assert_allclose(found, expected, atol=1e-5)
    np.testing.assert_allclose(apply(network, X[:1]), expected[:1], atol=1e-5)


def test_a_fit_with_a_module_of_one_row_is_a_fit_on_its_features(x64):
    features = np.asarray(jax.vmap(Normalised(W))(X[:60]))
    fitted, _ = deep_kernel.fit(KEY, DeepKernel(Normalised(W)), X[:40], Y[:40], Recipe(fine_tune=False))
    np.testing.assert_allclose(fitted.member.basis, features[:40], atol=1e-5)
    together, alone = (deep_kernel.predict(fitted, rows).mean[0] for rows in (X[40:60], X[40:41]))
    assert together == pytest.approx(alone, abs=1e-4)


def test_a_network_for_another_width_is_refused_with_its_own_error():
    with pytest.raises(ValueError, match=r"fails on a row of 3 columns.*\(4,\) and \(3,\)"):
        apply(MLP, X[:, :3])


def normalising():
    """A Flax network in evaluation mode, with running statistics, a counter and a key."""
    rngs = nnx.Rngs(0)
    network = nnx.Sequential(nnx.Linear(4, 3, rngs=rngs), nnx.BatchNorm(3, rngs=rngs), nnx.Dropout(0.5, rngs=rngs))
    network.layers[1].mean[...], network.layers[1].var[...] = jnp.full(3, 0.5), jnp.full(3, 4.0)
    network.eval()
    return network


def test_weight_decay_moves_the_parameters_and_not_the_running_statistics():
    given, optimizer = normalising(), optax.adamw(0.1, weight_decay=0.5)
    network = as_network(given, trained=True)
    np.testing.assert_allclose(apply(network, X[:5]), given(X[:5]), atol=1e-5)
    gradient = jax.grad(lambda network: apply(network, X[:5]).sum())(network)
    updates, _ = optimizer.update(gradient, optimizer.init(network), network)
    norm = optax.apply_updates(network, updates).module.layers[1]
    np.testing.assert_allclose(norm.bias[...], -0.1, rtol=1e-4)
    np.testing.assert_array_equal([norm.mean[...], norm.var[...]], [[0.5] * 3, [4.0] * 3])


def test_traced_statistics_have_no_gradient():
    def total(network):
        return apply(as_network(network, trained=True), X[:5]).sum()

    norm = jax.grad(total, allow_int=True)(normalising()).layers[1]
    np.testing.assert_allclose([norm.bias[...], norm.mean[...], norm.var[...]], [[5] * 3, [0] * 3, [0] * 3])


def test_a_compiled_function_may_close_over_a_network_with_a_key():
    given = normalising()
    found = jax.jit(lambda x: apply(as_network(given, trained=True), x))(X[:5])
    np.testing.assert_allclose(found, given(X[:5]), atol=1e-5)


def test_integers_and_keys_pass_through_jit_and_vmap():
    def shuffled(W, order, key, x):
        return (x @ W)[order] + jax.random.normal(key)

    orders, keys = np.array([[2, 0, 1], [1, 1, 0]]), jax.random.split(KEY)
    wrap = jax.jit(jax.vmap(lambda network: as_network(network, trained=True)))
    found = jax.vmap(apply, (0, None))(wrap(Partial(shuffled, np.stack([W, W]), orders, keys)), X[:5])
    expected = [H[:, order] + jax.random.normal(key) for order, key in zip(orders, keys, strict=True)]
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_the_leaves_are_the_weights_in_their_order_and_equal_constants_share_a_structure():
    leaves = jax.tree.leaves(as_network(MLP, trained=True))
    assert list(map(id, leaves)) == [id(array) for layer in MLP.layers for array in (layer.weight, layer.bias)]
    first, second = (jax.tree.structure(as_network(normalising(), trained=True)) for _ in range(2))
    other = normalising()
    other.layers[1].mean[...] = jnp.ones(3)
    assert first == second != jax.tree.structure(as_network(other, trained=True))


def test_a_function_without_weights_is_a_network_that_is_not_trained():
    found = jax.jit(apply)(as_network(lambda x: x @ W, trained=False), X[:5])
    np.testing.assert_allclose(found, H, atol=1e-5)


@pytest.mark.slow
def test_a_flax_network_is_fine_tuned_with_its_statistics_as_they_were():
    given = normalising()
    model = GPRegressor(given, fine_tune_steps=200, fine_tune_rate=0.02, validation_fraction=0.5).fit(X[:200], Y[:200])
    assert rmse(model.predict(X[200:])) < 0.1
    np.testing.assert_array_equal(model.stack_.layers[1].var[...], 4.0)


def model_of(network):
    kernel, likelihood = gp.kernels.Gaussian(0.0, np.zeros(2)), gp.likelihoods.Gaussian(0.0)
    return DeepKernel(as_network(network, trained=True), kernel, likelihood)


@pytest.mark.parametrize(
    ("network", "fixed", "expected"),
    [
        (MLP, [], "1111 11 1"),
        (MLP, ["kernel.log_beta", "likelihood"], "1111 10 0"),
        (MLP, ["network"], "0000 11 1"),
        (MLP, ["network.layers[0]"], "0011 11 1"),
        (MLP, ["network.layers[1].weight", "network.activation"], "1101 11 1"),
        (eqx.nn.MLP(4, 2, 2, 10, key=KEY), ["network.layers[1]"], "1100" + "11" * 9 + " 11 1"),
        (Partial(lambda W, b, x: x @ W + b, W, W[0]), ["network.args[0]"], "01 11 1"),
        (Partial(lambda p, x, b: p["W"].T @ x + b, {"W": W}, b=W[0]), ['network.args[0]["W"]'], "01 11 1"),
        (Partial(lambda W, x, b: W.T @ x + b, W, b=W[0]), ["network.keywords['b']"], "10 11 1"),
        (Then(as_network(MLP, trained=True), None), ["network.network.layers[1]"], "1100 11 1"),
        (normalising(), ["network.layers[0].kernel", "network.layers[1].mean"], "1011 11 1"),
    ],
)
def test_what_is_at_or_under_a_fixed_name_is_not_trainable(network, fixed, expected):
    model = model_of(network)
    mask = trainable(model, fixed)
    assert jax.tree.structure(mask) == jax.tree.structure(model)
    assert {type(flag) for flag in jax.tree.leaves(mask)} == {bool}
    assert " ".join("".join(str(int(flag)) for flag in jax.tree.leaves(part)) for part in mask[:3]) == expected


def test_traced_statistics_counters_and_keys_are_not_trainable():
    mask = trainable(jax.jit(model_of)(normalising())).network
    assert jax.tree.leaves(mask.weights) == [True] * 4 and jax.tree.leaves(mask.state) == [False] * 4


@pytest.mark.parametrize(
    ("name", "meant"), [("kernel.log_b", "kernel.log_beta"), ("network.layers[2]", "network.layers[1]")]
)
def test_a_name_that_matches_nothing_is_refused_with_some_that_exist(name, meant):
    with pytest.raises(ValueError, match="the model has no") as error:
        trainable(model_of(MLP), [name])
    assert meant in str(error.value)
