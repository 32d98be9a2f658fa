"""Networks as people write them: with dropout, batch statistics and images."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from sklearn.datasets import load_digits

from drbm_gp import deep_kernel, load, save
from drbm_gp.deep_kernel import DeepKernel, Recipe
from drbm_gp.deep_kernel.networks import apply, as_network, in_training
from drbm_gp.engine import Job, Loss, train
from drbm_gp.estimators import GPRegressor

KEY, DIGITS = jax.random.key(0), load_digits()
IMAGES = DIGITS.images[:500, :, :, None].astype(np.float32) / 16
DIGIT = DIGITS.target[:500].astype(float)


class Flax(nnx.Module):
    """Its channels are as many as its rows, so that pooling a lone image over the wrong axes would go unnoticed."""

    def __init__(self, seed, channels=8, pools=True):
        rngs, self.pools = nnx.Rngs(seed), pools
        self.conv, self.norm = nnx.Conv(1, channels, (3, 3), rngs=rngs), nnx.BatchNorm(channels, rngs=rngs)
        self.dropout, self.linear = nnx.Dropout(0.1, rngs=rngs), nnx.Linear(64 * channels, 4, rngs=rngs)

    def __call__(self, x):
        h = self.dropout(nnx.relu(self.norm(self.conv(x))))
        return h.mean(axis=(1, 2)) if self.pools else self.linear(h.reshape(len(h), -1))


class Equinox(eqx.Module):
    conv: eqx.nn.Conv2d
    norm: eqx.nn.BatchNorm
    dropout: eqx.nn.Dropout
    linear: eqx.nn.Linear
    pools: bool

    def __init__(self, seed, channels=8, pools=True):
        self.pools, self.linear = pools, eqx.nn.Linear(64 * channels, 4, key=jax.random.key(seed))
        self.conv = eqx.nn.Conv2d(1, channels, 3, padding=1, key=jax.random.key(seed))
        self.norm, self.dropout = eqx.nn.BatchNorm(channels, "batch", mode="batch"), eqx.nn.Dropout(0.1)

    def __call__(self, x, state, key):
        h, state = self.norm(self.conv(x.transpose(2, 0, 1)), state)
        h = self.dropout(jax.nn.relu(h), key=key)
        return h.mean(axis=(1, 2)) if self.pools else self.linear(h.ravel()), state


def flax(seed, **sizes):
    """A module in training mode that has gathered some statistics, and what it predicts."""
    module = Flax(seed, **sizes)
    module(IMAGES[:50])
    frozen = nnx.clone(module)
    frozen.eval()
    return module, frozen


def equinox(seed, **sizes):
    module, state = eqx.nn.make_with_state(Equinox)(seed, **sizes)
    _, state = jax.vmap(module, (0, None, None), (0, None), "batch")(IMAGES[:50], state, KEY)
    return eqx.Partial(module, state=state), jax.vmap(lambda x: eqx.nn.inference_mode(module)(x, state, None)[0])


def statistics(module):
    return jax.tree.leaves(module.keywords if isinstance(module, eqx.Partial) else nnx.state(module, nnx.BatchStat))


@pytest.mark.parametrize("make", [flax, equinox])
def test_dropout_acts_in_training_alone_and_anew_for_each_row_and_step(make):
    module, predict = make(0)
    np.testing.assert_allclose(apply(module, IMAGES[:5]), predict(IMAGES[:5]), atol=1e-5)
    network, same = as_network(module, trained=True, shape=(8, 8, 1)), np.tile(IMAGES[0].ravel(), (300, 1))
    first, second = jax.jit(jax.vmap(lambda key: in_training(network, key)(same)))(jax.random.split(KEY))
    assert np.all(first.std(axis=0) > 0) and np.any(first != second, axis=1).all()
    np.testing.assert_allclose(first.mean(axis=0), predict(IMAGES[:1])[0], atol=0.005)


@pytest.mark.slow
@pytest.mark.parametrize("make", [flax, equinox])
def test_a_convolutional_network_is_fine_tuned_saved_and_loaded(make, tmp_path):
    module, _ = make(0, pools=False)
    model = GPRegressor(module, fine_tune_steps=100, fine_tune_rate=0.01, validation_fraction=0.5)
    found = model.fit(IMAGES[:150], DIGIT[:150]).predict(IMAGES[150:])
    still = GPRegressor(module, fine_tune=False).fit(IMAGES[:150], DIGIT[:150]).predict(IMAGES[150:])
    assert model.n_steps_ > 0 and np.std(found - DIGIT[150:]) < 0.8 * np.std(still - DIGIT[150:])
    assert model.predict(IMAGES[150:151])[0] == pytest.approx(found[0], abs=1e-3)
    jax.tree.map(np.testing.assert_array_equal, statistics(model.stack_), statistics(module))
    with pytest.raises(ValueError, match=r"examples of shape \(8, 8, 1\)"):
        model.predict(IMAGES.transpose(0, 3, 1, 2))

    assert set(model.suggest(IMAGES[150:154], 2, "maximize", pending=IMAGES[150:152])) == {2, 3}

    save(model, path := tmp_path / "m")
    np.testing.assert_allclose(load(path, make(1, pools=False)[0]).predict(IMAGES[150:]), found, atol=1e-5)
    with pytest.raises(ValueError, match="give `load` one as `network`"):
        load(path)
    with pytest.raises(ValueError, match=r"differs from the one given.*conv"):
        load(path, make(1, channels=4)[0])


@pytest.mark.slow
def test_the_functions_take_images_too(tmp_path):
    module, recipe = (
        flax(0, pools=False)[0],
        Recipe(fine_tune_steps=50, fine_tune_rate=0.01, validation_fraction=0.5, adapt_targets=False),
    )

    def predict(x):
        fitted, _ = deep_kernel.fit(KEY, DeepKernel(module), x, DIGIT[:60], recipe)
        return deep_kernel.predict(fitted, IMAGES[60:160]).mean, fitted

    found, fitted = predict(IMAGES[:60])
    assert np.corrcoef(found, DIGIT[60:160])[0, 1] > 0.4
    assert np.corrcoef(jax.jit(lambda x: predict(x)[0])(IMAGES[:60]), found)[0, 1] > 0.8
    save(fitted, tmp_path / "m")
    np.testing.assert_allclose(
        deep_kernel.predict(load(tmp_path / "m", Flax(5, pools=False)), IMAGES[60:160]).mean, found, atol=1e-4
    )


def test_a_function_of_one_sequence_is_never_given_a_batch():
    network, sequences = jax.tree_util.Partial(lambda W, x: jnp.cumsum(x, 0) @ W, np.ones((8, 2))), IMAGES[:3, :, :, 0]
    np.testing.assert_allclose(apply(network, sequences), jax.vmap(network)(sequences).reshape(3, -1), atol=1e-5)


def test_the_engine_leaves_running_statistics_alone():
    module = nnx.BatchNorm(2, use_running_average=True, rngs=nnx.Rngs(0))
    loss = Loss(lambda key, module, batch: batch.weights @ jnp.sum(module(batch.data) ** 2, axis=1))
    found = train(Job(KEY, module, loss, optax.sgd(0.1), (np.ones((4, 2), np.float32),), epochs=2)).params
    assert np.all(found.bias[...] < 0) and np.all(found.mean[...] == 0) and np.all(found.var[...] == 1)
