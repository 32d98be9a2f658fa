import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import get_scorer, roc_auc_score
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from drbm_gp import load, save
from drbm_gp.auto import Candidate
from drbm_gp.estimators import DBN, AutoGPClassifier, AutoGPRegressor, GPClassifier, GPRegressor, RBMClassifier, sweep
from tests import tiny

pytestmark = pytest.mark.slow

X, Y = tiny.prototypes(60)
FRAME = pd.DataFrame(X).add_prefix("column ")


@parametrize_with_checks(
    [
        DBN((4,), epochs=1),
        GPRegressor(max_iter=3),
        *(cls(candidates=[Candidate("scaled")]) for cls in (AutoGPRegressor, AutoGPClassifier)),
        GPClassifier(max_iter=1, likelihood="probit"),
        RBMClassifier(8, "discriminative", epochs=20, learning_rate=0.1, validation_fraction=0),
    ],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{kind}_data": "each copy of a row has its own random chain"
        for kind in ("dense", "sparse")
    },
)
def test_estimator(estimator, check):
    check(estimator)


def test_a_grid_search_keeps_a_pretrained_network():
    network = DBN((6,), epochs=5).fit(FRAME)
    search = GridSearchCV(GPRegressor(network, fine_tune=False), {"max_iter": [0, 5]}, cv=2).fit(FRAME, Y)
    np.testing.assert_array_equal(search.best_estimator_.stack_.layers[0].W, network.stack_.layers[0].W)
    with pytest.raises(ValueError, match="column 0"):
        GPRegressor(network).fit(FRAME.iloc[:, ::-1], Y)


@pytest.mark.parametrize("wrap", [lambda network: network, FrozenEstimator], ids=["fitted", "frozen"])
def test_a_pretrained_network_among_a_grids_values_is_kept(wrap, tmp_path):
    network = DBN((6,), epochs=5).fit(tiny.prototypes(60, seed=1)[0])
    search = GridSearchCV(GPRegressor(fine_tune=False), {"network": [wrap(network)]}, cv=2)
    save(search.fit(X, Y).best_estimator_, tmp_path / "best")
    np.testing.assert_array_equal(load(tmp_path / "best").stack_.layers[0].W, network.stack_.layers[0].W)


def test_a_clone_that_is_asked_for_is_pretrained_afresh():
    network = DBN((6,), epochs=5).fit(tiny.prototypes(60, seed=1)[0])
    plain = GPRegressor(fine_tune=False)
    for model in (
        GPRegressor(clone(network), fine_tune=False),
        clone(plain).set_params(network=clone(network).set_params(sparsity=0.5)),
        GridSearchCV(plain, {"network": [clone(network)]}, cv=2).fit(X, Y).best_estimator_,
        sweep(plain, {"network": [clone(network)]}, X, Y).best_estimator,
        plain.set_params(network=clone(network)),
    ):
        assert not np.array_equal(model.fit(X, Y).stack_.layers[0].W, network.stack_.layers[0].W)
    with pytest.raises(ValueError, match="frozen network must be a fitted DBN"):
        GPRegressor(FrozenEstimator(MinMaxScaler().fit(X))).fit(X, Y)


def test_a_subclass_may_have_arguments_of_its_own():
    class Rough(GPRegressor):
        def __init__(self, order="12"):
            super().__init__(kernel=f"matern{order}")
            self.order = order

    assert clone(Rough()).fit(X, Y).score(X, Y) == GPRegressor(kernel="matern12").fit(X, Y).score(X, Y)


def test_a_search_routes_groups_to_the_fit():
    groups = np.arange(60) // 10
    with sklearn.config_context(enable_metadata_routing=True):
        search = GridSearchCV(GPRegressor(), {"max_iter": [5]}, cv=GroupKFold(2)).fit(X, Y, groups=groups)
    alone, grouped = (GPRegressor(max_iter=5).fit(X, Y, groups=g).calibration_ for g in (None, groups))
    assert search.best_estimator_.calibration_ == grouped != alone


def test_each_fold_has_its_own_checkpoints_and_a_path_is_saved(tmp_path):
    model = RBMClassifier(4, epochs=3, checkpoint_dir=tmp_path / "runs")
    expected = cross_val_score(clone(model).set_params(checkpoint_dir=None), X, Y, cv=2, scoring="neg_log_loss")
    for _ in range(2):
        np.testing.assert_array_equal(cross_val_score(model, X, Y, cv=2, scoring="neg_log_loss"), expected)
        assert len(list(tmp_path.glob("runs/run-*/stage-0.safetensors"))) == 2
    save(model.fit(X, Y), tmp_path / "model")
    assert load(tmp_path / "model").checkpoint_dir == str(tmp_path / "runs")


@pytest.mark.parametrize("labels", [X[:, :2], X[:, :3], FRAME.iloc[:, :2]], ids=["two", "three", "named"])
def test_several_labels_can_be_scored_by_rank(labels):
    model = RBMClassifier(4, epochs=3).fit(X, labels)
    assert get_scorer("roc_auc")(model, X, labels) == pytest.approx(roc_auc_score(labels, model.predict_proba(X)))


@pytest.mark.parametrize("rows", [60, 25])
def test_a_grid_search_passes_unlabelled_rows_through_a_pipeline(rows):
    pipeline = make_pipeline(MinMaxScaler(), RBMClassifier(8, epochs=40, learning_rate=0.1))
    search = GridSearchCV(pipeline, {"rbmclassifier__beta": [0.0, 0.1]}, cv=2)
    assert search.fit(X, Y, rbmclassifier__X_unlabeled=X[:rows]).best_score_ > 0.8


def test_a_dbn_is_a_pipeline_step_with_named_outputs():
    pipeline = make_pipeline(DBN((6,), epochs=5), GPRegressor()).set_output(transform="pandas").fit(FRAME, Y)
    assert list(pipeline[-1].feature_names_in_) == [f"dbn{i}" for i in range(6)]
