import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import kernels as theirs

from drbm_gp.gp import kernels
from tests import tiny

pytestmark = pytest.mark.usefixtures("x64")
RNG = np.random.default_rng(0)
X, Z, BETA = RNG.normal(size=(7, 3)), RNG.normal(size=(4, 3)), np.array([0.5, 2.0, 9.0])
GIVEN = np.log(2.0), np.log(BETA)
NAMES = ["gaussian", "matern12", "matern32", "matern52", "linear", "periodic", "tanimoto", "linear+periodic*matern12"]


@pytest.mark.parametrize(
    ("name", "nu"), [("Matern12", 0.5), ("Matern32", 1.5), ("Matern52", 2.5), ("Gaussian", np.inf)]
)
def test_stationary_kernels_are_those_of_scikit_learn(name, nu):
    ours, peer = getattr(kernels, name)(*GIVEN), 2.0 * theirs.Matern(np.sqrt(BETA), nu=nu)
    tiny.assert_trees_close((ours(X), ours(X, Z)), (peer(X), peer(X, Z)))


def test_the_other_kernels_and_their_sums_and_products_are_as_written():
    periods = np.array([0.7, 2.0, 5.0])
    scales = 2 * np.pi * np.sqrt(BETA) / periods
    waves = [
        theirs.ExpSineSquared(s, p)(X[:, [k]], Z[:, [k]]) for k, (s, p) in enumerate(zip(scales, periods, strict=True))
    ]
    periodic, linear = kernels.Periodic(*GIVEN, np.log(periods)), kernels.Linear(*GIVEN)
    wave, line = 2 * np.prod(waves, axis=0), 2 * theirs.DotProduct(1.0)(X / np.sqrt(BETA), Z / np.sqrt(BETA))
    tiny.assert_trees_close(
        [k(X, Z) for k in (periodic, linear, linear + linear * periodic)], [wave, line, line + line * wave]
    )
    bits = np.vstack([RNG.random((6, 9)) < 0.4, np.zeros((2, 9), bool)])
    np.testing.assert_allclose(kernels.Tanimoto()(1.0 * bits), 1 - cdist(bits, bits, "jaccard"))


@pytest.mark.parametrize("name", NAMES)
def test_a_kernel_is_positive_and_differentiable_where_rows_coincide(name):
    kernel, x = kernels.named(name), np.vstack([X, X[:2], np.zeros((2, 3))])
    K = jax.jit(lambda k: k(x))(kernel)
    assert np.linalg.eigvalsh(K).min() > -1e-7
    np.testing.assert_allclose(jax.jit(lambda k: k.diagonal(x))(kernel), np.diag(K), atol=1e-7)
    total, step = jax.jit(lambda k, x: jnp.sum(k(x) * np.arange(11))), 1e-5 * np.eye(11, 3, -3)
    slopes = jax.jit(jax.grad(total, (0, 1)))(kernel, x)
    assert all(np.isfinite(slope).all() for slope in jax.tree.leaves(slopes))
    assert float(np.sum(slopes[1] * step)) == pytest.approx(
        float(total(kernel, x + step) - total(kernel, x - step)) / 2, rel=0.02
    )


@pytest.mark.parametrize("name", NAMES)
def test_no_array_has_an_entry_for_every_pair_and_column(name):
    kernel = kernels.named(name)
    text = jax.jit(jax.grad(lambda x: kernel(x).sum() + kernel(x, x[:11]).sum())).lower(np.ones((13, 17))).as_text()
    assert not any(f"<{shape}x" in text for shape in ("13x13x17", "13x11x17", "13x13x34", "13x11x34"))


def test_a_wrong_name_or_length_is_refused():
    with pytest.raises(ValueError, match=r"no kernel 'matern'.*matern52"):
        kernels.named("linear+matern")
    with pytest.raises(ValueError, match="beta must be"):
        kernels.Linear(log_beta=np.zeros(2))(X)


def test_kernels_with_the_same_fields_never_share_a_compiled_program():
    structures = [jax.tree.structure(kernels.named(name)) for name in [*NAMES, "linear+linear", "linear*linear"]]
    assert all(structures.count(structure) == 1 for structure in structures)
