"""The pure functions refuse what would broadcast into a wrong answer, and take every shape that has a right one."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

from drbm_gp import classrbm, gp, rbm
from drbm_gp.classrbm import multilabel

RNG, KEY = np.random.default_rng(0), jax.random.key(0)


def normal(*shape):
    return RNG.normal(size=shape).astype(np.float32)


# Six rows of five inputs, four hidden units, three classes, and two test or inducing rows.
X, Z, H, V = (normal(6, 5) > 0).astype(np.float32), normal(2, 5), normal(6, 4), np.abs(normal(6)) + 0.1
Y, SIGNS, SETS = np.arange(6) % 3, np.sign(normal(6)), (normal(6, 3) > 0).astype(np.float32)
K, CROSS, COLUMN = np.eye(6, dtype=np.float32), normal(6, 2), V[:, None]
JOINT = classrbm.Params(normal(4, 5), normal(4, 3), normal(5), normal(4), normal(3))
RBM = rbm.Params(JOINT.W, JOINT.b, JOINT.c)
POSTERIOR, PRIOR = gp.Posterior(V, K), gp.LowRank(CROSS, V, K[:2, :2])
MOMENTS, SITES, WIDE = gp.Moments(V, V), gp.Sites(V / 10, V), rbm.Gaussian(V[:5])

REFUSED = [
    ("z must", lambda: gp.kernel(X, Z[:, :1])),
    ("x must", lambda: gp.kernel(V)),
    ("beta must", lambda: gp.kernel(X[:, :1], Z[:, :1], beta=V)),
    ("beta must", lambda: gp.squared_distances(X, X, COLUMN)),
    ("alpha must", lambda: gp.kernel(X, alpha=V)),
    ("K must", lambda: gp.cholesky(np.ones((2, 2, 2)))),
    ("y must", lambda: gp.condition(K, K)),
    ("y a vector", lambda: gp.log_marginal(K, COLUMN)),
    ("k_star_star must", lambda: gp.predict(POSTERIOR, CROSS, K[:2, :2])),
    ("k_star_star must", lambda: gp.predict(POSTERIOR, CROSS, COLUMN[:2])),
    ("k_star_star must", lambda: gp.predict(POSTERIOR, V, V)),
    ("k_star must", lambda: gp.predict(POSTERIOR, CROSS.T, 1.0)),
    ("weights must", lambda: gp.evidence_gradient(gp.Posterior(COLUMN, K))),
    ("k_nn must", lambda: gp.low_rank(K[:2, :2], CROSS.T, K)),
    ("noise must", lambda: gp.sparse_log_marginal(PRIOR, COLUMN, V)),
    ("y must", lambda: gp.sparse_log_marginal(PRIOR, V, V[:1])),
    ("y must", lambda: gp.sparse_condition(PRIOR, 0.1, COLUMN)),
    ("y is a column", lambda: gp.log_predictive(MOMENTS, SIGNS[:, None])),
    ("mean is a column", lambda: gp.tilted_moments(gp.Moments(COLUMN, 1.0), SIGNS)),
    ("do not match", lambda: gp.tilted_moments(MOMENTS, SIGNS[:3])),
    ("the diagonal", lambda: gp.log_predictive(gp.Moments(V, K), SIGNS)),
    ("the diagonal", lambda: gp.log_class_probabilities(gp.Moments(V, K))),
    ("only -1 and 1", lambda: gp.log_predictive(MOMENTS, Y % 2)),
    ("tau is a column", lambda: gp.cavity(MOMENTS, gp.Sites(COLUMN, V))),
    ("is a column", lambda: gp.site_update(MOMENTS, gp.Moments(COLUMN, V))),
    ("nu must", lambda: gp.site_posterior(K, gp.Sites(V, COLUMN))),
    ("log_Z must", lambda: gp.ep_log_evidence(COLUMN, MOMENTS, SITES, 0.0)),
    ("mean must", lambda: gp.ep_log_evidence(V.sum(), MOMENTS, SITES, 0.0)),
    ("tau must", lambda: gp.ep(K, SIGNS, sites=gp.Sites(COLUMN, V))),
    ("data_mean must", lambda: rbm.init(KEY, X, 4)),
    ("data_mean must", lambda: classrbm.init(KEY, X, 4, 3)),
    ("x must", lambda: rbm.hidden_mean(RBM, X[:, :1], WIDE)),
    ("x must", lambda: rbm.features(rbm.Stack((RBM,)), 1.0)),
    ("c must", lambda: rbm.hidden_mean(RBM._replace(c=RBM.c[:, None]), X[0])),
    ("b must", lambda: rbm.free_energy(RBM._replace(b=RBM.b[:, None]), X[0])),
    ("b must", lambda: rbm.visible_mean(RBM._replace(b=RBM.b[:, None]), H[0])),
    ("h must", lambda: rbm.energy(RBM, X, H[:, :1])),
    ("like must", lambda: rbm.visible_mean(RBM, H, rbm.Poisson(), like=V)),
    ("sigma must", lambda: rbm.gibbs_step(KEY, RBM, X[0], rbm.Gaussian(COLUMN[:5]))),
    ("sigma must", lambda: WIDE.sample(KEY, X[:, :1])),
    ("b must", lambda: rbm.Poisson().energy(RBM.b, X[:, :1])),
    ("field must", lambda: rbm.Bernoulli().mean(RBM.b, X[:, :1], X)),
    ("length is a column", lambda: rbm.Poisson().log_normalizer(RBM.b, X, COLUMN)),
    ("weights must", lambda: rbm.cd_gradient(KEY, RBM, X, weights=COLUMN)),
    ("chains must", lambda: rbm.persistent_gradient(KEY, RBM, X, H[:2])),
    ("length must", lambda: rbm.log_partition(RBM, rbm.Poisson(), np.ones(16))),
    ("base must", lambda: rbm.ais(KEY, RBM, V[:1])),
    ("start must", lambda: rbm.reverse_ais(KEY, RBM, RBM.b, X[0])),
    ("b must", lambda: rbm.pseudo_log_likelihood(KEY, RBM._replace(b=V), X)),
    ("y is a column", lambda: classrbm.free_energy(JOINT, X, Y[:, None])),
    ("y is a column", lambda: classrbm.energy(JOINT, X[0], Y[:, None], H)),
    ("y is a column", lambda: classrbm.gibbs_step(KEY, JOINT, X, Y[:, None])),
    ("from 0 to 2", lambda: classrbm.hidden_mean(JOINT, X, Y + 1)),
    ("from 0 to 2", lambda: classrbm.exact_gradient(JOINT, X[0], -1)),
    ("from 0 to 2", lambda: classrbm.cd_gradient(KEY, JOINT, X, Y + 1)),
    ("from 0 to 2", lambda: classrbm.sample_inputs(KEY, JOINT, X, 3)),
    ("as integers", lambda: classrbm.free_energy(JOINT, X[0], Y[:3] > 0)),
    ("y must", lambda: classrbm.exact_gradient(JOINT, X, Y[:1])),
    ("weights must", lambda: classrbm.unlabeled_gradient(KEY, JOINT, X, weights=V[:1])),
    ("U must", lambda: classrbm.log_posterior(JOINT._replace(U=JOINT.U[:1]), X)),
    ("d must", lambda: classrbm.hidden_posterior(JOINT._replace(d=JOINT.d[:, None]), X[0])),
    ("d must", lambda: classrbm.log_class_probabilities(JOINT._replace(d=JOINT.d[:, None]), H[0])),
    ("y must", lambda: multilabel.log_likelihood(JOINT, X, SETS[:, :1])),
    ("y must", lambda: multilabel.gradient(JOINT, X, SETS[:, :1], exact=False)),
    ("x must", lambda: multilabel.marginals(JOINT, X[0])),
    ("0, 1 or NaN", lambda: multilabel.log_likelihood(JOINT, X, 2 * SETS - 1)),
    ("between 0 and 1", lambda: multilabel.marginals(JOINT, X, 2 * SETS - 1, exact=False)),
]


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize(("message", "call"), REFUSED)
def test_a_wrong_argument_is_named(message, call, traced):
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(call) if traced else call()


@pytest.mark.parametrize(
    ("shape", "call"),
    [
        ((6, 2), lambda: gp.kernel(X, Z, beta=V[None, :5])),
        ((6, 6), lambda: gp.kernel(X, alpha=V[:1], beta=V[:1])),
        ((6, 6, 2), lambda: gp.kernel(X, Z, alpha=V[:, None, None])),
        ((), lambda: gp.predict(POSTERIOR, V, 1.0)[1]),
        ((2,), lambda: gp.predict(POSTERIOR, CROSS, V[:2])[1]),
        ((2, 6), lambda: gp.log_predictive(MOMENTS, np.array([[-1], [1]]))),
        ((6, 6), lambda: gp.log_predictive(gp.Moments(COLUMN, V[None]), 1)),
        ((6, 1), lambda: gp.log_predictive(gp.Moments(COLUMN, COLUMN), SIGNS[:, None])),
        ((6, 6), lambda: rbm.energy(RBM, X[:, None], H)),
        ((6,), lambda: rbm.free_energy(rbm.Params(RBM.W, 0.0, 0.0), X, WIDE)),
        ((6, 5), lambda: rbm.visible_mean(RBM, H, rbm.Poisson(), like=COLUMN)),
        ((3,), lambda: classrbm.free_energy(JOINT, X[0], Y[:3])),
        ((3, 3), lambda: classrbm.free_energy(JOINT, X[:3, None], Y[:3])),
        ((3, 6), lambda: classrbm.free_energy(JOINT, X, Y[:3, None])),
        ((6, 4), lambda: classrbm.hidden_mean(JOINT, X, 2)),
        ((4, 5), lambda: classrbm.exact_gradient(JOINT, X, Y[:, None]).W),
        ((4, 5), lambda: classrbm.exact_gradient(JOINT, X.reshape(2, 3, 5), Y.tolist()).W),
        ((6, 4, 5), lambda: jax.vmap(classrbm.exact_gradient, (None, 0, 0))(JOINT, X, Y).W),
        ((6, 3), lambda: multilabel.marginals(JOINT, X, np.array([[1, np.nan, 0]])).y),
    ],
)
def test_single_rows_scalars_and_batch_axes_are_taken(shape, call):
    assert jax.eval_shape(call).shape == shape


def test_a_noise_variance_for_each_row_gives_the_dense_answers(x64):
    x, z, test, y, noise = (a.astype(float) for a in (X, Z, normal(3, 5), normal(6), V))
    K_mm, K_mn, K_mt = (np.asarray(gp.kernel(z, other, beta=9.0)) for other in (z, x, test))
    prior, Q, Q_nt = gp.low_rank(K_mm, K_mn, 1.0), *(K_mn.T @ np.linalg.solve(K_mm, k) for k in (K_mn, K_mt))
    K_y = Q + np.diag(noise)
    bound = scipy.stats.multivariate_normal(cov=K_y).logpdf(y) - np.sum((1 - np.diag(Q)) / noise) / 2
    found = gp.sparse_log_marginal(prior, noise, y)
    assert found.shape == () and found == pytest.approx(bound)
    expected = Q_nt.T @ np.linalg.solve(K_y, y), 1 - np.sum(Q_nt * np.linalg.solve(K_y, Q_nt), axis=0)
    np.testing.assert_allclose(gp.predict(gp.sparse_condition(prior, noise, y), K_mt, 1.0), expected, atol=1e-8)


def test_stacked_posteriors_predict_as_each_does_alone():
    stacked = gp.Posterior(normal(3, 6), normal(3, 6, 6) / 10)
    each = jax.vmap(gp.predict, (0, None, None))(stacked, CROSS, 5.0)
    np.testing.assert_allclose(gp.predict(stacked, CROSS, 5.0), each, rtol=1e-5)


def test_a_float64_posterior_warns_unless_x64_is_enabled():
    wide = gp.Posterior(V.astype(float), K.astype(float))
    with pytest.warns(UserWarning, match="enable_x64") as caught:
        gp.predict(wide, CROSS, 1.0)
    assert caught[0].filename == __file__
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        gp.predict(gp.condition(wide.root, wide.weights), CROSS.astype(float), 1.0)
        with jax.enable_x64(True):
            assert gp.predict(wide, CROSS, 1.0)[0].dtype == jnp.float64
