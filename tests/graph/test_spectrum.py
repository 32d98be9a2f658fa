import jax
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from sklearn.datasets import make_moons
from sklearn.neighbors import kneighbors_graph

from drbm_gp import deep_kernel, gp, graph, load, save
from drbm_gp.deep_kernel.graphs import tabulated
from drbm_gp.estimators import DBN, GPClassifier, GPRegressor
from drbm_gp.gp.kernels import Columns, Gaussian, Graph, Linear, Matern52
from drbm_gp.graph.spectrum import smoothest

X, Y = make_moons(700, noise=0.05, random_state=0)
FEW = np.r_[np.flatnonzero(Y == 0)[:4], np.flatnonzero(Y == 1)[:4]]


@pytest.mark.parametrize(("rows", "pieces", "columns"), [(60, 1, 2), (1200, 1, 1), (1200, 1, 4), (1200, 4, 2)])
def test_the_spectrum_is_that_of_the_dense_laplacian(rows, pieces, columns):
    x = np.random.default_rng(0).random((rows, columns)) + 10 * (np.arange(rows) % pieces)[:, None]
    W = scipy.sparse.csr_array(kneighbors_graph(x, 8))
    values, vectors = smoothest(W := W + W.T, 12)
    D = np.diag(W.sum(axis=1))
    np.testing.assert_allclose(values, scipy.linalg.eigvalsh(D - W.toarray(), D)[:12], atol=1e-4)
    np.testing.assert_allclose(vectors.T @ D @ vectors, np.eye(12), atol=1e-3)
    np.testing.assert_allclose(vectors.T @ (D - W.toarray()) @ vectors, np.diag(values), atol=1e-3)


def test_on_all_its_eigenvectors_the_kernel_is_the_inverse_square_of_the_shifted_laplacian(x64):
    W = np.roll(np.eye(9), 1, axis=1)
    values, vectors = smoothest(scipy.sparse.csr_array(W + W.T), 9)
    K = Graph(gp.graphs.Tabulated(values), 0.0, np.log(0.2))(vectors)
    dense = np.linalg.matrix_power(np.eye(9) + (np.eye(9) - (W + W.T) / 2) / (0.2 * values.max()), -2)
    np.testing.assert_allclose(K / K[0, 0], dense / dense[0, 0], atol=1e-9)


@pytest.mark.slow
def test_it_is_a_kernel_like_any_other():
    kernel = Graph(graph.eigenmap(X[:300])) * Gaussian() + Matern52()
    x = X[300:330].astype(np.float32)
    K = jax.jit(lambda k, x: k(x))(kernel, x)
    assert np.linalg.eigvalsh(K).min() > -1e-4
    np.testing.assert_allclose(jax.vmap(kernel)(x.reshape(3, 10, 2))[1], K[10:20, 10:20], atol=2e-3)
    np.testing.assert_allclose(kernel.diagonal(x), np.diag(K), atol=1e-4)
    np.testing.assert_allclose(tabulated(deep_kernel.DeepKernel(kernel=kernel)).prior(x), K, atol=1e-4)
    slope = jax.grad(lambda k: k(x).sum())(jax.tree.map(np.float32, kernel)).first.first
    assert slope.log_kappa != 0 and not any(np.any(leaf) for leaf in jax.tree.leaves(slope.eigenmap))


def test_columns_hides_the_other_columns():
    x = np.random.default_rng(0).normal(size=(5, 4))
    np.testing.assert_allclose(Columns(Linear() + Matern52(), 1, -1)(x), (Linear() + Matern52())(x[:, 1:3]), atol=1e-5)


def test_eight_labels_classify_rows_that_the_graph_has_not_seen(tmp_path):
    model = GPClassifier(kernel="graph").fit(X[FEW], Y[FEW], X_unlabeled=X[:500])
    assert model.score(X[500:], Y[500:]) == 1 > GPClassifier().fit(X[FEW], Y[FEW]).score(X[500:], Y[500:]) + 0.05
    save(model, tmp_path / "m")
    np.testing.assert_array_equal(load(tmp_path / "m").predict_proba(X[500:]), model.predict_proba(X[500:]))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("settings", [{"ard": True}, {"n_inducing": 6}, {"network": DBN((30,), epochs=20)}])
@pytest.mark.slow
def test_a_regression_takes_it_in_a_sum(settings):
    model = GPRegressor(kernel="graph+gaussian", **settings).fit(X[FEW], Y[FEW], X_unlabeled=X[:500])
    assert model.score(X[500:], Y[500:]) > 0.8 and not model.n_steps_


@pytest.mark.parametrize("kind", ["images", "words", "table"])
def test_wide_rows_sparse_copied_or_empty_have_finite_coordinates(kind):
    x = np.random.default_rng(0).poisson(0.1, (90, 70)).astype(np.float32)
    x[:30], x[30] = x[0], 0
    found = graph.eigenmap(scipy.sparse.csr_array(x), kind)
    assert np.isfinite(found(np.r_[x, 1e3 * x])).all() and found.eigenvectors.shape == (60, 20)


def test_a_kernel_without_its_graph_says_so():
    with pytest.raises(ValueError, match="eigenmap"):
        deep_kernel.fit(jax.random.key(0), deep_kernel.DeepKernel(kernel=Graph()), X[FEW], Y[FEW])


def test_copies_of_the_unlabelled_rows_change_nothing():
    once, often = (graph.eigenmap(np.tile(X[:400], (copies, 1))) for copies in (1, 25))
    np.testing.assert_array_equal(once.eigenvectors, often.eigenvectors)


@pytest.mark.parametrize("kernel", ["graph", "graph+gaussian"])
def test_a_row_far_from_the_graph_is_a_toss_up(kernel):
    model = GPClassifier(kernel=kernel).fit(X[FEW], Y[FEW], X_unlabeled=X[:500])
    assert model.predict_proba([[60, -40]])[0, 0] == pytest.approx(0.5, abs=0.05)
    assert model.predict_latent([[60, -40]])[1] > np.median(model.predict_latent(X[500:])[1])


@pytest.mark.parametrize("clusters", [300, 600])
def test_each_of_hundreds_of_clusters_has_coordinates_of_its_own(clusters):
    rng = np.random.default_rng(0)
    x = np.repeat(rng.normal(size=(clusters, 8)), 8, axis=0) + 0.001 * rng.normal(size=(8 * clusters, 8))
    phi = graph.eigenmap(x, neighbours=5).eigenvectors.reshape(clusters, 8, -1).mean(axis=1)
    cosines = np.corrcoef(phi) - np.eye(clusters)
    assert np.linalg.norm(phi, axis=1).min() > 0.1 and np.abs(cosines).max() < 0.3


@pytest.mark.parametrize("rows", [np.zeros((200, 70)), np.ones((200, 70)), np.outer(np.arange(1, 201), np.ones(70))])
def test_documents_that_are_all_alike_get_a_clear_error(rows):
    with pytest.raises(ValueError, match="a graph needs"):
        graph.eigenmap(scipy.sparse.csr_array(rows), "words")
