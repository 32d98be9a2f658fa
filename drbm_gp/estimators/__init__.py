"""scikit-learn estimators: they read a table, and call the pure functions."""

from drbm_gp.estimators.automatic import AutoGPClassifier, AutoGPRegressor
from drbm_gp.estimators.dbn import DBN
from drbm_gp.estimators.gps import GPClassifier, GPRegressor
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
