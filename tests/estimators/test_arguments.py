"""Every argument of every estimator changes the fit, or is listed with the reason why it does not."""

import functools

import numpy as np
import pytest
from sklearn.base import clone

from drbm_gp.estimators import DBN, GPClassifier, GPRegressor, RBMClassifier
from tests import tiny

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]
X, Y = tiny.prototypes(40, classes=2, flip=0.25)
NETWORK = DBN((5,), epochs=10).fit(X)
NO_EFFECT = {
    "verbose": "only shows progress",
    "checkpoint_dir": "a resumed run ends where an uninterrupted one does",
    "semi_supervised": "needs more unlabelled rows than these: see tests/semi_supervised",
    "semi_supervised_steps": "the same",
    "data_parallel": "several devices give the result of one",
}
TUNED = {"network": NETWORK, "fine_tune_steps": 10, "validation_fraction": 0.0, "max_iter": 2}
PLAIN = {"network": None}
BASES = {
    DBN: {"hidden_sizes": (5,), "epochs": 3, "sparsity": 0.5},
    RBMClassifier: {"n_hidden": 5, "epochs": 4, "validation_fraction": 0.0, "dropout": 0.1},
    GPRegressor: TUNED,
    GPClassifier: TUNED,
}
# For each argument: another value, and any settings without which it does not apply.
CHANGES = {
    "adapt_targets": (False, PLAIN | {"y": np.exp(3 * X[:, :4].sum(axis=1))}),
    "average": (False, PLAIN),
    "adversarial": 0.1,
    "alpha": 0.5,
    "anneal": 0.9,
    "ard": True,
    "ard_spread": (0.01, {"ard": True}),
    "averaging": 0.01,
    "batch_size": 20,
    "beta": 1.0,
    "bfloat16": True,
    "centred": True,
    "learn_variance": (True, {"visible": "gaussian", "mean_field": False}),
    "temperatures": (3, {"persistent": True}),
    "bounds": ((0, 1), PLAIN | {"adapt_targets": False}),
    "calibrate": (False, {"validation_fraction": 0.25}),
    "cd_steps": 2,
    "kernel": "matern12",
    "recipe": ("paper", {"batch_size": 20}),
    "delta": 0.1,
    "dropout": 0.4,
    "epochs": 5,
    "features": [0, 1, 2, 3],
    "fine_tune": False,
    "fine_tune_adversarial": 0.1,
    "fine_tune_batch_size": 20,
    "fine_tune_dropout": 0.4,
    "fine_tune_gibbs_steps": 1,
    "fine_tune_rate": 0.02,
    "fine_tune_steps": 5,
    "generative_share": 0.1,
    "hidden": "relu",
    "up_down_epochs": 2,
    "hidden_bias": 0.0,
    "hidden_sizes": ((5, 5), {}),
    "inference": ("mean_field", {"y": X[:, :3]}),
    "kind_of_data": ("table", {"x": 2 * X + np.tile(np.eye(8, 12), (5, 1)), "kind_of_data": "images"}),
    "learning_rate": 0.1,
    "likelihood": "probit",
    "max_iter": 0,
    "mean_field": (True, {"mean_field": False}),
    "monitor": "pseudo_likelihood",
    "n_hidden": 6,
    "n_inducing": 10,
    "network": None,
    "objective": "generative",
    "optimizer": "sgd",
    "patience": (1, {"validation_fraction": 0.25, "epochs": 30, "learning_rate": 1.0}),
    "persistent": True,
    "precision": "float32",
    "random_state": 1,
    "sampled_columns": 1,
    "self_training": 1.0,
    "sparsity": 2.0,
    "sparsity_target": 0.4,
    "standardize": (False, PLAIN | {"x": X * np.arange(1, 13)}),
    "validation_fraction": 0.5,
    "visible": "gaussian",
    "weight_decay": 1.0,
}
CASES = [(cls, name) for cls in BASES for name in cls().get_params(deep=False) if name not in NO_EFFECT]


def outcome(cls, x=X, y=Y, **settings):
    model = cls(**BASES[cls] | settings)
    if cls is DBN:
        return np.concatenate([model.fit(x).transform(x).ravel(), *model.history_])
    model.fit(x, y, X_unlabeled=x[::-1])
    if cls is RBMClassifier:
        return np.concatenate([model.predict_proba(x).ravel(), model.history_["log_loss"]])
    return np.ravel(model.predict(x, return_std=True) if cls is GPRegressor else model.predict_proba(x))


usual = functools.cache(outcome)


@pytest.mark.parametrize(("cls", "name"), CASES, ids=lambda value: getattr(value, "__name__", value))
def test_an_argument_changes_the_fit(cls, name):
    value, needs = CHANGES[name] if isinstance(CHANGES[name], tuple) else (CHANGES[name], {})
    if name in ("kind_of_data", "features") and cls in (GPRegressor, GPClassifier):
        needs = needs | PLAIN
    if name == "recipe" and cls in (GPRegressor, GPClassifier):
        needs = {"ard": True}
    if name == "likelihood" and cls is GPRegressor:
        value = "student_t"
    before = outcome(cls, **needs) if needs else usual(cls)
    assert not np.array_equal(outcome(cls, **needs | {name: value}), before)


@pytest.mark.parametrize("cls", BASES)
def test_the_same_arguments_give_the_same_fit(cls, tmp_path):
    np.testing.assert_array_equal(outcome(cls, verbose=True, checkpoint_dir=tmp_path), usual(cls))


def test_the_prior_ties_the_length_scales_during_fine_tuning():
    model = GPRegressor(ard=True, **TUNED)
    tight, loose = (clone(model).set_params(ard_spread=s).fit(X, Y).hyperparameters_.log_beta for s in (0.01, None))
    assert tight.std() < loose.std() / 3
