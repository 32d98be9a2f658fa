"""scikit-learn estimators: they validate and scale their inputs, then call the pure functions."""

from drbm_gp.estimators.automatic.classifier import AutoGPClassifier
from drbm_gp.estimators.automatic.regressor import AutoGPRegressor
from drbm_gp.estimators.dbn import DBN
from drbm_gp.estimators.gp_classifier import GPClassifier
from drbm_gp.estimators.gp_regressor import GPRegressor
from drbm_gp.estimators.rbm_classifier import RBMClassifier
from drbm_gp.estimators.search import Sweep, sweep

__all__ = [
    "DBN",
    "AutoGPClassifier",
    "AutoGPRegressor",
    "GPClassifier",
    "GPRegressor",
    "RBMClassifier",
    "Sweep",
    "sweep",
]
