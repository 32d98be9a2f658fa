import jax
import jax.numpy as jnp
import numpy as np
import pytest

from drbm_gp import classrbm, rbm
from drbm_gp.classrbm import multilabel
from drbm_gp.engine import Batch
from drbm_gp.training.classification import Chains, ClassifierObjective
from tests import tiny

pytestmark = pytest.mark.usefixtures("x64")
P, X, SETS, H = tiny.random_classrbm(), tiny.states(3)[[5, 3, 6]], tiny.states(3), tiny.states(2)
KNOWN = np.array([[1, 0, 1], [np.nan, 1, np.nan], [np.nan] * 3])
AGREE = np.all(np.isnan(KNOWN[:, None]) | (KNOWN[:, None] == SETS), axis=-1)


def joint(p, x, sets=SETS):
    """exp(−E) for each row of x, set of labels and hidden state."""
    inputs = (x @ p.b)[:, None, None] + ((x @ p.W.T + p.c) @ H.T)[:, None]
    return jnp.exp(inputs + (sets @ p.d)[:, None] + sets @ p.U.T @ H.T)


def listed_log_likelihood(p):
    weights = joint(p, X).sum(-1)
    return jnp.log((weights * AGREE).sum(1) / weights.sum(1))


def test_exact_inference_matches_enumeration_with_missing_labels():
    weights = joint(P, X) * AGREE[..., None]
    weights /= weights.sum((1, 2), keepdims=True)
    tiny.assert_trees_close(jax.jit(multilabel.marginals)(P, X, KNOWN), (weights.sum(2) @ SETS, weights.sum(1) @ H))
    np.testing.assert_allclose(multilabel.log_likelihood(P, X, KNOWN), listed_log_likelihood(P), atol=1e-12)
    expected = jax.grad(lambda p: listed_log_likelihood(p).mean())(P)
    tiny.assert_trees_close(jax.jit(multilabel.gradient)(P, X, KNOWN), expected)


def test_mean_field_keeps_known_labels_and_is_right_for_weak_couplings():
    weak = P._replace(U=0.2 * P.U)
    exact, approximate = (multilabel.marginals(weak, X, KNOWN, exact=e) for e in (True, False))
    np.testing.assert_array_equal(approximate.y[0], KNOWN[0])
    tiny.assert_trees_close(approximate, exact, atol=2e-3)
    tiny.assert_trees_close(*(multilabel.gradient(weak, X, KNOWN, exact=e) for e in (True, False)), atol=0.02)


@pytest.mark.parametrize("persistent", [False, True])
def test_the_generative_update_tends_to_the_gradient_of_the_joint_likelihood(persistent):
    def loss(p):
        return jnp.log(joint(p, tiny.states(3)).sum()) - jnp.log((joint(p, X).sum(-1) * AGREE).sum(1)).mean()

    batch = Batch((np.tile(X, (8000, 1)), np.tile(KNOWN, (8000, 1))), np.full(24_000, 1 / 24_000))
    objective = ClassifierObjective(rbm.Bernoulli(), exact=True, disc=None, gen=1.0, k=1 if persistent else 15)
    tiny.assert_trees_close(settled(objective, batch, persistent), jax.grad(loss)(P), atol=0.015)


def test_persistent_chains_over_classes_reach_the_exact_gradient():
    def loss(p):
        return jnp.log(joint(p, tiny.states(3), np.eye(3)).sum() / joint(p, X[:1], np.eye(3)[:1]).sum())

    batch = Batch((np.tile(X[0], (24_000, 1)), np.zeros(24_000, int)), np.full(24_000, 1 / 24_000))
    found = settled(ClassifierObjective(rbm.Bernoulli(), disc=None, gen=1.0), batch, persistent=True)
    assert isinstance(found, classrbm.Params)
    tiny.assert_trees_close(found, jax.grad(loss)(P), atol=0.015)


def settled(objective, batch, persistent):
    carry, step = Chains(np.zeros((24_000, 2)) if persistent else None), jax.jit(objective)
    for i in range(15 if persistent else 1):
        gradient, carry, _ = step(jax.random.key(i), P, carry, batch)
    return gradient
