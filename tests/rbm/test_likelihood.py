import jax
import numpy as np
import pytest
from scipy.special import logsumexp

from drbm_gp import rbm
from drbm_gp.rbm.likelihood import mean_field_bound
from drbm_gp.rbm.subsampling import Subsampled
from tests import tiny

pytestmark = pytest.mark.usefixtures("x64")
KEY, P = jax.random.key(0), tiny.random_rbm()


def inputs(family):
    """Every input, with the log of the volume that each stands for."""
    if family != "gaussian":
        return (tiny.states(3) if family == "bernoulli" else tiny.documents(3, 3)), 0
    grid = np.stack(np.meshgrid(*[np.arange(-9, 9, 0.6)] * 3), -1).reshape(-1, 3)
    return P.b + tiny.SIGMA * grid, np.log(0.6 * tiny.SIGMA).sum()


@pytest.mark.parametrize("family", tiny.INPUT)
def test_the_partition_function_sums_over_inputs_and_annealing_finds_it(family):
    units, (x, log_volume) = tiny.units(family), inputs(family)
    log_p = -np.asarray(rbm.free_energy(P, x, units))
    exact = logsumexp(log_p) + log_volume
    np.testing.assert_allclose(rbm.log_partition(P, units, 3.0), exact, rtol=1e-8)

    draws = np.random.default_rng(0).choice(x, 400, p=np.exp(log_p - logsumexp(log_p)))
    forward = rbm.ais(KEY, P, np.zeros(3), units, 3.0, chains=400, steps=100)
    for estimate in [forward, rbm.reverse_ais(KEY, P, np.zeros(3), draws, units, steps=100)]:
        assert abs(estimate.log_Z - exact) < 4 * estimate.standard_error < 0.15


@pytest.mark.parametrize("family", tiny.INPUT)
def test_the_mean_field_bound_holds_and_is_tight_for_independent_units(family):
    units, a = tiny.units(family), np.random.default_rng(0).normal(0, 3, (200, len(P.c)))
    assert np.all(mean_field_bound(P, a, units, 3.0) < rbm.log_partition(P, units, 3.0))
    apart = P._replace(W=0 * P.W)
    bound = mean_field_bound(apart, P.c[None], units, 3.0)
    np.testing.assert_allclose(bound, rbm.log_partition(apart, units, 3.0))


def test_the_error_bar_is_the_spread_between_runs():
    runs = jax.vmap(lambda key: rbm.ais(key, P, np.zeros(3), chains=50, steps=5))(jax.random.split(KEY, 400))
    assert np.mean(runs.standard_error) == pytest.approx(float(np.std(runs.log_Z)), rel=0.15)


@pytest.mark.parametrize(("visible", "hidden"), [(13, 12), (2, 40)])
def test_the_smaller_layer_is_listed_in_chunks(visible, hidden):
    p = tiny.random_rbm(visible=visible, hidden=hidden)
    np.testing.assert_allclose(rbm.log_partition(p), logsumexp(-rbm.free_energy(p, tiny.states(visible))))
    with pytest.raises(ValueError, match="ais"):
        rbm.log_partition(tiny.random_rbm(visible=31, hidden=31))


def test_pseudo_likelihood_averages_to_the_sum_of_the_conditionals():
    x = tiny.INPUT["bernoulli"]
    own, flipped = -rbm.free_energy(P, x), -rbm.free_energy(P, np.abs(x - np.eye(3)))
    estimates = rbm.pseudo_log_likelihood(KEY, P, np.tile(x, (3000, 1)))
    np.testing.assert_allclose(np.unique(estimates.round(9)), np.sort(3 * (own - np.logaddexp(own, flipped))))
    assert estimates.mean() == pytest.approx(float(np.sum(own - np.logaddexp(own, flipped))), abs=0.15)


def test_persistent_chains_reach_the_exact_gradient_in_single_steps():
    x, chains = np.tile(tiny.INPUT["bernoulli"], (20_000, 1)), np.zeros((20_000, 2))
    for i in range(15):
        gradient, chains = jax.jit(rbm.persistent_gradient)(jax.random.fold_in(KEY, i), P, x, chains)
    exact = jax.grad(lambda p: -rbm.free_energy(p, x[0]) - jax.nn.logsumexp(-rbm.free_energy(p, tiny.states(3))))(P)
    tiny.assert_trees_close(gradient, exact, atol=0.015)


@pytest.mark.parametrize("family", ["bernoulli", "poisson"])
def test_a_weighted_unit_stands_for_identical_copies(family):
    units, copies, h = tiny.units(family), [0, 1, 1, 1, 2], np.array([1.0, 0.0])
    whole, x = rbm.Params(P.W[:, copies], P.b[copies], P.c), np.array([1.0, 1, 0])
    sampled = Subsampled(units, np.array([1.0, 3, 1]))
    np.testing.assert_allclose(rbm.free_energy(P, x, sampled), rbm.free_energy(whole, x[copies], units))
    np.testing.assert_allclose(rbm.log_partition(P, sampled, 4.0), rbm.log_partition(whole, units, 4.0))
    np.testing.assert_allclose(
        np.array(rbm.visible_mean(P, h, sampled, x))[copies], rbm.visible_mean(whole, h, units, x[copies])
    )
    ours, theirs = (rbm.cd_gradient(KEY, *a, mean_field=True) for a in [(P, x, sampled), (whole, x[copies], units)])
    np.testing.assert_allclose(ours.W, theirs.W @ np.eye(3)[copies], atol=1e-12)
