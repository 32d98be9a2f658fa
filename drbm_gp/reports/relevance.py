"""What a model goes by: the relevance of its columns, their effects, and an RBM's filters."""

import math
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from matplotlib.figure import Figure

from drbm_gp import deep_kernel, gp, plots
from drbm_gp.auto.importances import importances
from drbm_gp.deep_kernel.calibration import half_width
from drbm_gp.deep_kernel.prediction.evaluation import computing
from drbm_gp.deep_kernel.prediction.predicting import interval_of_mean
from drbm_gp.engine.rows import Rows, as_dense, thin
from drbm_gp.io.spectra import as_numbers, is_ordered
from drbm_gp.reports.page import Html, figures, table, text
from drbm_gp.reports.reading import column_names, target_names
from drbm_gp.reports.training import Training

_SAMPLE_ROWS, _POINTS = 500, 40
# What a page has room for.
_LISTED, _DRAWN, _CURVES, _FILTERS = 10, 4, 6, 64
# A column with less than this share has a flat effect.
_LEAST_SHARE = 0.01
# Fewer numbered columns than this are no spectrum.
_FEWEST_WAVELENGTHS = 20


def what_matters(model: Any, training: Training | None, X_new: Any) -> list[Html]:
    """Columns are probed on the rows of training, or failing those on the new ones."""
    rows = training.X if training else None if X_new is None else model.encode(X_new)
    x = None if rows is None else np.asarray(as_dense(rows[thin(np.arange(rows.shape[0]), _SAMPLE_ROWS)]), float)
    network = getattr(model, "network_", model)
    parts = _of_columns(model, x) if hasattr(model, "fitted_") else []
    return parts + (_filters(network) if hasattr(network, "_stack") else [])


def _of_columns(model: Any, x: Float[np.ndarray, "rows columns"] | None) -> list[Html]:
    shares = getattr(model, "feature_importances_", None)
    if shares is None and x is None:
        return [text("The model has not kept its rows: give them with --train to see which columns matter.")]
    if shares is None:
        with computing(model._parts[0]):
            each = [importances(np.random.default_rng(0), part, Rows((x,), dtype=np.float64)) for part in model._parts]
        shares = np.mean(each, axis=0)
    meaning = "A column's relevance is its share of the change in the predictions when columns are shuffled."
    names, axis = column_names(model), _axis(model)
    if (side := _side(model)) is not None:
        return [figures((plots.image_grid(shares[None], (side, side), size=3), meaning))]
    parts = []
    on_axis = ~np.isnan(axis)
    if on_axis.any():
        mean = None if x is None else np.nanmean(x[:, on_axis], axis=0)
        bands = " Neighbouring wavelengths can stand in for each other, so read whole bands and not single points."
        parts.append(figures((plots.spectral_relevance(axis[on_axis], shares[on_axis], mean), meaning + bands)))
    leading = [j for j in np.argsort(-shares, kind="stable") if shares[j] > 0 and not on_axis[j]][:_LISTED]
    if leading:
        parts += [text(meaning)] * (not parts)
        parts.append(table(["Column", "Relevance"], [(names[j], f"{shares[j]:.0%}") for j in leading]))
    drawn = [j for j in leading[:_DRAWN] if shares[j] >= _LEAST_SHARE]
    if x is not None and drawn and model.kind_of_data_ != "words":
        words = (
            "Each figure moves one column of a typical row, and holds the others. The band is a 95% interval of the "
            "mean, without the noise of a measurement. Where columns go together, these are no causal effects."
        )
        parts += [text(words), figures(*((figure, "") for j in drawn for figure in _effects(model, x, j)))]
    return parts


def _axis(model: Any) -> Float[np.ndarray, " columns"]:
    """The wavelength of each column of a spectrum, and NaN for any other. Columns without names go by position."""
    names = pd.Series(column_names(model))
    axis = as_numbers(names.str.extract(r"^\D*?(\d+(?:[.,]\d+)?)\D*$")[0].fillna("").tolist())
    is_spectrum = np.isfinite(axis).sum() >= _FEWEST_WAVELENGTHS and is_ordered(axis[np.isfinite(axis)])
    return axis if is_spectrum and model.kind_of_data_ == "signals" else np.full(len(axis), np.nan)


