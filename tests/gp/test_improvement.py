"""Expected improvements against quadrature and Monte Carlo."""

import itertools

import jax
import numpy as np
import pytest
import scipy

from drbm_gp.gp import Moments, improvement
from drbm_gp.gp.warps import Warp

RNG = np.random.default_rng(0)
NORMALS = scipy.special.ndtri(scipy.stats.qmc.Sobol(3, rng=0).random(2**13))


@pytest.mark.parametrize("wide", [False, True], ids=["float32", "float64"])
def test_the_logarithm_and_its_slope_hold_far_into_the_tail(wide):
    def exact(u):
        """E[(z − x)⁺] = φ(x) ∫ t exp(−xt − t²/2) dt for x = −u, and its slope in u is Φ(u)."""
        area = scipy.integrate.quad(lambda t: t * np.exp(u * t - t * t / 2), 0, 40 / max(-u, 1))[0]
        value = scipy.stats.norm.logpdf(u) + np.log(area)
        return value, np.exp(scipy.special.log_ndtr(u) - value)

    u = np.array([5, 1, 0, -1, -2.99, -3.01, -8, -40, -1000.0])
    with jax.enable_x64(wide):
        function = jax.value_and_grad(lambda m: improvement.log_expected_improvement(Moments(m, 1.0), 0.0))
        found = jax.jit(jax.vmap(function))(u)
    np.testing.assert_allclose(np.transpose(found), list(map(exact, u)), rtol=1e-7 if wide else 2e-4)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_warp_and_its_bounds_count(sign, x64):
    warp = Warp(power=0.0, origin=-0.1, unit=50.0, least=0.002, floor=0.0, ceiling=60.0)
    z = Moments(warp(np.array([2.0, 5.0, 12.0])), np.array([900.0, 400.0, 1600.0]))
    y = warp.targets(z.mean + z.variance**0.5 * NORMALS[:, :1], z.mean)
    found = improvement.log_expected_improvement(z, 6.0, sign, warp)
    np.testing.assert_allclose(np.exp(found), np.maximum(sign * (y - 6), 0).mean(axis=0), rtol=0.04)
    chance = improvement.log_chance(z, 3.0, 9.0, warp)
    np.testing.assert_allclose(np.exp(chance), np.mean((y > 3) & (y < 9), axis=0), atol=1e-3)


def test_a_slim_chance_keeps_its_digits_on_either_side():
    lower, upper = np.array([30, -np.inf, 30, -31]), np.array([np.inf, -30, 31, -30])
    function = jax.value_and_grad(lambda m, a, b: improvement.log_chance(Moments(m, 1.0), a, b))
    values, slopes = jax.vmap(function, (None, 0, 0))(0.0, lower, upper)
    np.testing.assert_allclose(values, scipy.special.log_ndtr(-30), rtol=1e-5)
    np.testing.assert_allclose(slopes, [30.03, -30.03, 30.03, -30.03], rtol=2e-3)


@pytest.mark.parametrize("objectives", [1, 2, 3])
def test_the_hypervolume_is_that_of_inclusion_and_exclusion(objectives):
    sign, reference = np.array([1, -1, 1])[:objectives], np.array([-1, 1, -1.0])[:objectives]
    front, mean = RNG.normal(size=(4, objectives)), RNG.normal(size=(3, objectives))
    front[1] = front[0]
    y = sign * (mean[:, None] + 0.7 * NORMALS[:, :objectives] - reference)
    added = 0
    for count in range(5):
        for others in itertools.combinations(sign * (front - reference), count):
            corner = np.minimum(y, np.min(others, axis=0)) if count else y
            added += (-1) ** count * np.maximum(corner, 0).prod(axis=2).mean(axis=1)
    found = jax.jit(improvement.log_hypervolume_improvement)(Moments(mean, 0.49 + 0 * mean), front, reference, sign)
    np.testing.assert_allclose(np.exp(found), added, rtol=0.03, atol=3e-4)


def test_a_point_that_only_ties_is_on_the_front():
    points = np.array([[1, 3], [2, 2], [2, 2], [2, 1], [0, 3], [3, 0]])
    assert improvement.undominated(points).tolist() == [True, True, True, False, False, True]
