"""Turning what a model file of an earlier format holds into today's objects, which predict as it did.

`upgrade` is given each object's name and fields, from the innermost outwards.
"""

from types import SimpleNamespace
from typing import Any

import numpy as np

from drbm_gp import gp
from drbm_gp._pytrees import Module, namespace
from drbm_gp.data.coding import Coding
from drbm_gp.data.columns import Columns
from drbm_gp.data.gaps import Gaps
from drbm_gp.data.scaling import Scaling, uniform
from drbm_gp.deep_kernel import Calibration, DeepKernel, Fitted, Member
from drbm_gp.deep_kernel.networks import Then
from drbm_gp.deep_kernel.noise import Outliers
from drbm_gp.deep_kernel.out_of_distribution import OutOfDistribution, normal_quantile
from drbm_gp.estimators._labelled import Labelled
from drbm_gp.gp.likelihoods import Bernoulli, Gaussian, LeastSquares, LeastSquaresClasses

Fields = dict[str, Any]

# These became parts of a `Fitted`, which is put together when their estimator is reached.
_PARTS = "AnyHyperparameters", "Ensemble", "Hyperparameters", "Labelled", "Member"
_OF_EVERY_ESTIMATOR = {"kind_of_data_": None, "recipe_": None, "novelty_": None}
_OF_EVERY_GP = {"held_out_": None, "labelled_": None}
_OF_A_DEEP_GP = _OF_EVERY_GP | dict.fromkeys(["head_", "semi_supervised_", "residuals_", "likelihood_"])
# What a file may lack, at the values under which it predicts as it did.
_MISSING: dict[str, Fields] = {
    "DBN": {"data_mean_": None, "data_variance_": None, "chains_": None, "imputer_": None},
    "RBMClassifier": {"temperature_": 1.0, "semi_supervised_": None},
    "GPRegressor": _OF_A_DEEP_GP | {"target_names_": None},
    "GPClassifier": _OF_A_DEEP_GP | {"multilabel_": False},
    "AutoGPRegressor": _OF_EVERY_GP | {"target_names_": None},
    "AutoGPClassifier": _OF_EVERY_GP | {"multilabel_": False},
}


class BoundedMean(Module):
    """How the automatic GPs of format 3 mix their members, each of whose standardised means is held within bounds."""

    lower: Any
    upper: Any

    def __call__(self, weights: Any, each: gp.Moments) -> gp.Moments:
        means, variances = each
        mean = (weights * means.clip(self.lower, self.upper)).sum(axis=-1)
        return gp.Moments(mean, (weights * (variances + (means - mean[..., None]) ** 2)).sum(axis=-1))


class SoftmaxOfMeans(LeastSquaresClasses):
    """The probabilities of the automatic classifiers of formats 3 and 4: softmax(s m / √max(v̄ / 2v₀, 1))."""

    sharpness: Any = 1.0
    usual_variance: Any = 1.0

    def log_odds(self, latent: gp.Moments) -> Any:
        xp = namespace(self, latent)
        mean = latent.mean if latent.mean.ndim == 2 else xp.stack([-latent.mean, latent.mean], axis=1)
        variance = latent.variance.reshape(len(mean), -1).mean(axis=1, keepdims=True)
        return self.sharpness * mean * xp.maximum(variance / (2 * self.usual_variance), 1) ** -0.5


class WithFloor(OutOfDistribution):
    """That of a classifier of format 4, which is never below `least`, and widens all the classes alike."""

    least: Any = 0.0

    def __call__(self, x: Any) -> Any:
        return 1 - (1 - self.least) * (1 - super().__call__(x))

    def added_variance(self, probability: Any, latent: gp.Moments, additive: bool) -> Any:
        xp, (mean, variance) = namespace(probability, latent), latent
        d = probability.reshape(-1, *(1,) * (mean.ndim - 1)).astype(mean.dtype)
        z = xp.asarray(normal_quantile(d.clip(1e-12, 0.999) / (2 + (max(mean[0].size, 2) - 2) * (1 - d))))
        size = (mean**2).reshape(len(mean), -1).mean(axis=1).reshape(d.shape)
        return xp.maximum(size / z**2 - variance, 0)


def upgrade(version: int, name: str, fields: Fields, classes: dict[str, Any]) -> Any:
    """Today's fields for the class of this name; or, if it is no longer what it was, the object that replaces it."""
    if version < 4:
        return _from_format_3(name, fields, classes)
    if version == 4 and name == "Slips":
        return Outliers(**fields)
    if version == 4 and name == "LeastSquaresClasses":
        return SoftmaxOfMeans(**fields)
    if version == 4 and name == "Doubt":
        least = fields.pop("least")
        return WithFloor(**fields, least=least) if least else fields
    if version == 4 and name == "Fitted":
        bounds, outliers = fields.pop("bounds"), fields.pop("slips")
        return fields | {"mixing": bounds and BoundedMean(*bounds), "outliers": outliers}
    return fields


def _from_format_3(name: str, fields: Fields, classes: dict[str, Any]) -> Any:
    if name in _PARTS:
        return SimpleNamespace(**fields)
    if name == "Coding":
        return _scaling_by_family(**fields)
    if name not in _MISSING:
        return fields
    # The defaults that the paper's recipe replaces are now written "auto".
    fields |= {argument: "auto" for argument, usual in classes[name].USUAL.items() if fields.get(argument) == usual}
    if "scaling_" not in fields:  # It is the unfitted network of a GP.
        return fields
    fields = _OF_EVERY_ESTIMATOR | _MISSING[name] | {"columns_": Columns({}, None, {})} | fields
    if name.startswith("GP"):
        _gather_gp(fields)
    elif name.startswith("Auto"):
        _gather_automatic(fields)
    if fields.get("schema_"):
        _take_over_categories(fields)
    return fields


