"""Categorical and mixed units, centring, tempering and conditioning, against sums over every state."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from drbm_gp import classrbm, rbm
from tests import tiny

pytestmark = pytest.mark.usefixtures("x64")
KEY, SIGMA, GRID = jax.random.key(0), 0.7, np.linspace(-9, 9, 181)
H = tiny.states(3)


def one_hot_states(sizes):
    return np.array([np.concatenate(rows) for rows in itertools.product(*map(np.eye, sizes))])


# For each family: its units, every state, the width of a state's cell, and how many real units lead.
FAMILIES = {
    "equal": (rbm.Categorical((3, 3)), one_hot_states((3, 3)), 1.0, 0),
    "ragged": (rbm.Categorical((2, 4, 1)), one_hot_states((2, 4, 1)), 1.0, 0),
    "mixed": (
        rbm.Mixed((rbm.Gaussian(np.array([SIGMA])), rbm.Bernoulli(), rbm.Categorical((3,))), (1, 1, 3)),
        np.array([np.r_[v, bit, code] for v in GRID for bit in (0, 1) for code in np.eye(3)]),
        0.1,
        1,
    ),
}


def log_joint(p, x, real, sigma=SIGMA):
    """−E for every x and h, written out."""
    own = x[:, real:] @ p.b[real:] - ((x[:, :real] - p.b[:real]) ** 2).sum(axis=1) / (2 * sigma**2)
    return own[:, None] + H @ p.c + (x / np.where(np.arange(x.shape[1]) < real, sigma, 1)) @ p.W.T @ H.T


@pytest.fixture(params=FAMILIES)
def case(request):
    units, x, cell, real = FAMILIES[request.param]
    params = tiny.random_rbm(1, x.shape[1], 3)
    return units, x, cell, real, params, log_joint(params, x, real)


def test_energies_conditionals_and_log_z(case):
    units, x, cell, _, params, joint = case
    np.testing.assert_allclose(rbm.free_energy(params, x, units), -logsumexp(joint, axis=1), atol=1e-9)
    np.testing.assert_allclose(rbm.hidden_mean(params, x, units), softmax(joint, axis=1) @ H, atol=1e-9)
    np.testing.assert_allclose(rbm.visible_mean(params, H, units), softmax(joint, axis=0).T @ x, atol=1e-8)
    assert rbm.log_partition(params, units) == pytest.approx(logsumexp(joint) + np.log(cell))


def test_annealing_in_both_directions(case):
    units, x, cell, _, params, joint = case
    p = softmax(logsumexp(joint, axis=1))
    base, start = units.bias_for(p @ x), x[np.random.default_rng(0).choice(len(x), 200, p=p)]
    forward = rbm.ais(KEY, params, base, units, chains=200, steps=200)
    for estimate in (forward, rbm.reverse_ais(KEY, params, base, start, units, steps=200)):
        assert estimate.log_Z == pytest.approx(logsumexp(joint) + np.log(cell), abs=0.03)


@pytest.mark.slow
def test_long_chains_give_the_exact_gradient(case):
    units, x, _, real, params, _ = case

    def likelihood(p):
        joint = log_joint(p, x, real)
        return jax.nn.logsumexp(joint[len(x) // 2]) - jax.nn.logsumexp(joint)

    rows, exact = np.tile(x[len(x) // 2], (6000, 1)), jax.grad(likelihood)(params)
    tiny.assert_trees_close(rbm.cd_gradient(KEY, params, rows, units, k=20), exact, atol=0.08)
    tempered = rbm.tempered_gradient(KEY, params, rows, np.zeros((3, 6000, 3)), 0 * params.b, units, k=20)[0]
    tiny.assert_trees_close(tempered, exact, atol=0.08)


def test_the_class_posterior(case):
    units, x, _, real, _, _ = case
    p = tiny.random_classrbm(2, x.shape[1], 3, 2)
    each = [logsumexp(log_joint(rbm.Params(p.W, p.b, p.c + p.U[:, y]), x, real), axis=1) + p.d[y] for y in (0, 1)]
    np.testing.assert_allclose(np.exp(classrbm.log_posterior(p, x, units)), softmax(each, axis=0).T, atol=1e-9)


def test_what_is_missing_has_its_conditional_mean(case):
    units, x, _, real, params, joint = case
    row, missing = x[len(x) // 2], np.arange(x.shape[1]) < (2 if real else units.sizes[0])
    exact = softmax(np.where((x == row)[:, ~missing].all(axis=1), logsumexp(joint, axis=1), -np.inf)) @ x
    rows = np.tile(np.where(missing, np.nan, row), (4000, 1))
    for function in (rbm.impute, rbm.conditional_chain):
        found = function(KEY, params, rows, x.mean(axis=0), units, k=30)
        np.testing.assert_allclose(found.mean(axis=0), exact, atol=0.05)
        assert (found[:, ~missing] == row[~missing]).all()


def test_the_gradient_in_log_sigma():
    units, x, _, real = FAMILIES["mixed"]
    params, data, recon = tiny.random_rbm(1, 5, 3), x[500:510], x[600:610]

    def gap(log_sigma):
        first, second = (logsumexp(log_joint(params, v, real, np.exp(log_sigma)), axis=1) for v in (data, recon))
        return np.mean(first - second)

    (found,) = jax.tree.leaves(rbm.variance_gradient(params, data, recon, np.full(10, 0.1), units))
    assert found[0] == pytest.approx((gap(np.log(SIGMA) + 1e-5) - gap(np.log(SIGMA) - 1e-5)) / 2e-5, rel=1e-6)


def test_centring_is_the_same_model_and_its_gradient_follows_the_chain_rule(case):
    units, x, _, _, params, _ = case
    offsets = rbm.Offsets(np.linspace(0.1, 0.9, x.shape[1]), np.array([0.2, 0.5, 0.7]))
    coupling = np.einsum("hj,ji,xi->xh", H - offsets.hidden, params.W, units.statistic(x) - offsets.visible)
    centred = H @ params.c + coupling - np.asarray(units.energy(params.b, x))[:, None]
    ordinary = rbm.uncentred(params, offsets, units)
    assert np.ptp(logsumexp(centred, axis=1) + rbm.free_energy(ordinary, x, units)) < 1e-9

    def loss(p):
        return rbm.free_energy(p, x[1], units) - rbm.free_energy(p, x[-2], units)

    expected = jax.grad(lambda p: loss(rbm.uncentred(p, offsets, units)))(params)
    tiny.assert_trees_close(rbm.centred_gradient(jax.grad(loss)(ordinary), offsets, units), expected)


def test_tempering_crosses_between_modes_that_trap_gibbs_sampling():
    params, x = rbm.Params(np.full((6, 6), 3.0), np.full(6, -8.85), np.full(6, -9.0)), tiny.states(6)
    exact = softmax(-rbm.free_energy(params, x)) @ x.mean(axis=1)
    start = np.repeat(np.arange(400) < 40, 6).reshape(400, 6) * 1.0
    stuck, h = rbm.persistent_chain(KEY, params, start, k=400)
    free, replicas = rbm.tempered_chain(KEY, params, np.tile(start, (8, 1, 1)), np.zeros(6), k=400)
    assert exact > 0.65 and stuck.mean() < 0.15 and free.mean() == pytest.approx(exact, abs=0.07)
    assert rbm.autocorrelation(start, h) > 0.9 and abs(rbm.autocorrelation(start, replicas[0])) < 0.15


def test_codes_that_are_not_one_hot_are_refused_and_nan_is_not_hidden():
    with pytest.raises(ValueError, match="6 columns, with categories one-hot"):
        rbm.Categorical((3, 3)).energy(np.zeros(2), np.array([0.0, 2.0]))
    assert np.isnan(rbm.Categorical((2,)).sample(KEY, jnp.full(2, jnp.nan))).all()
