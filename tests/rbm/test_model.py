import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from drbm_gp import rbm
from drbm_gp.rbm import noise
from tests import tiny

pytestmark = pytest.mark.usefixtures("x64")
FAMILIES = ["bernoulli", "gaussian", "poisson"]
P, H, KEY = tiny.random_rbm(), tiny.states(2), jax.random.key(0)


@pytest.mark.parametrize("family", FAMILIES)
def test_energy_free_energy_and_hidden_conditional_match_enumeration(family):
    x, units = tiny.INPUT[family], tiny.units(family)
    energies = np.array([tiny.paper_energy(family, P, x, h) for h in H])
    np.testing.assert_allclose(rbm.energy(P, x, H, units), energies)
    np.testing.assert_allclose(rbm.free_energy(P, x, units), -logsumexp(-energies))
    np.testing.assert_allclose(rbm.hidden_mean(P, x, units), softmax(-energies) @ H)


@pytest.mark.parametrize("family", FAMILIES)
def test_visible_conditional_and_its_sampler_match_enumeration(family):
    grid = np.stack(np.meshgrid(*(np.linspace(-7, 7, 21) * s for s in tiny.SIGMA)), -1).reshape(-1, 3) + P.b
    xs = {"bernoulli": tiny.states(3), "gaussian": grid, "poisson": tiny.documents(3, 3)}[family]
    p = softmax([-tiny.paper_energy(family, P, x, H[3]) for x in xs])
    mean = rbm.visible_mean(P, H[3], tiny.units(family), like=tiny.INPUT[family])
    np.testing.assert_allclose(mean, p @ xs, atol=1e-5)
    draws = tiny.units(family).sample(KEY, jnp.tile(mean, (20_000, 1)))
    np.testing.assert_allclose(draws.mean(0), mean, atol=0.05)
    np.testing.assert_allclose(draws.var(0), p @ (xs - p @ xs) ** 2, rtol=0.06)


def test_the_papers_poisson_sampler_keeps_the_length_only_on_average():
    lengths = rbm.Poisson().sample(KEY, jnp.tile(jnp.array([1.0, 2, 3]), (20_000, 1))).sum(1)
    np.testing.assert_allclose([lengths.mean(), lengths.var()], 6, rtol=0.04)


@pytest.mark.parametrize("family", FAMILIES)
def test_compiled_and_mapped_equal_eager(family):
    x, units = np.stack([tiny.INPUT[family]] * 2), tiny.units(family)
    models = jax.tree.map(lambda *a: np.stack(a), P, tiny.random_rbm(1))

    def everything(params, units):
        return (
            rbm.free_energy(params, x, units),
            rbm.gibbs_step(KEY, params, x, units),
            rbm.cd_gradient(KEY, params, x, units, k=2),
        )

    mapped = jax.jit(jax.vmap(everything, (0, None)))(models, units)
    tiny.assert_trees_close(jax.tree.map(lambda a: a[0], mapped), everything(P, units))


@pytest.mark.parametrize("family", FAMILIES)
def test_long_chains_give_the_exact_likelihood_gradient_on_average(family):
    x, units, p0 = tiny.INPUT[family], tiny.units(family), tiny.random_rbm(scale=0.6)

    def log_likelihood(p):
        if family == "gaussian":  # each h contributes a Gaussian integral
            field = H @ p.W
            log_z = jax.nn.logsumexp(H @ p.c + field @ (p.b / tiny.SIGMA) + (field**2).sum(1) / 2)
        else:
            xs = tiny.states(3) if family == "bernoulli" else tiny.documents(3, 3)
            log_z = jax.nn.logsumexp(-rbm.free_energy(p, xs, units))
        return -rbm.free_energy(p, x, units) - log_z

    estimate = rbm.cd_gradient(KEY, p0, np.tile(x, (20_000, 1)), units, k=12)
    tiny.assert_trees_close(estimate, jax.grad(log_likelihood)(p0), atol=0.04)


def test_samples_from_a_stack_follow_the_deep_belief_net():
    top, xs = tiny.random_rbm(1, visible=2, hidden=2), tiny.states(3)
    prior = softmax([logsumexp([-tiny.paper_energy("bernoulli", top, v, h) for h in H]) for v in H])
    expected = sum(
        w * softmax([-tiny.paper_energy("bernoulli", P, x, h) for x in xs]) for w, h in zip(prior, H, strict=True)
    )
    drawn = rbm.sample(KEY, rbm.Stack((P, top)), np.zeros((20_000, 3)), k=10)
    np.testing.assert_allclose(np.bincount(np.asarray(drawn @ np.array([4, 2, 1]), int)) / 20_000, expected, atol=0.012)


def test_features_and_reconstructions_chain_the_conditionals():
    top, x = tiny.random_rbm(1, visible=2, hidden=4), tiny.INPUT["gaussian"]
    stack, g = rbm.Stack((P, top), rbm.Gaussian(tiny.SIGMA)), jax.nn.sigmoid
    f = g(top.c + top.W @ g(P.c + P.W @ (x / tiny.SIGMA)))
    np.testing.assert_allclose(rbm.features(stack, x), f)
    np.testing.assert_allclose(rbm.reconstruct(stack, x), P.b + tiny.SIGMA * (g(top.b + f @ top.W) @ P.W))


def test_dropout_keeps_the_mean():
    dropped = noise.dropout(KEY, jnp.ones(40_000), 0.25)
    np.testing.assert_allclose([dropped.mean(), (dropped == 0).mean()], [1, 0.25], atol=0.01)
