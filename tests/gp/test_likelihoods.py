import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.integrate
import scipy.stats

from drbm_gp import gp
from tests import tiny

pytestmark = pytest.mark.usefixtures("x64")


class Counts(gp.Likelihood):
    def log_density(self, y, f):
        return jax.scipy.stats.poisson.logpmf(y, jnp.exp(f))


class Noise(gp.Likelihood):
    log_sigma: float

    def log_density(self, y, f):
        return jax.scipy.stats.norm.logpdf(y, f, jnp.exp(self.log_sigma))


@pytest.mark.parametrize(("y", "mean", "variance"), [(0, 1, 0.5), (3, 0, 4), (400, 2, 25), (0, 0, 100), (200, 0, 0.1)])
def test_tilted_moments_of_any_density_match_adaptive_quadrature(y, mean, variance):
    log_Z, found = jax.jit(Counts().tilted_moments)(gp.Moments(*np.array([[mean], [variance]], float)), np.array([y]))

    def moment(k):
        def density(f):
            return f**k * np.exp(
                scipy.stats.poisson.logpmf(y, np.exp(f)) + scipy.stats.norm.logpdf(f, mean, variance**0.5) - log_Z[0]
            )

        return scipy.integrate.quad(density, -80, 12, points=[0, np.log(y + 1), found.mean[0]], limit=200)[0]

    np.testing.assert_allclose(
        [1, found.mean[0], found.variance[0]], [moment(0), moment(1), moment(2) - moment(1) ** 2], rtol=0.01
    )


@pytest.mark.parametrize("rank", [None, 12])
def test_ep_with_a_gaussian_density_is_exact_and_so_is_its_gradient(rank):
    x, y = tiny.curve(12)

    def prior(beta):
        K = gp.kernel(x, beta=beta)
        return K if rank is None else gp.low_rank(K, K, 1.0)

    found = jax.value_and_grad(lambda p: gp.ep(prior(p[0]), y, Noise(p[1]), tolerance=1e-8).log_evidence)
    exact = jax.value_and_grad(lambda p: gp.log_marginal(gp.kernel(x, beta=p[0]) + jnp.exp(2 * p[1]) * np.eye(12), y))
    tiny.assert_trees_close(jax.jit(found)((2.0, -1.0)), jax.jit(exact)((2.0, -1.0)), atol=1e-5)


@pytest.mark.parametrize("link", ["logistic", "probit"])
def test_the_closed_forms_of_the_binary_likelihoods_match_their_densities(link):
    likelihood, cavity, y = (
        gp.likelihoods.Bernoulli(link),
        gp.Moments(np.array([1.0, -2]), np.array([0.5, 3])),
        np.array([-1.0, 1]),
    )
    tiny.assert_trees_close(
        likelihood.tilted_moments(cavity, y), gp.Likelihood.tilted_moments(likelihood, cavity, y), atol=1e-5
    )
