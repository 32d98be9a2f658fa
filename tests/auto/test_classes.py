"""A few labels to a class, on features like a pretrained network's: clusters in a few directions among many."""

import jax
import numpy as np
import pytest
import scipy.special
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression

from drbm_gp import auto, deep_kernel, gp
from drbm_gp.deep_kernel.out_of_distribution import OutOfDistribution
from drbm_gp.estimators import AutoGPClassifier, metrics
from drbm_gp.gp.likelihoods import Bernoulli, LeastSquaresClasses, OneAgainstRest, signs
from drbm_gp.graph.smoothness import smooth_axes


def clusters(shares, rows=900, seed=0):
    """Each class is a blob in 8 directions. In 32 more, every class varies as much as they all do in those."""
    rng = np.random.default_rng(seed)
    y = rng.choice(len(shares), rows, p=np.divide(shares, sum(shares)))
    centres = 4.5 * np.linalg.qr(rng.normal(size=(8, 8)))[0][: len(shares)]
    x = np.c_[centres[y] + 0.6 * rng.normal(size=(rows, 8)), 1.3 * rng.normal(size=(rows, 32))]
    return x @ np.linalg.qr(rng.normal(size=(40, 40)))[0], y


def first_of_each(y, labels, classes):
    return np.concatenate([np.flatnonzero(y == k)[:labels] for k in classes])


def test_the_smoothest_axes_span_fishers_discriminants():
    x, y = clusters([1] * 4)
    theirs = np.linalg.qr(LinearDiscriminantAnalysis().fit(x, y).scalings_[:, :3])[0]
    ours = np.linalg.qr(smooth_axes(x)[1][:, :3])[0]
    assert np.linalg.svd(theirs.T @ ours)[1].min() > 0.9


@pytest.mark.slow
@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(("labels", "shares"), [(1, [1] * 6), (2, [1] * 6), (2, [10, 10, 5, 2, 1, 1])])
def test_one_or_two_labels_to_a_class_go_far_and_say_how_far(labels, shares):
    x, y = clusters(shares)
    rows = first_of_each(y[:600], labels, range(6))
    model = AutoGPClassifier().fit(x[rows], y[rows], X_unlabeled=x[:600])
    ours = metrics.classification(y[600:], model.predict_proba(x[600:]))
    theirs = metrics.classification(y[600:], LogisticRegression().fit(x[rows], y[rows]).predict_proba(x[600:]))
    assert ours["error"] < theirs["error"] / 2 and ours["log_loss"] < theirs["log_loss"] / 2
    assert np.quantile(model.predict_proba(10 * x[600:]).max(axis=1), 0.99) < 0.7


@pytest.mark.slow
def test_classes_without_a_label_do_not_harm_the_others():
    x, y = clusters([1] * 6)
    rows, has_label = first_of_each(y[:600], 2, range(4)), y[600:] < 4
    p = AutoGPClassifier().fit(x[rows], y[rows], X_unlabeled=x[:600]).predict_proba(x[600:])
    assert metrics.classification(y[600:][has_label], p[has_label])["error"] < 0.05
    assert p[~has_label].max(axis=1).mean() < 0.7 < p[has_label].max(axis=1).mean()


@pytest.mark.parametrize("shares", [[0.9, 0.1], [0.7, 0.2, 0.1]])
def test_least_squares_gives_the_shares_where_it_knows_nothing(shares):
    usual = 2 * np.array(shares if len(shares) > 2 else shares[1]) - 1
    likelihood, lifted = LeastSquaresClasses(mean=usual), (usual + 0.3 * np.sign(-usual))[None]
    for mean, variance in (usual[None], 0.1), (lifted, 1e6):
        p = np.exp(likelihood.log_probabilities(gp.Moments(mean, np.full_like(mean, variance))))
        np.testing.assert_allclose(p[0], shares, atol=1e-4)


def test_calibration_ignores_the_only_label_of_a_class():
    rng = np.random.default_rng(0)
    y = signs(np.r_[rng.integers(2, size=40), 2], 3)
    mean = 2 * y + rng.normal(size=y.shape)
    mean[-1] = [9, 9, -9]
    found, without = (
        deep_kernel.calibrate(OneAgainstRest(), gp.Moments(mean[:n], 1 + 0 * mean[:n]), y[:n]) for n in (41, 40)
    )
    np.testing.assert_allclose(found[:2], without[:2], rtol=0.02)


@pytest.mark.parametrize("classes", [2, 10])
def test_a_row_that_may_be_out_of_distribution_leaves_each_class_its_part(classes):
    d, likelihood = np.array([0.0, 0.01, 0.3, 0.9]), Bernoulli("probit").for_classes(classes)
    mean = np.tile(np.where(np.arange(classes) == 1, 30.0, -60.0), (4, 1))
    mean = mean[:, 1] if classes == 2 else mean
    added = OutOfDistribution(None, 0.0).added_variance(d, gp.Moments(mean, 1 + 0 * mean), additive=False)
    p = scipy.special.softmax(likelihood.log_probabilities(gp.Moments(mean, 1 + added)), axis=1)
    np.testing.assert_allclose(p[:, 0], d / classes, rtol=0.1, atol=1e-6)


def test_a_favour_must_be_positive():
    with pytest.raises(ValueError, match="favour must be above 0"):
        auto.learn_views(jax.numpy.eye(3), candidates=[auto.Candidate("scaled", favour=0)])
