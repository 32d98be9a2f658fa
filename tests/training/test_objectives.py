import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.tree_util import Partial

from drbm_gp import classrbm, gp, rbm
from drbm_gp.training import Batch
from drbm_gp.training.calibration import calibrate
from drbm_gp.training.classification import ClassifierObjective, ValidationError, sparse
from drbm_gp.training.fine_tuning import DeepKernel, Evidence, optimizer
from drbm_gp.training.hyperparameters import Hyperparameters, box
from drbm_gp.training.observations import Classification, Regression
from drbm_gp.training.perturbations import Redraw, perturb
from tests import tiny

pytestmark = pytest.mark.usefixtures("x64")
KEY, P, X, Y, UNITS = (jax.random.key(0), tiny.random_classrbm(), tiny.states(3), np.arange(8) % 3, rbm.Bernoulli())
LABELLED, UNLABELLED = (Batch((jnp.array(X), jnp.array(Y)), jnp.full(8, 1 / 8)), Batch(X[2:6], jnp.full(4, 1 / 4)))


def descent(*terms):
    weights, gradients = zip(*terms, strict=True)
    return jax.tree.map(lambda *g: -sum(w * a for w, a in zip(weights, g, strict=True)), *gradients)


def test_each_objective_is_its_weighted_sum_of_the_public_gradients():
    _, gen_key, unsup_key, _ = jax.random.split(KEY, 4)
    disc, gen = classrbm.exact_gradient(P, X, Y), classrbm.cd_gradient(gen_key, P, X, Y)
    unsup, fewer = (classrbm.unlabeled_gradient(unsup_key, P, X[2:6]), classrbm.cd_gradient(gen_key, P, X[:3], Y[:3]))
    cases = [
        ({}, [(1, disc)]),
        ({"gen": 0.0}, [(1, disc)]),
        ({"gen": 0.3}, [(1, disc), (0.3, gen)]),
        ({"gen": 0.3, "gen_rows": 3}, [(1, disc), (0.3, fewer)]),
        ({"disc": None, "gen": 1.0, "unsup": 0.5}, [(1, gen), (0.5, unsup)]),
        ({"gen": 0.3, "unsup": 0.5}, [(1, disc), (0.3, gen), (0.5, unsup)]),
    ]
    for settings, terms in cases:
        gradient, _, log_loss = jax.jit(ClassifierObjective(UNITS, **settings))(KEY, P, None, LABELLED, UNLABELLED)
        tiny.assert_trees_close(gradient, descent(*terms), atol=1e-7)
        np.testing.assert_allclose(log_loss, -classrbm.log_posterior(P, X)[np.arange(8), Y].mean())


def test_the_adversarial_objective_trains_where_the_loss_rises_fastest():
    slope = jax.grad(lambda x: -classrbm.log_posterior(P, x)[np.arange(8), Y].sum())(X)
    moved = X + 0.2 * np.linalg.norm(X, axis=1, keepdims=True) * slope / np.linalg.norm(slope, axis=1, keepdims=True)
    np.testing.assert_allclose(perturb(KEY, X, lambda x: 1e-25 * slope, None, 0.2), moved, atol=1e-4)
    gradient = ClassifierObjective(UNITS, adversarial=0.2)(KEY, P, None, LABELLED)[0]
    tiny.assert_trees_close(gradient, descent((1, classrbm.exact_gradient(P, moved, Y))))


def test_delta_comes_off_the_hidden_biases_alone():
    sgd = sparse(Partial(optax.sgd, 0.1), 0.01, 0.0, 10.0)
    updates, _ = sgd.update(P, sgd.init(P), P)
    tiny.assert_trees_close(updates, descent((0.1, P))._replace(c=-0.1 * P.c - 0.01))


def test_validation_counts_errors_across_blocks():
    x, y = np.tile(X, (40, 1))[:301], np.arange(301) % 3
    errors = (classrbm.log_posterior(P, x).argmax(1) != y).sum()
    assert errors < 301 * ValidationError(UNITS, x, y)(P) < errors + 0.5


