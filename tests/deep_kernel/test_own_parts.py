"""A researcher changes one part of a fit, and keeps the rest."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.tree_util import Partial
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from drbm_gp import deep_kernel, gp, rbm
from drbm_gp.deep_kernel import DeepKernel, Recipe
from tests import tiny

pytestmark = pytest.mark.usefixtures("x64")
KEY, RNG = jax.random.key(0), np.random.default_rng(0)
X = RNG.uniform(-3, 3, (60, 1))
Y = np.sin(2 * X[:, 0]) + 0.2 * RNG.normal(size=60)
Y = (Y - Y.mean()) / Y.std()
PLAIN = Recipe(adapt_targets=False)


@pytest.fixture(scope="module")
def best():
    """log α, log β and log σ² as scikit-learn finds them."""
    theta = GaussianProcessRegressor(1 * kernels.RBF(0.5) + kernels.WhiteKernel(0.1)).fit(X, Y).kernel_.theta
    return theta * [1, 2, 1]


def parameters(model):
    return np.array(jax.tree.leaves((model.kernel, model.likelihood)))


def test_a_loop_of_ones_own_trains_what_init_gives(best):
    model, adam = deep_kernel.init(DeepKernel(), X, Y), optax.adam(0.05)

    def step(state, _):
        model, moments = state
        updates, moments = adam.update(jax.grad(lambda model: -deep_kernel.log_evidence(model, X, Y))(model), moments)
        return (optax.apply_updates(model, updates), moments), None

    (model, _), _ = jax.lax.scan(step, (model, adam.init(model)), length=600)
    np.testing.assert_allclose(parameters(model), best, atol=0.02)


@pytest.mark.slow
def test_any_optimiser_reaches_the_same_optimum(best):
    lion = optax.lion(optax.cosine_decay_schedule(0.05, 400), b1=0.5, b2=0.5, weight_decay=0)
    fitted, _ = deep_kernel.fit(KEY, DeepKernel(), X, Y, PLAIN._replace(max_iter=400), optimizer=lion)
    np.testing.assert_allclose(parameters(fitted.model), best, atol=0.05)
    still, _ = deep_kernel.fit(KEY, DeepKernel(), X, Y, PLAIN, optimizer=optax.sgd(0.0))
    np.testing.assert_allclose(parameters(still.model), parameters(deep_kernel.init(DeepKernel(), X, Y)))


@pytest.mark.slow
def test_an_objective_and_a_prior_of_ones_own_are_what_is_maximised():
    def left_out(model, x, y, known):
        latent = deep_kernel.condition(model, x, y, known=known)[1].left_out
        return model.likelihood.log_predictive(latent, y).sum(where=known)

    def prior(model):
        return -10 * (model.kernel.log_beta + 2) ** 2

    fitted, _ = deep_kernel.fit(KEY, DeepKernel(), X, Y, PLAIN, objective=left_out, prior=prior)
    slope = jax.grad(lambda model: left_out(model, X, Y, np.ones(60, bool)) + prior(model))(fitted.model)
    usual = jax.grad(deep_kernel.log_evidence)(fitted.model, X, Y)
    assert np.abs(parameters(slope)).max() < 0.05 and np.abs(parameters(usual)).max() > 1


def test_a_fixed_parameter_stays_and_the_others_are_the_best_beside_it():
    model = DeepKernel(kernel=gp.kernels.Gaussian(log_beta=np.log(0.25)))
    fitted, _ = deep_kernel.fit(KEY, model, X, Y, PLAIN, fixed=["kernel.log_beta"])
    peer = GaussianProcessRegressor(1 * kernels.RBF(0.5, "fixed") + kernels.WhiteKernel(0.1)).fit(X, Y).kernel_.theta
    np.testing.assert_allclose(parameters(fitted.model), [peer[0], np.log(0.25), peer[1]], atol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("verbose", [False, True], ids=["one program", "jobs"])
def test_a_fixed_layer_stays_under_an_optimiser_that_decays_weights(verbose):
    (x, y), layers = tiny.curve(60), (tiny.random_rbm(hidden=4), tiny.random_rbm(1, visible=4))
    model, recipe = DeepKernel(rbm.Stack(layers, rbm.Gaussian(1.0))), deep_kernel.PAPER
    own = {"optimizer": optax.adamw(0.03, weight_decay=0.1), "fixed": ["network.layers[0]"], "verbose": verbose}
    first, second = deep_kernel.fit(KEY, model, x, y, recipe, **own)[0].model.network.layers
    tiny.assert_trees_close(first, layers[0], atol=1e-7)
    assert np.abs(second.W - layers[1].W).max() > 0.1


@pytest.mark.slow
def test_a_mean_function_is_fitted_in_the_units_of_y_and_holds_far_from_the_data():
    line = Partial(lambda weights, x: weights[0] * x + weights[1], jnp.array([20.0, 0.0]))
    fitted, _ = deep_kernel.fit(KEY, DeepKernel(mean=line), X, 30 * X[:, 0] + 7 + Y)
    far = deep_kernel.predict(fitted, np.array([[100.0]])).mean
    slope, intercept = jax.tree.leaves(fitted.model.mean.network)[0]
    assert far == pytest.approx(3007, rel=0.02) and far == pytest.approx(100 * slope + intercept)
