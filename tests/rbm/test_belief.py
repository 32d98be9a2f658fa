"""A belief net of three tiny layers, against the list of all its states."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from drbm_gp import rbm
from tests import tiny

pytestmark = pytest.mark.usefixtures("x64")
KEY, RNG = jax.random.key(0), np.random.default_rng(0)
X, FIRST, SECOND = (tiny.states(n).astype(float) for n in (3, 2, 2))


def layer(hidden, visible):
    return rbm.Params(RNG.normal(0, 0.8, (hidden, visible)), RNG.normal(0, 0.5, visible), RNG.normal(0, 0.5, hidden))


NET = rbm.BeliefNet(layer(3, 2), (layer(2, 3), layer(2, 2)), (layer(2, 3), layer(2, 2)))


def log_bits(states, logits):
    """Of each state under each row of logits."""
    return jax.nn.log_sigmoid(logits) @ states.T + jax.nn.log_sigmoid(-logits) @ (1 - states.T)


def listed(net):
    """log p(x, s₁, s₂) and log q(s₁, s₂ | x), with an axis for each."""
    (g1, g2), (r1, r2) = net.generative, net.recognition
    top = jax.nn.log_softmax(SECOND @ net.top.b + jax.nn.softplus(SECOND @ net.top.W.T + net.top.c).sum(axis=1))
    log_p = log_bits(X, FIRST @ g1.W + g1.b).T[:, :, None] + log_bits(FIRST, SECOND @ g2.W + g2.b).T + top
    return log_p, log_bits(FIRST, X @ r1.W.T + r1.c)[:, :, None] + log_bits(SECOND, FIRST @ r2.W.T + r2.c)


def test_the_bounds_rise_from_the_variational_one_to_the_likelihood():
    (log_p, log_q), log_Z = listed(NET), rbm.log_partition(NET.top)
    exact, variational = jax.nn.logsumexp(log_p, axis=(1, 2)), jnp.sum(jnp.exp(log_q) * (log_p - log_q), axis=(1, 2))
    np.testing.assert_allclose(rbm.variational_bound(KEY, NET, X, log_Z, samples=20_000), variational, atol=0.05)
    np.testing.assert_allclose(rbm.importance_weighted_bound(KEY, NET, X, log_Z, samples=50_000), exact, atol=0.05)
    few = rbm.importance_weighted_bound(KEY, NET, np.tile(X, (2000, 1)), log_Z, samples=3).reshape(-1, 8).mean(axis=0)
    assert np.all(variational + 0.05 < few) and np.all(few + 0.05 < exact)


@pytest.mark.parametrize(
    ("units", "hidden", "x"),
    [
        (rbm.Bernoulli(), rbm.Rectified(), X),
        (rbm.Gaussian(0.7), rbm.Bernoulli(), RNG.normal(size=(8, 3))),
        (rbm.Poisson(), rbm.Bernoulli(), tiny.documents(3, 3)),
    ],
)
def test_under_an_rbms_own_prior_the_bound_is_its_likelihood(units, hidden, x):
    """Given x, every draw then has the same weight."""
    params, length = NET.generative[0], 3.0
    h = rbm.hidden_sample(KEY, params, x, units, hidden)
    log_prior = h @ params.c - hidden.potential(h).sum(axis=1) + units.log_normalizer(params.b, h @ params.W, length)
    net = rbm.belief_net((params, layer(1, 2)))
    terms = (f(net, (x, h), units, hidden) for f in (rbm.belief.log_generative, rbm.belief.log_recognition))
    np.testing.assert_allclose(log_prior + next(terms) - next(terms), -rbm.free_energy(params, x, units, hidden))


@pytest.mark.parametrize("chains", [None, np.zeros((40_000, 3))])
def test_up_down_climbs_the_bound_and_teaches_recognition_the_models_dreams(chains):
    p, q = map(jnp.exp, listed(NET))
    expected = jax.grad(lambda net: jnp.sum(q[5] * listed(net)[0][5]) + jnp.sum(p * listed(net)[1]))(NET)
    found, _, _ = rbm.up_down_gradient(KEY, NET, np.tile(X[5], (40_000, 1)), k=15, chains=chains)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=0.012), found, expected)
