import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from drbm_gp import classrbm
from drbm_gp.classrbm import posterior
from tests import tiny

pytestmark = pytest.mark.usefixtures("x64")
FAMILIES = ["bernoulli", "gaussian", "poisson"]
P, H, XS, KEY = tiny.random_classrbm(), tiny.states(2), tiny.states(3), jax.random.key(0)


def log_joint(p, x, family="bernoulli"):
    """−E(y, x, h) for every class and hidden state."""
    return jnp.stack([p.d + h @ p.U - tiny.paper_energy(family, p, x, h) for h in H], axis=1)


def log_z(p):
    return jax.nn.logsumexp(jnp.stack([log_joint(p, x) for x in XS]))


@pytest.mark.parametrize("family", FAMILIES)
def test_energy_conditionals_and_posterior_match_enumeration(family):
    x, units = tiny.INPUT[family], tiny.units(family)
    table = np.asarray(log_joint(P, x, family))
    np.testing.assert_allclose(classrbm.energy(P, x, 1, H, units), -table[1])
    np.testing.assert_allclose(classrbm.free_energy(P, x, np.arange(3), units), -logsumexp(table, axis=1))
    np.testing.assert_allclose(classrbm.hidden_mean(P, x, 2, units), softmax(table[2]) @ H)
    np.testing.assert_allclose(np.exp(classrbm.log_class_probabilities(P, H)), softmax(table, axis=0).T)
    np.testing.assert_allclose(np.exp(classrbm.log_posterior(P, x, units)), softmax(table).sum(1))
    np.testing.assert_allclose(classrbm.hidden_posterior(P, x, units), softmax(table).sum(0) @ H)


def test_visible_conditional_matches_enumeration():
    np.testing.assert_allclose(classrbm.visible_mean(P, H[2]), softmax([log_joint(P, x)[0, 2] for x in XS]) @ XS)


@pytest.mark.parametrize("family", FAMILIES)
def test_exact_gradient_matches_enumeration_and_autodiff(family):
    x, units = tiny.INPUT[family], tiny.units(family)
    gradient = classrbm.exact_gradient(P, x, 1, units)
    enumerated = jax.grad(
        lambda p: jax.nn.logsumexp(log_joint(p, x, family)[1]) - jax.nn.logsumexp(log_joint(p, x, family))
    )
    tiny.assert_trees_close(gradient, enumerated(P))
    tiny.assert_trees_close(gradient, jax.grad(lambda p: classrbm.log_posterior(p, x, units)[1])(P))


@pytest.mark.parametrize(("w_scale", "u_scale"), [(1, 1), (1000, 1), (1000, 20), (1000, 1000)])
def test_exact_gradient_of_a_batch_is_the_mean_even_for_huge_weights(w_scale, u_scale):
    p, y = P._replace(W=w_scale * P.W, U=u_scale * P.U), np.arange(8) % 3
    expected = jax.grad(lambda p: classrbm.log_posterior(p, XS)[np.arange(8), y].mean())(p)
    tiny.assert_trees_close(classrbm.exact_gradient(p, XS, y), expected)
    narrow = jax.tree.map(np.float32, (p, XS))
    tiny.assert_trees_close(classrbm.exact_gradient(*narrow, y), expected, atol=1e-4)


def test_factored_expectations_equal_the_plain_ones_for_many_classes():
    p, a = (tiny.random_classrbm(hidden=5, classes=40, scale=3), 30 * np.random.default_rng(0).normal(size=(4, 5)))
    tiny.assert_trees_close(
        *(f(p, a, np.arange(4.0)) for f in (posterior.factored_expectations, posterior.plain_expectations))
    )


@pytest.mark.parametrize("weight", [19.9, 25.0])
def test_expectations_stay_exact_in_float32_where_the_factored_route_ends(weight):
    U = np.tile(np.float32([weight, -weight, 0]), (8, 1))
    p = classrbm.Params(None, U, None, None, np.float32([-8 * weight, 8 * weight, 0]))
    a, weights = np.repeat(np.float32([[100], [30], [-100]]), 8, axis=1), np.ones(3, np.float32)
    found, expected = (f(p, a, weights) for f in (posterior.expectations, posterior.plain_expectations))
    tiny.assert_trees_close(found, expected, atol=1e-3)


def test_compiled_and_mapped_equal_eager():
    models, y = [P, P._replace(U=1000 * P.U)], np.arange(8) % 3

    def everything(p):
        return (
            classrbm.exact_gradient(p, XS, y),
            classrbm.cd_gradient(KEY, p, XS, y),
            classrbm.unlabeled_gradient(KEY, p, XS),
        )

    mapped = jax.jit(jax.vmap(everything))(jax.tree.map(lambda *a: np.stack(a), *models))
    for i, p in enumerate(models):
        tiny.assert_trees_close(jax.tree.map(lambda a, i=i: a[i], mapped), everything(p))
    assert classrbm.log_posterior(P, XS.reshape(2, 4, 3)).shape == (2, 4, 3)


def test_long_chains_give_the_exact_gradient_of_the_joint_on_average():
    exact = jax.grad(lambda p: jax.nn.logsumexp(log_joint(p, XS[5])[2]) - log_z(p))(P)
    estimate = classrbm.cd_gradient(KEY, P, np.tile(XS[5], (20_000, 1)), np.full(20_000, 2), k=12)
    tiny.assert_trees_close(estimate, exact, atol=0.015)


def test_the_expected_unlabelled_update_is_the_exact_gradient_of_log_p_x():
    exact = jax.grad(lambda p: jax.nn.logsumexp(log_joint(p, XS[5])) - log_z(p))(P)
    tiny.assert_trees_close(classrbm.unlabeled_gradient(KEY, P, np.tile(XS[5], (20_000, 1)), k=12), exact, atol=0.015)


def test_one_cd_step_is_the_posters_update():
    (x1,), (y1,) = classrbm.gibbs_chain(KEY, P, XS[5:6], np.array([2]))

    def slope(x, y):
        h = jax.nn.sigmoid(P.c + P.W @ x + P.U[:, y])
        return jax.grad(classrbm.energy)(P, x, y, h)

    tiny.assert_trees_close(
        classrbm.cd_gradient(KEY, P, XS[5], 2), jax.tree.map(jnp.subtract, slope(x1, y1), slope(XS[5], 2))
    )


def test_inputs_sampled_for_a_class_follow_p_x_given_y():
    drawn = classrbm.sample_inputs(KEY, P, np.zeros((20_000, 3)), np.ones(20_000, int), k=10)
    expected = softmax([logsumexp(log_joint(P, x)[1]) for x in XS])
    np.testing.assert_allclose(np.bincount(np.asarray(drawn @ np.array([4, 2, 1]), int)) / 20_000, expected, atol=0.012)