@pytest.mark.parametrize("observations", [Regression(), Classification(tolerance=1e-9)], ids=["regression", "EP"])
def test_fine_tuning_follows_the_evidence_and_padding_adds_nothing(observations):
    model = DeepKernel((tiny.random_rbm(hidden=4, scale=2),), Hyperparameters(*np.log([2.0, 0.5, 0.1])))
    y, rows = jnp.array(2.0 * (Y == 1) - 1), jnp.arange(8)

    def loss(m):
        K = gp.kernel(rbm.features(rbm.Stack(m.layers), X[:7]), alpha=m.hyper.alpha, beta=m.hyper.beta)
        if observations.noisy:
            return -gp.log_marginal(K + m.hyper.noise * jnp.eye(7), y[:7]) / 7
        return -gp.ep(K, y[:7], tolerance=1e-9).log_evidence / 7

    batch = Batch((X, y, rows.at[7].set(0)), (rows < 7) / 7)
    gradient, warm, _ = jax.jit(Evidence(observations, UNITS))(KEY, model, observations.cold(y), batch)
    tiny.assert_trees_close(gradient, jax.grad(loss)(model), atol=1e-7)
    if warm is not None:
        assert np.all(warm.tau[:7] > 0) and warm.tau[7] == 0


def test_adversarial_fine_tuning_follows_the_evidence_where_it_falls_fastest():
    model = DeepKernel((tiny.random_rbm(hidden=4, scale=2),), Hyperparameters(*np.log([2.0, 0.5, 0.1])))

    def loss(m, x):
        K = gp.kernel(rbm.features(rbm.Stack(m.layers), x), alpha=m.hyper.alpha, beta=m.hyper.beta)
        return -gp.log_marginal(K + m.hyper.noise * jnp.eye(8), 1.0 * Y) / 8

    slope = jax.grad(loss, 1)(model, X)
    moved = X + 0.1 * np.linalg.norm(X, axis=1, keepdims=True) * slope / np.linalg.norm(slope, axis=1, keepdims=True)
    objective = Evidence(Regression(), UNITS, adversarial=0.1)
    gradient = jax.jit(objective)(KEY, model, None, Batch((X, 1.0 * Y, jnp.arange(8)), jnp.full(8, 1 / 8)))[0]
    tiny.assert_trees_close(gradient, jax.grad(loss)(model, moved), atol=1e-7)


def test_one_huge_gradient_does_not_stall_fine_tuning():
    model = DeepKernel((tiny.random_rbm(),), Hyperparameters(*jnp.zeros(3)))
    adam = optimizer(0.01, 0.0, 100.0, *box(model.hyper))
    state, update = adam.init(model), jax.jit(adam.update)
    for size in [1e6] + [1.0] * 50:
        updates, state = update(optax.tree.full_like(model, size), state, model)
    np.testing.assert_allclose(updates.layers[0].W, -0.01, rtol=0.01)


def test_redrawn_rows_fall_back_to_the_nearest_mode_of_the_network():
    modes = np.repeat(np.eye(2), 4, axis=1)
    stack = rbm.Stack((rbm.Params(W=20 * (2 * modes - 1), b=np.zeros(8), c=np.full(2, -20.0)),))
    flawed = np.tile(modes * [0, 1, 1, 1, 1, 1, 1, 0], (200, 1))
    found = np.round(Redraw(stack, 2)(KEY, flawed), 3)
    mended, kept = np.all(found == np.tile(modes, (200, 1)), axis=1), np.all(found == flawed, axis=1)
    assert np.all(mended | kept) and 0.6 < mended.mean() < 0.8


def test_calibration_recovers_the_true_variance():
    rng = np.random.default_rng(0)
    variance = rng.uniform(0, 0.01, 20_000)
    y = rng.normal(0, np.sqrt(50 * variance + 0.1))
    found = calibrate(Regression(), gp.Moments(np.zeros_like(y), variance), y)
    np.testing.assert_allclose(found, [1, 50, 0.1], rtol=0.1)


def test_calibration_tempers_an_overconfident_classifier():
    rng = np.random.default_rng(0)
    f = rng.normal(0, 2, 5000)
    y = np.where(rng.logistic(f) > 0, 1.0, -1.0)
    assert calibrate(Classification(), gp.Moments(4 * f, np.full_like(f, 1e-3)), y).mean_scale == pytest.approx(
        0.25, rel=0.1
    )
