import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from jax.test_util import check_grads
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

from drbm_gp import gp
from drbm_gp.gp import linalg
from tests import tiny

pytestmark = pytest.mark.usefixtures("x64")
X, Y = tiny.curve(12)
THETA = np.array([1.3, 0.1, 0.7, 2.0, 4.0])  # α, σ² and three β


def evidence(theta, x=X, y=Y):
    return gp.log_marginal(gp.kernel(x, alpha=theta[0], beta=theta[2:]) + theta[1] * jnp.eye(len(y)), y)


def plain_evidence(theta, x=X, y=Y):
    K = theta[0] * jnp.exp(-(((x[:, None] - x) ** 2) / theta[2:]).sum(-1) / 2) + theta[1] * jnp.eye(len(y))
    return jax.scipy.stats.multivariate_normal.logpdf(y, jnp.zeros(len(y)), K)


@pytest.mark.parametrize("beta", [1.7, THETA[2:]])
def test_evidence_and_predictions_match_scikit_learn(beta):
    z, peer = (
        tiny.curve(5, seed=1)[0],
        GaussianProcessRegressor(1.3 * RBF(np.sqrt(beta)), alpha=0.1, optimizer=None).fit(X, Y),
    )
    K_y = gp.kernel(X, alpha=1.3, beta=beta) + 0.1 * np.eye(12)
    mean, variance = gp.predict(gp.condition(K_y, Y), gp.kernel(X, z, alpha=1.3, beta=beta), 1.3)
    np.testing.assert_allclose(gp.log_marginal(K_y, Y), peer.log_marginal_likelihood())
    np.testing.assert_allclose([mean, np.sqrt(variance)], peer.predict(z, return_std=True))


def test_equation_16_matches_finite_differences():
    K, E = np.asarray(gp.kernel(X)) + 0.1 * np.eye(12), np.random.default_rng(0).normal(size=(12, 12))
    E = 1e-7 * (E + E.T)
    up, down = (scipy.stats.multivariate_normal(cov=K + s * E).logpdf(Y) for s in (1, -1))
    for gradient in (gp.evidence_gradient(gp.condition(K, Y)), jax.grad(gp.log_marginal)(K, Y)):
        np.testing.assert_allclose((gradient * E).sum(), (up - down) / 2, rtol=1e-6)


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: jax.grad(f, (0, 1, 2)),
        lambda f: jax.jacfwd(f, (0, 1, 2)),
        lambda f: jax.hessian(f, (0, 1)),
        lambda f: jax.jacrev(jax.jacrev(f)),
        lambda f: lambda theta, *rest: jax.vmap(lambda t: jax.grad(f)(t, *rest))(jnp.stack([theta, 2 * theta])),
    ],
    ids=["reverse", "forward", "hessian", "reverse twice", "vmap"],
)
def test_every_derivative_equals_plain_autodiff_even_at_zero_distance(transform):
    args = THETA, np.concatenate([X[:4], X[:1]]), Y[:5]
    tiny.assert_trees_close(jax.jit(transform(evidence))(*args), jax.jit(transform(plain_evidence))(*args), atol=1e-8)


def test_compiled_equals_eager():
    tiny.assert_trees_close(jax.jit(jax.value_and_grad(evidence))(THETA), jax.value_and_grad(evidence)(THETA))


def test_cholesky_derivative_matches_finite_differences():
    check_grads(jax.jit(lambda a: gp.cholesky(a @ a.T + jnp.eye(3)).L), (X[:3],), order=1)


def test_blocked_inverse_matches_numpy():
    K = np.asarray(gp.kernel(tiny.curve(967)[0])) + 0.1 * np.eye(967)
    inverse = jax.jit(lambda K: linalg.lower_gram(linalg.invert_lower(gp.cholesky(K).L)))(K)
    np.testing.assert_allclose(inverse, np.linalg.inv(K), atol=1e-9)


@pytest.mark.parametrize("varied", [(0,), (1,), (0, 1)], ids=["x", "beta", "both"])
def test_blocked_distances_and_their_gradients_match_the_plain_product(varied):
    x, weights = np.random.default_rng(0).normal(size=(2, 601, 601))

    def plain(x, beta):
        norms = (x**2 / beta).sum(axis=1)
        return norms[:, None] + norms - 2 * (x / beta) @ x.T

    found, expected = (
        jax.jit(jax.value_and_grad(lambda *a, f=f: (weights * f(*a)).sum(), varied))(x, np.linspace(1, 2, 601))
        for f in (lambda x, beta: gp.squared_distances(x, beta=beta), plain)
    )
    tiny.assert_trees_close(found, expected, atol=1e-7)


def test_a_sound_matrix_gets_no_jitter_and_a_wrong_shape_is_named():
    assert gp.cholesky(np.diag([1e-12, 1.0])).jitter == 0
    with pytest.raises(ValueError, match="vector of length N"):
        gp.log_marginal(np.eye(3), np.ones((3, 1)))
