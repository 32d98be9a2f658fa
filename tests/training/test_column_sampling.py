import jax
import numpy as np
import pytest
import scipy.sparse
from sklearn.base import clone

from drbm_gp.estimators import RBMClassifier
from drbm_gp.training.classification import balance
from drbm_gp.training.column_sampling import sample_columns
from tests import tiny

X, Y = tiny.prototypes()
MODEL = RBMClassifier(6, epochs=20, batch_size=30, averaging=0, alpha=0.5, learning_rate=0.05)


@pytest.mark.parametrize("size", [4, 8, 12])
def test_the_weighted_columns_are_an_unbiased_sample(size):
    rng, used, totals = np.random.default_rng(0), np.array([0, 3, 4, 9, 11]), np.zeros(12)
    for _ in range(3000):
        columns, weights = sample_columns(rng, used, 12, size, spare=2)
        assert len(set(columns)) == size and (size == 4 or set(used) <= set(columns))
        totals[columns] += weights / 3000
    np.testing.assert_allclose(totals, 1, atol=0.1)


def test_sampling_every_column_is_the_dense_update():
    dense, sparse = (
        clone(MODEL).set_params(sampled_columns=n).fit(scipy.sparse.csr_array(X), Y, X_unlabeled=X[:50])
        for n in (None, 12)
    )
    tiny.assert_trees_close(sparse.params_, dense.params_, atol=1e-4)


def test_a_wide_input_is_learnt_from_few_columns():
    wide = scipy.sparse.hstack([X, scipy.sparse.csr_array((len(X), 5000))], format="csr")
    sampling = clone(MODEL).set_params(sampled_columns=8, dropout=0, epochs=60)
    assert sampling.fit(wide, Y).score(wide, Y) > 0.9
    touched = np.mean(sampling.params_.b != np.median(sampling.params_.b))
    assert 12 < 5012 * touched <= 12 + 8 * 240
    with pytest.raises(ValueError, match="Gaussian"):
        sampling.fit(X - 0.5, Y)


def test_balancing_gives_each_class_its_share():
    log_p = np.random.default_rng(0).normal(size=(30, 3)) + np.array([4, 0, 0])
    weights, shares = (np.arange(30) < 25) / 25, np.array([0.2, 0.3, 0.5])
    np.testing.assert_allclose(weights @ jax.numpy.exp(balance(log_p, weights, shares)), shares, atol=1e-3)