def _side(model: Any) -> int | None:
    """That of square images."""
    side = math.isqrt(model.n_features_in_)
    return side if model.kind_of_data_ == "images" and side**2 == model.n_features_in_ else None


def _effects(model: Any, x: Float[np.ndarray, "rows columns"], j: int) -> list[Figure]:
    scaled = model._complete(x).dense()
    typical = x[np.argmin(np.abs(scaled - np.median(scaled, axis=0)) @ (1 / (scaled.std(axis=0) + 1e-12)))]
    known = pd.Series(x[:, j]).dropna()
    if j in model.columns_.categories:
        values = np.sort(known[known >= 0].value_counts().index[:_LISTED].to_numpy())
    else:
        values = np.unique(known) if known.nunique() <= _LISTED else np.linspace(known.min(), known.max(), _POINTS)
    if len(values) < 2:
        return []
    rows = np.tile(typical, (len(values), 1))
    rows[:, j] = values
    along, name = model.columns_.decode(rows).iloc[:, j].to_numpy(), column_names(model)[j]
    mean, variance = map(np.asarray, deep_kernel.predict(model.fitted_, rows))
    if hasattr(model, "classes_"):
        return [plots.effect(along, _probabilities(model, mean, variance), name, "probability")]
    bands = np.reshape([mean, *interval_of_mean(model.fitted_, rows)], (3, len(rows), -1))
    targets = enumerate(target_names(model)[:_DRAWN])
    return [plots.effect(along, {target: tuple(bands[..., k])}, name, target) for k, target in targets]


def _probabilities(model: Any, mean: Any, variance: Any) -> dict[str, Any]:
    """For the classes whose probability moves most: that, and what it is at either end of their latent interval."""

    def at(shift: Any) -> np.ndarray:
        return np.exp(model._log_probabilities(gp.Moments(mean + shift * reach, variance)))

    reach = half_width(0.95) * np.sqrt(variance)
    p = at(0)
    moving = [1] if mean.ndim == 1 else np.sort(np.argsort(-np.ptp(p, axis=0))[:_CURVES])
    shifts = {k: 1 if mean.ndim == 1 else np.eye(mean.shape[1])[k] for k in moving}
    return {str(model.classes_[k]): (p[:, k], at(-shift)[:, k], at(shift)[:, k]) for k, shift in shifts.items()}


def _filters(network: Any) -> list[Html]:
    W = np.asarray(network._stack().layers[0].W)
    words = f"Each filter is one of the strongest of the RBM's {len(W):,} hidden units, drawn as its weights."
    if (side := _side(network)) is not None and W.shape[1] == side**2:
        return [figures((plots.filters(W, (side, side), _FILTERS), f"{words} Light pixels turn it on."))]
    strongest = np.argsort(-np.linalg.norm(W, axis=1), kind="stable")[:_LISTED]
    axis = _axis(network)
    if np.isfinite(axis).all() and W.shape[1] == len(axis):
        curves = {f"unit {i}": (W[i],) * 3 for i in strongest[:_CURVES]}
        return [figures((plots.effect(axis, curves, "wavelength", "weight", (7.5, 3.5)), words))]
    names = _unit_names(network)
    rows = [
        (int(i), ", ".join(f"{names[u]} ({W[i, u]:+.2f})" for u in np.argsort(-np.abs(W[i, : len(names)]))[:_CURVES]))
        for i in strongest
    ]
    return [text(f"The strongest of the RBM's {len(W):,} hidden units."), table(["Unit", "Its largest weights"], rows)]


def _unit_names(network: Any) -> list[str]:
    """A category's indicator is named after its value too."""
    names, sources = column_names(network), network.scaling_.sources
    values = {j: iter(categories) for j, categories in network.columns_.categories.items()}
    return [f"{names[j]} = {next(values[j], 'other')}" if j in values else names[j] for j in sources]
