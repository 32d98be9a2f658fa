import jax
import numpy as np
import pytest
from sklearn.datasets import load_digits

from drbm_gp.estimators import DBN
from drbm_gp.training.imputing import Normal


def conditional_means(mean, covariance, x):
    filled = x.copy()
    for row, m in zip(filled, np.isnan(x), strict=True):
        row[m] = mean[m] + covariance[m][:, ~m] @ np.linalg.solve(covariance[~m][:, ~m], (row - mean)[~m])
    return filled


def test_a_normal_fills_each_row_by_its_own_conditional(x64):
    rng = np.random.default_rng(0)
    root, mean = rng.normal(size=(8, 12)), rng.normal(size=8)
    x = np.where(rng.random((20, 8)) < np.linspace(0, 1, 20)[:, None], np.nan, rng.normal(size=(20, 8)))
    normal, expected = Normal(mean, np.linalg.inv(root @ root.T)), conditional_means(mean, root @ root.T, x)
    np.testing.assert_allclose(normal.fill(x), expected, atol=1e-6)
    np.testing.assert_allclose(jax.jit(Normal.fill)(normal, x), expected, atol=1e-6)


@pytest.mark.slow
def test_a_default_dbn_fills_images_better_than_one_gaussian():
    x = load_digits().data
    known, new = x[:1400], x[1400:]
    seen = np.where(np.random.default_rng(0).random(new.shape) < 0.3, np.nan, new)
    gaussian = conditional_means(known.mean(axis=0), np.cov(known.T) + 0.5 * np.eye(64), seen).clip(0, 16)
    assert np.mean((DBN().fit(known).impute(seen) - new) ** 2) < 0.9 * np.mean((gaussian - new) ** 2)


@pytest.mark.parametrize(("rows", "columns", "sizes"), [(50, 4, (100,)), (1000, 40, (160, 160))])
def test_a_dbn_takes_its_size_from_its_data(rows, columns, sizes):
    x = np.random.default_rng(0).normal(size=(rows, columns))
    assert tuple(len(layer.c) for layer in DBN(epochs=0).fit(x).stack_.layers) == sizes
