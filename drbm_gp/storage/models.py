"""Model files: a fitted estimator's arguments and attributes, or a `Fitted` alone, by name."""

import dataclasses
import os
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from drbm_gp import classrbm, deep_kernel, estimators, gp, rbm
from drbm_gp.auto import Candidate, maps
from drbm_gp.data.coding import Coding
from drbm_gp.data.columns import Columns
from drbm_gp.data.dataset import Data
from drbm_gp.data.gaps import Factors, Gaps
from drbm_gp.data.novelty import Novelty, Typical
from drbm_gp.data.scaling import Scaling
from drbm_gp.deep_kernel.bend import Bend
from drbm_gp.deep_kernel.graphs import WithCoordinates
from drbm_gp.deep_kernel.networks import Then
from drbm_gp.deep_kernel.noise import Outliers, Steps, UnevenNoise
from drbm_gp.deep_kernel.out_of_distribution import OutOfDistribution, Unreached
from drbm_gp.estimators._labelled import Labelled
from drbm_gp.estimators._resolved import Settings
from drbm_gp.estimators._run import unfrozen
from drbm_gp.semi_supervised.report import Report
from drbm_gp.semi_supervised.student import Head, OwnVariance
from drbm_gp.storage import archive, migrations, weights
from drbm_gp.training.imputing import Imputer, Normal

# The only classes that a file can name. These names and the classes' field names are part of the format.
_BY_OWN_NAME: tuple[type, ...] = (
    *(getattr(estimators, name) for name in estimators.__all__ if name.endswith(("DBN", "Classifier", "Regressor"))),
    *(rbm.Bernoulli, rbm.Gaussian, rbm.Poisson, rbm.Categorical, rbm.Mixed, rbm.Rectified),
    *(rbm.Stack, rbm.BeliefNet),
    *(Columns, Coding, Data, Factors, Gaps, Scaling, Labelled, pd.DataFrame),
    *(deep_kernel.Calibration, deep_kernel.DeepKernel, deep_kernel.Fitted, deep_kernel.Member, deep_kernel.Separate),
    *(gp.Posterior, gp.graphs.Eigenmap, gp.graphs.Projection, gp.graphs.Tabulated, WithCoordinates, Then),
    *(gp.likelihoods.OneAgainstRest, gp.likelihoods.LeastSquares, gp.likelihoods.LeastSquaresClasses),
    *(gp.noise.KnownNoise, gp.noise.StudentT, gp.multitarget.Correlated, gp.warps.Warp, Novelty, Typical),
    *(Bend, Outliers, Steps, UnevenNoise),
    *(Candidate, maps.Logs, maps.Profiles, maps.Ranks, maps.Rescale, maps.ByColumn, maps.Clusters),
    *(maps.Topics, Head, Unreached, Imputer, Normal),
    *(migrations.BoundedMean, migrations.SoftmaxOfMeans, migrations.WithFloor),
)
_CLASSES: dict[str, Any] = (
    {cls.__name__: cls for cls in _BY_OWN_NAME}
    | {f"{name}Kernel": getattr(gp.kernels, name) for name in gp.kernels.__all__ if name[0].isupper()}
    | {
        "Recipe": Settings,
        "Verdict": Report,
        "Doubt": OutOfDistribution,
        "RBM": rbm.Params,
        "ClassRBM": classrbm.Params,
        "DoubtKernel": OwnVariance,
        "GaussianLikelihood": gp.likelihoods.Gaussian,
        "BernoulliLikelihood": gp.likelihoods.Bernoulli,
    }
)
_NAMES = {cls: name for name, cls in _CLASSES.items()}
_TAG, _BY_POSITION, _SAME_NETWORK = "__class__", "ByPosition", "network"
_WEIGHTS, _NETWORK_FIELDS = "Weights", ("network", "network_")
_PYTREES = deep_kernel.Fitted, deep_kernel.Separate


def save(model: Any, path: str | os.PathLike[str]) -> None:
    if not isinstance(model, (BaseEstimator, *_PYTREES)) or type(model) not in _NAMES:
        raise TypeError(f"save takes one of drbm_gp's estimators or a Fitted, not a {type(model).__name__}")
    if isinstance(model, BaseEstimator):
        check_is_fitted(model)
    archive.write(path, "model", _encode(model))


def load(path: str | os.PathLike[str], network: Any = None) -> Any:
    version, content = archive.read_versioned(path, "model")
    try:
        model = _decode(content, version, network)
        if not isinstance(model, _PYTREES):
            check_is_fitted(model)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} does not hold a model that this version of drbm_gp knows: {error}") from None
    except LookupError as error:
        raise ValueError(f"{path} cannot be loaded: {error}") from None
    return model


def _encode(value: Any, name: str = "") -> Any:
    value = unfrozen(value)
    if type(value) in _NAMES:
        return {_TAG: _NAMES[type(value)]} | {name: _encode(field, name) for name, field in _fields(value).items()}
    if callable(value) and name in _NETWORK_FIELDS:
        return {_TAG: _WEIGHTS} | weights.of(value)
    if callable(value):
        raise TypeError(
            f"a file holds no code, and so only our own kernels, means and views, not a {type(value).__name__}"
        )
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.random.RandomState):
        return None  # Its state has moved on since it seeded the fit.
    if isinstance(value, dict) and any(isinstance(key, int) for key in value):
        return {_TAG: _BY_POSITION, "items": list(value.items())}
    return type(value)(map(_encode, value)) if type(value) in (list, tuple) else value


def _fields(value: Any) -> dict[str, Any]:
    if isinstance(value, BaseEstimator):
        fields = value.get_params(deep=False) | {k: v for k, v in vars(value).items() if _is_fitted_name(k)}
        if fields.get("network") is not None and fields.get("network_") is unfrozen(fields["network"]):
            fields["network_"] = _SAME_NETWORK
        return fields
    if isinstance(value, pd.DataFrame):
        return {"data": {name: column.to_numpy() for name, column in value.items()}, "index": value.index.to_numpy()}
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value if isinstance(value, dict) else value._asdict()


def _decode(node: Any, version: int, network: Any) -> Any:
    if type(node) in (list, tuple):
        return type(node)(_decode(item, version, network) for item in node)
    if not (isinstance(node, dict) and _TAG in node):
        return node
    if node[_TAG] == _BY_POSITION:
        return dict(node["items"])
    if node[_TAG] == _WEIGHTS:
        return weights.into(network, node["arrays"], node["is_wrapped"], node["shape"])
    fields = {name: _decode(field, version, network) for name, field in node.items() if name != _TAG}
    if fields.get("network_") == _SAME_NETWORK:
        fields["network_"] = fields["network"]
    if not isinstance(fields := migrations.upgrade(version, node[_TAG], fields, _CLASSES), dict):
        return fields
    value = _CLASSES[node[_TAG]](**{name: field for name, field in fields.items() if not _is_fitted_name(name)})
    for name in filter(_is_fitted_name, fields):
        setattr(value, name, fields[name])
    return value


def _is_fitted_name(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")
