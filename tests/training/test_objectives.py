import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.tree_util import Partial

from drbm_gp import classrbm, rbm
from drbm_gp.engine import Batch
from drbm_gp.rbm.perturbations import Redraw, perturb
from drbm_gp.training.classification import Chains, ClassifierObjective, ValidationError, guess, sparse
from drbm_gp.training.contrastive import ContrastiveDivergence
from tests import tiny

pytestmark = pytest.mark.usefixtures("x64")
KEY, P, X, Y, UNITS = (jax.random.key(0), tiny.random_classrbm(), tiny.states(3), np.arange(8) % 3, rbm.Bernoulli())
LABELLED, UNLABELLED = (Batch((jnp.array(X), jnp.array(Y)), jnp.full(8, 1 / 8)), Batch(X[2:6], jnp.full(4, 1 / 4)))


def descent(*terms):
    weights, gradients = zip(*terms, strict=True)
    return jax.tree.map(lambda *g: -sum(w * a for w, a in zip(weights, g, strict=True)), *gradients)


@pytest.mark.slow
def test_each_objective_is_its_weighted_sum_of_the_public_gradients():
    _, gen_key, unsup_key, _ = jax.random.split(KEY, 4)
    disc, gen = classrbm.exact_gradient(P, X, Y), classrbm.cd_gradient(gen_key, P, X, Y)
    unsup, fewer = (classrbm.unlabeled_gradient(unsup_key, P, X[2:6]), classrbm.cd_gradient(gen_key, P, X[:3], Y[:3]))
    cases = [
        ({}, [(1, disc)]),
        ({"gen": 0.0}, [(1, disc)]),
        ({"gen": 0.3}, [(1, disc), (0.3, gen)]),
        ({"disc": 2.0, "gen": 0.3, "gen_rows": 8}, [(2, disc), (0.3, gen)]),
        ({"gen": 0.3, "gen_rows": 3}, [(1, disc), (0.3, fewer)]),
        ({"disc": None, "gen": 1.0, "unsup": 0.5}, [(1, gen), (0.5, unsup)]),
        ({"gen": 0.3, "unsup": 0.5}, [(1, disc), (0.3, gen), (0.5, unsup)]),
    ]
    for settings, terms in cases:
        gradient, _, log_loss = jax.jit(ClassifierObjective(UNITS, **settings))(KEY, P, Chains(), LABELLED, UNLABELLED)
        tiny.assert_trees_close(gradient, descent(*terms), atol=1e-7)
        np.testing.assert_allclose(log_loss, -classrbm.log_posterior(P, X)[np.arange(8), Y].mean())


def test_the_adversarial_objective_trains_where_the_loss_rises_fastest():
    slope = jax.grad(lambda x: -classrbm.log_posterior(P, x)[np.arange(8), Y].sum())(X)
    moved = X + 0.2 * np.linalg.norm(X, axis=1, keepdims=True) * slope / np.linalg.norm(slope, axis=1, keepdims=True)
    np.testing.assert_allclose(perturb(KEY, X, lambda x: 1e-25 * slope, None, 0.2), moved, atol=1e-4)
    gradient = ClassifierObjective(UNITS, adversarial=0.2)(KEY, P, Chains(), LABELLED)[0]
    tiny.assert_trees_close(gradient, descent((1, classrbm.exact_gradient(P, moved, Y))))


def test_delta_comes_off_the_hidden_biases_alone():
    sgd = sparse(Partial(optax.sgd, 0.1), 0.01, 0.0, 10.0)
    updates, _ = sgd.update(P, sgd.init(P), P)
    tiny.assert_trees_close(updates, descent((0.1, P))._replace(c=-0.1 * P.c - 0.01))


def test_validation_counts_errors_across_blocks():
    x, y = np.tile(X, (40, 1))[:301], np.arange(301) % 3
    errors = (classrbm.log_posterior(P, x).argmax(1) != y).sum()
    assert errors < 301 * ValidationError(UNITS, x, y)(P) < errors + 0.5


def test_redrawn_rows_fall_back_to_the_nearest_mode_of_the_network():
    modes = np.repeat(np.eye(2), 4, axis=1)
    stack = rbm.Stack((rbm.Params(W=20 * (2 * modes - 1), b=np.zeros(8), c=np.full(2, -20.0)),))
    flawed = np.tile(modes * [0, 1, 1, 1, 1, 1, 1, 0], (200, 1))
    found = np.round(Redraw(stack, 2)(KEY, flawed), 3)
    mended, kept = np.all(found == np.tile(modes, (200, 1)), axis=1), np.all(found == flawed, axis=1)
    assert np.all(mended | kept) and 0.6 < mended.mean() < 0.8


def test_persistent_chains_use_the_public_gradient():
    chains = Chains(jnp.zeros((8, 2)), jnp.ones((4, 2)))
    _, gen_key, unsup_key, _ = jax.random.split(KEY, 4)
    gen, unsup = (
        classrbm.persistent_gradient(*given)
        for given in [(gen_key, P, X, Y, chains[0]), (unsup_key, P, X[2:6], None, chains[1])]
    )
    gradient, after, _ = ClassifierObjective(UNITS, None, 1.0, 0.5)(KEY, P, chains, LABELLED, UNLABELLED)
    tiny.assert_trees_close((gradient, after), (descent((1, gen[0]), (0.5, unsup[0])), (gen[1], unsup[1])))


def test_pretraining_uses_the_public_gradient():
    params, batch = tiny.random_rbm(), Batch(jnp.array(X), jnp.full(8, 1 / 8))
    gradient = ContrastiveDivergence(rbm.Stack(()), 1.0, k=2)(KEY, params, None, batch)[0]
    tiny.assert_trees_close(gradient, descent((1, rbm.cd_gradient(KEY, params, X, k=2, mean_field=True))))


def test_self_training_adds_the_exact_gradient_of_its_own_guesses():
    y = guess(jax.random.split(jax.random.split(KEY, 4)[3])[0], P, UNITS, LABELLED, UNLABELLED)
    gradient = ClassifierObjective(UNITS, 1.0, None, 0.0, 0.7)(KEY, P, Chains(), LABELLED, UNLABELLED)[0]
    terms = (1, classrbm.exact_gradient(P, X, Y)), (0.7, classrbm.exact_gradient(P, X[2:6], y))
    tiny.assert_trees_close(gradient, descent(*terms))


def test_guesses_come_in_the_proportions_of_the_labels_however_biased_the_model():
    many, biased = Batch(np.tile(X, (1000, 1)), jnp.full(8000, 1 / 8000)), P._replace(d=np.array([0, 0, 3.0]))
    assert classrbm.log_posterior(biased, X).argmax(axis=1).tolist() == [2] * 8
    shares = np.bincount(guess(KEY, biased, UNITS, LABELLED, many)) / 8000
    np.testing.assert_allclose(shares, [3 / 8, 3 / 8, 2 / 8], atol=0.02)
