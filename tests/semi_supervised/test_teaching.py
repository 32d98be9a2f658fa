import jax
import numpy as np
import pytest
import scipy.sparse
from scipy.special import log_softmax, softmax
from sklearn.datasets import make_blobs

from drbm_gp import gp
from drbm_gp.data.folds import partition
from drbm_gp.data.labels import Labels
from drbm_gp.data.scaling import uniform
from drbm_gp.deep_kernel.calibration import half_width
from drbm_gp.engine.rows import Rows
from drbm_gp.semi_supervised.deformations import learn_deformation
from drbm_gp.semi_supervised.fitting import as_classes
from drbm_gp.semi_supervised.shares import estimate_shares
from drbm_gp.semi_supervised.teacher import Classes, from_own_heads
from drbm_gp.semi_supervised.training_set import PartlyLabelled, make_training_set
from drbm_gp.semi_supervised.words import naive_bayes
from drbm_gp.training.soft_labels import SoftLabels

RNG = np.random.default_rng(0)


def taught(x, y, unlabelled):
    scaling, fold = uniform("gaussian", x.shape[1]), np.arange(len(y)) % 5
    data = PartlyLabelled(Rows((x,)), y, fold, False, Rows((unlabelled,)), "table", scaling)
    return make_training_set(jax.random.key(0), data, Classes(np.eye(y.max() + 1)[y]))


def test_naive_bayes_leaves_each_document_out_of_its_own_counts():
    x, q = RNG.poisson(0.5, (7, 5)) * 0.5, RNG.dirichlet(np.ones(3), 7)
    total = (x.T @ q + 0.03).sum(axis=0)
    expected = [x[i] @ np.log((np.delete(x, i, 0).T @ np.delete(q, i, 0) + 0.03) / total) for i in range(7)]
    np.testing.assert_allclose(naive_bayes(scipy.sparse.csr_array(x), q), expected, rtol=1e-5)


@pytest.mark.slow
def test_a_number_is_not_taught_as_certain_where_no_label_reaches():
    t = np.random.default_rng(1).uniform(1, 3, 900)
    spiral = np.c_[t * np.cos(6 * t), t * np.sin(6 * t)]
    island, y = 0.2 * spiral[:300] + 8, np.sin(3 * t[:40])
    rest = Rows((np.r_[spiral[40:], island],))
    data = PartlyLabelled(Rows((spiral[:40],)), y, np.arange(40) % 5, False, rest, "table", uniform("gaussian", 2))
    classes = as_classes(gp.likelihoods.Gaussian(), y)
    p = np.exp(make_training_set(jax.random.key(0), data, classes).teacher.log_p[:, 0])
    spread = np.sqrt(np.maximum(p @ classes.levels**2 - (p @ classes.levels) ** 2, 0))
    assert np.median(spread[:900]) < 0.3 and spread[900:].min() > 0.5


def test_soft_labels_pass_from_the_teacher_to_the_student_and_lean_to_the_rare_class():
    teacher, student = log_softmax(RNG.normal(size=(2, 50, 2)), axis=2)
    weights, mean = np.full(50, 0.02), np.exp(student).mean(axis=0)

    def at(step, shares=mean):
        labels = SoftLabels(np.array(shares), 10.0)
        return labels(labels.start()._replace(step=step, shares=mean), teacher, student, weights)[0]

    np.testing.assert_allclose(at(10), np.exp(teacher), atol=1e-5)
    np.testing.assert_allclose(at(15), (np.exp(teacher) + softmax(student / 0.7, axis=1)) / 2, atol=1e-5)
    assert np.all(at(20, [0.2, 0.8])[:, 1] > at(20)[:, 1])


@pytest.mark.parametrize("picked", ["evenly", "at random"])
def test_shares_of_ten_to_one_are_found(picked):
    x, y = make_blobs([500, 50, 150], centers=5 * np.eye(3), random_state=0)
    few = np.concatenate([np.flatnonzero(y == k)[:10] for k in range(3)]) if picked == "evenly" else np.arange(40)
    training = taught(x[few], y[few], x)
    np.testing.assert_allclose(training.teacher.shares, np.bincount(y) / 700, atol=0.02)


@pytest.mark.slow
def test_heads_do_not_know_their_folds_and_random_labels_are_not_taught():
    x, y, fold = RNG.normal(size=(700, 30)), RNG.integers(4, size=100), np.arange(100) % 5
    training = taught(x[:100], y, x[100:])
    assert np.mean(from_own_heads(training.teacher.log_p, fold).argmax(axis=1) == y) < 0.4
    knowing = training.teacher.log_p[np.arange(100), 0, y]
    assert knowing.mean() > from_own_heads(training.teacher.log_p, fold)[np.arange(100), y].mean()
    assert not training.teacher.sound and training.trust == 0


def test_a_number_is_the_mean_of_its_levels():
    y = RNG.exponential(size=50)
    p, levels, _ = as_classes(gp.likelihoods.Gaussian(), y)
    np.testing.assert_allclose(p @ levels, (y - y.mean()) / y.std(), atol=1e-6)
    np.testing.assert_allclose(p.sum(axis=1), 1)


def test_intervals_from_residuals_cover_errors_that_are_far_from_normal():
    errors = np.abs(RNG.standard_cauchy((400, 100)))
    assert np.mean([row[-1] <= half_width(0.9, row[:-1]) for row in errors]) == pytest.approx(0.9, abs=0.04)


def test_a_partition_is_stratified_or_keeps_groups_whole():
    strata, groups = np.arange(100) % 2, np.arange(100) // 7
    assert np.bincount(partition(RNG, Labels.one_each(strata), strata, 5), strata).tolist() == [10] * 5
    fold = partition(RNG, Labels.one_each(strata, groups), strata, 5)
    assert set(fold) == set(range(5)) and all(len(set(fold[groups == g])) == 1 for g in groups)


def test_a_deformation_that_was_learnt_from_shuffled_pixels_moves_a_blob_and_keeps_it_whole():
    grid, order = np.indices((14, 14)).reshape(2, -1).T, RNG.permutation(196)

    def blobs(centres):
        return np.exp(-np.sum((grid - centres[:, None]) ** 2, axis=2) / 6).astype(np.float32)

    deform = learn_deformation(blobs(RNG.uniform(-2, 15, (3000, 2)))[:, order])
    moved = np.asarray(deform(jax.random.key(0), blobs(np.full((200, 2), 6.5))[:, order]))[:, np.argsort(order)]
    centres = moved @ grid / moved.sum(axis=1, keepdims=True)
    assert np.all((centres.std(axis=0) > 0.2) & (centres.std(axis=0) < 1.5))
    assert np.median([np.corrcoef(pair)[0, 1] for pair in zip(moved, blobs(centres), strict=True)]) > 0.95


def test_a_smaller_class_keeps_its_share_under_a_teacher_that_often_errs():
    counts = np.array([41] * 19 + [21])
    targets = np.repeat(np.eye(20), counts, axis=0)
    held_out = np.where(np.arange(800)[:, None] % 4 == 0, np.roll(targets, 1, axis=1), targets)
    shares = estimate_shares(np.log(np.tile(targets, (10, 1)) + 1e-9), held_out, targets)
    np.testing.assert_allclose(shares, counts / 800, atol=0.002)
