"""Derivatives through fixed points, against central differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from drbm_gp import deep_kernel, gp
from drbm_gp.gp import implicit, inference, noise
from drbm_gp.gp.implicit import envelope, fixed_point
from drbm_gp.gp.likelihoods import Bernoulli, OneAgainstRest, signs
from drbm_gp.gp.propagation import ep_evidence
from tests import tiny

pytestmark = pytest.mark.usefixtures("x64")
slow = pytest.mark.slow
X, Y = tiny.curve(12)
SIGNS, CLASSES, WILD = np.sign(Y), signs(np.arange(12) % 3, 3), Y + 4.0 * (np.arange(12) == 3)
# log α, log β, a likelihood's own parameter, and a stretch of y.
THETA = np.array([0.5, 0.7, -1.0, 0.0])
# Differences then err by about STEP² from curvature, and by TIGHT / STEP from the loop.
STEP, TIGHT = 1e-4, 1e-11


class Logistic(gp.Likelihood):
    """Logistic noise: log-concave, and unlike the normal's its sites depend on K."""

    log_scale: float

    def log_density(self, y, f):
        return jax.scipy.stats.logistic.logpdf(y, f, jnp.exp(self.log_scale))


@pytest.fixture
def tight(monkeypatch):
    """Likelihoods run their loops to the end, so that differences see the fixed point and not where the loop stops."""
    monkeypatch.setattr(inference, "_EP_TOLERANCE", TIGHT)
    monkeypatch.setattr(noise, "_TOLERANCE", TIGHT)
    monkeypatch.setattr(noise, "_MOST_ROUNDS", 1000)


def prior(theta, rank=None, x=X):
    def kernel(*rows):
        return jnp.exp(theta[0]) * gp.kernel(*rows, beta=jnp.exp(theta[1]))

    return kernel(x) if rank is None else gp.low_rank(kernel(x[:rank]), kernel(x[:rank], x), jnp.exp(theta[0]))


def outputs(result):
    return ravel_pytree((result.log_evidence, result.mean, result.variance, result.sites, result.posterior))[0]


def conditioned(likelihood, K, y):
    posterior, found = likelihood.condition(K, y)
    return ravel_pytree((posterior, found.log_evidence, found.left_out))[0]


def mixed(vector):
    """A number that depends on every element."""
    return vector @ np.random.default_rng(0).normal(size=len(vector))


def differences(function):
    function = jax.jit(function)
    return np.stack([function(THETA + h) - function(THETA - h) for h in STEP * np.eye(4)], -1) / (2 * STEP)


def assert_derivative(function, mode, tolerance=1e-5):
    np.testing.assert_allclose(jax.jit(mode(function))(THETA), differences(function), rtol=tolerance, atol=tolerance)


def test_a_fixed_point_has_the_derivatives_of_its_closed_form():
    def root(a):
        return fixed_point(lambda x, a: x - (x**2 - a) / 10, jnp.array(2.0), a)

    found, expected = root, jnp.sqrt
    for mode in (jax.jacrev, jax.jacfwd):
        found, expected = mode(found), mode(expected)
        np.testing.assert_allclose(jax.jit(found)(4.0), expected(4.0), rtol=1e-9)


@pytest.mark.parametrize("size", [0.0, 1e-30, 1e30])
def test_a_tangent_may_have_any_size(size):
    def double(a):
        return fixed_point(lambda x, a: x / 2 + a, jnp.full(3, 2.0), a)

    np.testing.assert_allclose(jax.jvp(double, (1.0,), (size,))[1], 2 * size)


def test_a_fixed_point_that_has_no_derivative_gives_nan():
    def cube_root(a):
        return fixed_point(lambda x, a: x - x**3 + a, jnp.array(0.0), a)

    assert np.isnan(jax.grad(cube_root)(0.0))


def test_a_second_derivative_survives_a_map():
    def root(a, x):
        return fixed_point(lambda x, a: (x + a / x) / 2, x, a)

    def total(a):  # Σ (√a)³
        return jnp.sum(jax.lax.map(lambda pair: root(*pair) ** 3, (a, jnp.array([2.0, 3.0]))))

    np.testing.assert_allclose(jax.jit(jax.hessian(total))(jnp.array([4.0, 9.0])), np.diag([0.75 / 2, 0.75 / 3]))


def test_an_envelope_has_the_curvature_of_its_optimum():
    def conjugate(a):  # max (a x − eˣ) = a log a − a
        return envelope(lambda x, a: a * x - jnp.exp(x), jnp.log, a)

    np.testing.assert_allclose([jax.grad(conjugate)(3.0), jax.hessian(conjugate)(3.0)], [np.log(3), 1 / 3])


def binary(theta, rank=None):
    return gp.ep(prior(theta, rank), SIGNS, "probit", tolerance=TIGHT)


def continuous(theta, rank=None):
    return gp.ep(prior(theta, rank), Y * jnp.exp(theta[3]), Logistic(theta[2]), tolerance=TIGHT)


@pytest.mark.parametrize(
    ("run", "rank", "mode"),
    [
        (binary, None, jax.jacrev),
        (continuous, 5, jax.jacfwd),
        pytest.param(binary, 5, jax.jacrev, marks=slow),
        pytest.param(continuous, None, jax.jacfwd, marks=slow),
        pytest.param(continuous, None, jax.jacrev, marks=slow),
    ],
)
def test_every_output_of_ep_has_its_derivative(run, rank, mode):
    assert_derivative(lambda theta: outputs(run(theta, rank)), mode)


