import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from drbm_gp.estimators import DBN, GPClassifier, GPRegressor, RBMClassifier
from tests import tiny

X, Y = tiny.prototypes(60)
FRAME = pd.DataFrame(X).add_prefix("column ")


@parametrize_with_checks(
    [
        DBN((4,), epochs=1),
        GPRegressor(max_iter=3),
        GPClassifier(max_iter=1, likelihood="probit"),
        RBMClassifier(8, "discriminative", epochs=20, learning_rate=0.1, validation_fraction=0),
    ]
)
def test_estimator(estimator, check):
    check(estimator)


def test_a_grid_search_keeps_a_pretrained_network():
    network = DBN((6,), epochs=5).fit(FRAME)
    search = GridSearchCV(GPRegressor(network, fine_tune=False), {"max_iter": [0, 5]}, cv=2).fit(FRAME, Y)
    np.testing.assert_array_equal(search.best_estimator_.stack_.layers[0].W, network.stack_.layers[0].W)
    with pytest.raises(ValueError, match="column 0"):
        GPRegressor(network).fit(FRAME.iloc[:, ::-1], Y)


@pytest.mark.parametrize("rows", [60, 25])
def test_a_grid_search_passes_unlabelled_rows_through_a_pipeline(rows):
    pipeline = make_pipeline(MinMaxScaler(), RBMClassifier(8, epochs=40, learning_rate=0.1))
    search = GridSearchCV(pipeline, {"rbmclassifier__beta": [0.0, 0.1]}, cv=2)
    assert search.fit(X, Y, rbmclassifier__X_unlabeled=X[:rows]).best_score_ > 0.8


def test_a_dbn_is_a_pipeline_step_with_named_outputs():
    pipeline = make_pipeline(DBN((6,), epochs=5), GPRegressor()).set_output(transform="pandas").fit(FRAME, Y)
    assert list(pipeline[-1].feature_names_in_) == [f"dbn{i}" for i in range(6)]