def _scaling_by_family(visible: str, shift: Any, scale: Any, families: list[str], levels: list[Any]) -> Scaling:
    """It held a shift and a scale for each column, and not for each unit."""
    levels = [() if values is None else tuple(map(float, values)) for values in levels]
    coding = Coding(tuple(families), tuple(levels), by_family=True)
    shift = np.where(coding.is_indicator, 0, shift[coding.sources])
    return Scaling(visible, shift, np.where(coding.is_indicator, 1, scale[coding.sources]), coding)


def _gather_gp(fields: Fields) -> None:
    found, stack, head, basis = map(fields.pop, ("hyperparameters_", "stack_", "head_", "features_"))
    kernel = found.kernel if hasattr(found, "kernel") else gp.kernels.Gaussian(found.log_alpha, found.log_beta)
    likelihood = fields.pop("likelihood_")
    if likelihood is None and "classes_" in fields:
        likelihood = Bernoulli(fields["likelihood"]).for_classes(len(fields["classes_"]))
    network = stack if stack.layers else None
    model = DeepKernel(
        network if head is None else Then(network, head), kernel, likelihood or Gaussian(found.log_noise)
    )
    labelled = fields["labelled_"]
    features = labelled and labelled.features
    member = Member(
        model, basis, fields.pop("posterior_"), features, fields.pop("jitter_"), fields.pop("log_evidence_")
    )
    scaling = fields.pop("scaling_")
    fields["fitted_"] = Fitted.of(
        member,
        labelled and labelled.y,
        calibration=fields.pop("calibration_"),
        y_mean=fields.pop("y_mean_", 0.0),
        y_scale=fields.pop("y_scale_", 1.0),
        scaling=scaling if stack.layers else scaling.replace(dtype=basis.dtype.name),
        residuals=fields.pop("residuals_"),
    )
    fields["labelled_"] = labelled and _labelled(labelled)


def _gather_automatic(fields: Fields) -> None:
    """Its members had a column of weights for each class, or for the one target, and a kernel of unit variance."""
    ensemble, labelled, ignoring, factors, levels = map(
        fields.pop, ("ensemble_", "labelled_", "scaling_", "factors_", "levels_")
    )
    outputs = -1 if labelled.y.shape[1] <= 2 else slice(None)
    likelihood: Any = LeastSquares()
    if "classes_" in fields:
        # The labels were indicators less their shares, and are now signs.
        likelihood = SoftmaxOfMeans(None, None, 3 / fields.pop("temperature_"), 4 * fields.pop("usual_variance_"))
        fields |= {"y_mean_": 2 * fields.pop("shares_")[outputs] - 1, "y_scale_": 2.0, "calibration_": Calibration()}

    def member(old: Any) -> Member:
        kernel = gp.kernels.Amplified(old.kernel, np.log(old.alpha))
        model = DeepKernel(old.view, kernel, likelihood.replace(log_noise=np.log(old.alpha * old.noise)))
        weights, root = old.posterior
        return Member(model, old.basis, gp.Posterior(weights[outputs] / old.alpha, root / np.sqrt(old.alpha)))

    # Views of words and images took the values of constant columns too.
    scaling = uniform("gaussian", len(ignoring.shift)) if fields["kind_of_data_"] in ("words", "images") else ignoring
    fields["fitted_"] = Fitted(
        tuple(map(member, ensemble.members)),
        ensemble.weights,
        labelled.y[:, outputs],
        calibration=fields.pop("calibration_"),
        y_mean=fields.pop("y_mean_"),
        y_scale=fields.pop("y_scale_"),
        mixing=BoundedMean(*ensemble.bounds),
        scaling=scaling.replace(gaps=Gaps(factors), dtype="float64"),
        precision="float64",
    )
    fields["labelled_"] = _labelled(labelled)
    if categories := {j: known for j, known in enumerate(levels or ()) if known is not None}:
        left_out = {j: "names its rows" for j, known in categories.items() if not known}
        _read_as(fields, Columns(categories, None, left_out), len(levels))


def _take_over_categories(fields: Fields) -> None:
    """The command coded text itself, and the estimator saw only indicators, or codes."""
    schema = dict(fields["schema_"])
    categories = {int(j): known for j, known in schema.pop("categories").items()}
    fields["schema_"] = schema | {"text": sorted(categories)}
    if not categories:
        return
    width = len(schema["positions"])
    networks = [vars(network) for name in ("network", "network_") if hasattr(network := fields.get(name), "scaling_")]
    for owner in (fields, *networks):
        _read_as(owner, Columns(categories, None, {}), width)
        owner["n_features_in_"] = width
        if schema["names"]:
            owner["feature_names_in_"] = np.array(schema["names"], object)
    if "feature_importances_" in fields:
        fields["feature_importances_"] = np.bincount(fields["fitted_"].scaling.sources, fields["feature_importances_"])


def _read_as(fields: Fields, columns: Columns, width: int) -> None:
    """Gives an estimator these columns, and its scaling their indicators, unless it has some."""

    def coded(scaling: Scaling) -> Scaling:
        return scaling.replace(coding=scaling.coding or Coding.one_hot(columns, width))

    fields["columns_"] = columns
    if "fitted_" in fields:
        fields["fitted_"] = fields["fitted_"].replace(scaling=coded(fields["fitted_"].scaling))
    else:
        fields["scaling_"] = coded(fields["scaling_"])


def _labelled(old: Any) -> Labelled:
    """Old files have no digests of rounded rows. The exact ones stand in, and match whole numbers at least."""
    return Labelled(old.digests[:, [0, 1, 0]], old.places[:, None])