@pytest.mark.parametrize(
    ("run", "rank", "mode"),
    [
        (binary, None, jax.jacfwd),
        pytest.param(continuous, None, jax.jacrev, marks=slow),
        pytest.param(continuous, 5, jax.jacfwd, marks=slow),
    ],
)
@pytest.mark.slow
def test_the_evidence_of_ep_has_its_hessian(run, rank, mode):
    assert_derivative(jax.grad(lambda theta: run(theta, rank).log_evidence), mode)


@slow
@pytest.mark.parametrize(
    ("run", "rank", "inner", "outer"),
    [
        (binary, None, jax.jacrev, jax.jacrev),
        (binary, 5, jax.jacfwd, jax.jacfwd),
        (continuous, None, jax.jacrev, jax.jacfwd),
    ],
)
def test_every_output_of_ep_has_its_second_derivative(run, rank, inner, outer):
    # The quadrature's derivative holds its grid still, which differences do not.
    assert_derivative(inner(lambda theta: mixed(outputs(run(theta, rank)))), outer, tolerance=2e-4)


@slow
def test_derivatives_pass_through_vmap():
    def both(theta):
        return jax.vmap(lambda theta: outputs(binary(theta)))(jnp.stack([theta, -2 * theta]))

    assert_derivative(both, jax.jacrev)


@slow
def test_float32_agrees_with_float64_where_sites_have_next_to_no_precision():
    x = np.linspace(-3, 3, 60)[:, None]

    def run(theta):
        K = prior(theta, x=x.astype(theta.dtype))
        result = gp.ep(K, np.sign(x[:, 0]), "probit", tolerance=2e-3)
        return jnp.sum(result.mean * np.sign(x[:, 0]) + result.variance)

    theta = np.array([4.0, 2.0])
    expected = jax.jit(jax.grad(run))(theta)
    with jax.enable_x64(False):
        np.testing.assert_allclose(jax.jit(jax.grad(run))(theta.astype(np.float32)), expected, rtol=5e-3)


@pytest.mark.parametrize("likelihood", ["probit", Bernoulli()])
def test_labels_of_classes_have_no_derivative(likelihood):
    with pytest.raises(TypeError, match="no derivative"):
        jax.jit(jax.grad(lambda y: gp.ep(prior(THETA), y, likelihood).log_evidence))(SIGNS)


@slow
def test_a_prediction_has_its_derivative_at_the_usual_tolerance():
    def predicted(theta):
        kernel = gp.kernels.Gaussian(log_alpha=theta[0], log_beta=theta[1])
        fitted, _ = deep_kernel.condition(deep_kernel.DeepKernel(kernel=kernel, likelihood=Bernoulli()), X, SIGNS)
        return jnp.concatenate(deep_kernel.predict(fitted, X[:3] + 0.3))

    assert_derivative(predicted, jax.jacrev, tolerance=5e-3)


def against_rest(theta, rank=None):
    return OneAgainstRest("probit"), prior(theta, rank), jnp.asarray(CLASSES)


def student(theta, rank=None):
    return noise.StudentT(theta[2]), prior(theta, rank), WILD * jnp.exp(theta[3])


def evidence(likelihood, K, y):
    return likelihood.log_evidence(K, y, likelihood.cold_start(y))[0]


@pytest.mark.usefixtures("tight")
@pytest.mark.parametrize(
    ("case", "rank"),
    [(student, None), pytest.param(student, 5, marks=slow), pytest.param(against_rest, None, marks=slow)],
)
def test_a_likelihoods_posterior_has_its_derivative(case, rank):
    assert_derivative(lambda theta: conditioned(*case(theta, rank)), jax.jacrev)


@slow
@pytest.mark.usefixtures("tight")
@pytest.mark.parametrize("case", [student, against_rest])
def test_a_likelihoods_posterior_has_its_second_derivative(case):
    assert_derivative(jax.grad(lambda theta: mixed(conditioned(*case(theta)))), jax.jacfwd)


@slow
@pytest.mark.usefixtures("tight")
@pytest.mark.parametrize(
    ("case", "rank"),
    [
        (student, None),
        (student, 5),
        (against_rest, None),
        (against_rest, 5),
    ],
)
def test_a_likelihoods_evidence_has_its_gradient_and_hessian(case, rank):
    def value(theta):
        return evidence(*case(theta, rank))

    assert_derivative(value, jax.grad)
    assert_derivative(jax.grad(value), jax.jacfwd)


@pytest.mark.parametrize("case", [student, against_rest])
def test_the_gradient_of_the_evidence_compiles_no_linear_solve(case, monkeypatch):
    # An operation that nothing else uses marks the solve in the program.
    monkeypatch.setattr(implicit, "_solve", lambda product, b: jnp.cbrt(b))

    def solves(function):
        return "stablehlo.cbrt" in jax.jit(jax.grad(function)).lower(THETA).as_text()

    assert not solves(lambda theta: evidence(*case(theta)))
    assert solves(lambda theta: mixed(conditioned(*case(theta))))


@slow
def test_the_evidence_alone_has_its_hessian_and_its_gradient_traces_no_solve():
    def value(theta):
        return ep_evidence(prior(theta), SIGNS, "probit", tolerance=TIGHT)[0]

    np.testing.assert_allclose(jax.jit(value)(THETA), jax.jit(binary)(THETA).log_evidence)
    assert_derivative(jax.grad(value), jax.jacfwd)
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(implicit, "gmres")
        jax.make_jaxpr(jax.grad(value))(THETA)
