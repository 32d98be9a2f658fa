"""Fitted estimators as model files: their arguments and fitted attributes, by name."""

import os
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from drbm_gp import classrbm, gp, rbm
from drbm_gp.auto.candidates import Candidate
from drbm_gp.auto.combining import Ensemble
from drbm_gp.auto.imputation import Factors
from drbm_gp.auto.members import Member
from drbm_gp.auto.views import Logs, Profiles, Ranks, Rescale
from drbm_gp.deep_kernel.calibration import Calibration
from drbm_gp.deep_kernel.graphs import WithCoordinates
from drbm_gp.deep_kernel.model import Then
from drbm_gp.estimators import DBN, AutoGPClassifier, AutoGPRegressor, GPClassifier, GPRegressor, RBMClassifier
from drbm_gp.estimators._base import thawed
from drbm_gp.estimators._data.coding import Coding
from drbm_gp.estimators._data.scaling import Scaling
from drbm_gp.estimators._decisions import Labelled
from drbm_gp.estimators._fitted import AnyHyperparameters, Hyperparameters
from drbm_gp.semi_supervised.lesson import Verdict
from drbm_gp.semi_supervised.student import Doubt, Head
from drbm_gp.storage import archive

# The only classes that a file can name. These names and the classes' field names are part of the format.
_CLASSES: dict[str, type] = {
    "DBN": DBN,
    "GPClassifier": GPClassifier,
    "GPRegressor": GPRegressor,
    "RBMClassifier": RBMClassifier,
    "Bernoulli": rbm.Bernoulli,
    "Gaussian": rbm.Gaussian,
    "Poisson": rbm.Poisson,
    "Categorical": rbm.Categorical,
    "Mixed": rbm.Mixed,
    "Coding": Coding,
    "RBM": rbm.Params,
    "Stack": rbm.Stack,
    "ClassRBM": classrbm.Params,
    "Posterior": gp.Posterior,
    "Hyperparameters": Hyperparameters,
    "Calibration": Calibration,
    "Scaling": Scaling,
    "AnyHyperparameters": AnyHyperparameters,
    "Recipe": Bunch,
    "Eigenmap": gp.graphs.Eigenmap,
    "Projection": gp.graphs.Projection,
    "Tabulated": gp.graphs.Tabulated,
    "WithCoordinates": WithCoordinates,
    "Head": Head,
    "DoubtKernel": Doubt,
    "Verdict": Verdict,
    "Labelled": Labelled,
    "GaussianLikelihood": gp.likelihoods.Gaussian,
    "BernoulliLikelihood": gp.likelihoods.Bernoulli,
    "OneAgainstRest": gp.likelihoods.OneAgainstRest,
    "KnownNoise": gp.noise.KnownNoise,
    "StudentT": gp.noise.StudentT,
    "Correlated": gp.multitarget.Correlated,
    "AutoGPClassifier": AutoGPClassifier,
    "AutoGPRegressor": AutoGPRegressor,
    "Candidate": Candidate,
    "Ensemble": Ensemble,
    "Factors": Factors,
    "Logs": Logs,
    "Member": Member,
    "Profiles": Profiles,
    "Ranks": Ranks,
    "Rescale": Rescale,
    "Then": Then,
    "DataFrame": pd.DataFrame,
} | {f"{name}Kernel": getattr(gp.kernels, name) for name in gp.kernels.__all__ if name[0].isupper()}
_NAMES = {cls: name for name, cls in _CLASSES.items()}
# What files of earlier versions lack, and the values under which they predict as they did.
_ALL, _GP = (
    {"kind_of_data_": None, "recipe_": None},
    dict.fromkeys(["head_", "semi_supervised_", "residuals_", "likelihood_", "labelled_"]),
)
_SINCE: dict[str, dict[str, Any]] = {
    "DBN": _ALL | {"data_mean_": None, "chains_": None},
    "GPClassifier": _ALL | _GP,
    "GPRegressor": _ALL | _GP | {"target_names_": None},
    "RBMClassifier": _ALL | {"temperature_": 1.0, "semi_supervised_": None},
}
_TAG, _SAME_NETWORK = "__class__", "network"


def save(model: Any, path: str | os.PathLike[str]) -> None:
    if not isinstance(model, BaseEstimator) or type(model) not in _NAMES:
        raise TypeError(f"save takes one of drbm_gp's estimators, not a {type(model).__name__}")
    check_is_fitted(model)
    archive.write(path, "model", _encode(model))


def load(path: str | os.PathLike[str]) -> Any:
    content = archive.read(path, "model")
    try:
        model = _decode(content)
        check_is_fitted(model)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} does not hold a model that this version of drbm_gp knows: {error}") from None
    return model


def _encode(value: Any) -> Any:
    value = thawed(value)
    if type(value) not in _NAMES:
        if callable(value):
            raise TypeError(
                f"a file holds no code, and so only the library's own kernels and views, not a {type(value).__name__}"
            )
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, np.random.RandomState):
            return None  # Its state has moved on since it seeded the fit.
        return type(value)(map(_encode, value)) if type(value) in (list, tuple) else value
    if isinstance(value, BaseEstimator):
        fields = value.get_params(deep=False) | {k: v for k, v in vars(value).items() if _is_fitted_name(k)}
        if fields.get("network") is not None and fields.get("network_") is thawed(fields["network"]):
            fields["network_"] = _SAME_NETWORK
    elif isinstance(value, pd.DataFrame):
        fields = {"data": {name: column.to_numpy() for name, column in value.items()}}
    else:
        fields = value._asdict() if isinstance(value, tuple) else value if isinstance(value, Bunch) else vars(value)  # type: ignore[attr-defined]
    return {_TAG: _NAMES[type(value)]} | {name: _encode(field) for name, field in fields.items()}


def _decode(node: Any) -> Any:
    if not (isinstance(node, dict) and _TAG in node):
        return type(node)(map(_decode, node)) if type(node) in (list, tuple) else node
    fields = {name: _decode(field) for name, field in node.items() if name != _TAG}
    if fields.get("network_") == _SAME_NETWORK:
        fields["network_"] = fields["network"]
    fields = _SINCE.get(node[_TAG], {}) | fields
    value = _CLASSES[node[_TAG]](**{name: field for name, field in fields.items() if not _is_fitted_name(name)})
    for name in filter(_is_fitted_name, fields):
        setattr(value, name, fields[name])
    return value


def _is_fitted_name(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")
