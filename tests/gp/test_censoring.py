import jax.numpy as jnp
import numpy as np
import pytest
import scipy.integrate
import scipy.stats

from drbm_gp import gp
from drbm_gp.gp.censoring import Censored, expected_beyond

pytestmark = pytest.mark.usefixtures("x64")


@pytest.mark.parametrize("side", [-1.0, 0.0, 1.0])
@pytest.mark.parametrize("y", [-1.0, 0.4, 6.0])
def test_the_tilted_moments_are_those_of_quadrature(side, y):
    m, v, noise = 0.3, 0.8, 0.2
    f = np.linspace(-12, 12, 48_001)
    scale = np.sqrt(noise)
    likelihood = scipy.stats.norm.cdf(side * (f - y) / scale) if side else scipy.stats.norm.pdf(y, f, scale)
    density = likelihood * scipy.stats.norm.pdf(f, m, np.sqrt(v))
    Z, first, second = (scipy.integrate.trapezoid(density * f**power, f) for power in range(3))
    log_Z, found = Censored(noise, jnp.array(side)).tilted_moments(gp.Moments(jnp.array(m), jnp.array(v)), jnp.array(y))
    np.testing.assert_allclose([log_Z, *found], [np.log(Z), first / Z, second / Z - (first / Z) ** 2], rtol=1e-6)


@pytest.mark.parametrize("limit", [-30.0, 0.5, 30.0])
def test_the_expected_value_is_that_of_a_truncated_normal(limit):
    found = expected_beyond(gp.Moments(1.0, 4.0), limit, jnp.array([-1.0, 1.0]))
    u = (limit - 1) / 2
    expected = [scipy.stats.truncnorm(*ends, loc=1, scale=2).mean() for ends in ((-np.inf, u), (u, np.inf))]
    np.testing.assert_allclose(found, expected, rtol=1e-6)
