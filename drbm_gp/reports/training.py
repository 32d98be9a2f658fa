"""A model's rows of training, and what simpler models make of them."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from sklearn.base import clone, is_regressor
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import RidgeClassifierCV, RidgeCV
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from drbm_gp.data import censoring, targets
from drbm_gp.data.labels import join
from drbm_gp.engine.rows import as_dense, thin

# The penalties of ridge regression: spectra want the least, and wide noise the most.
_PENALTIES = np.logspace(-6, 5, 23)
# The linear model takes cubic time in the lesser of its rows and columns, and memory in both.
_MOST_ROWS, _MOST_CELLS = 5000, 2**24
_FEWEST_FOLDS = 5
# Partial least squares is fitted six times in each of its folds. Spectra seldom repay more components.
_PLS_FOLDS = 20
_MOST_PLS_ROWS = 1000
_MOST_COMPONENTS = 20


class Training(NamedTuple):
    """Encoded rows; their targets, if any; and a number that is equal for rows that must be held out together."""

    X: Any
    y: np.ndarray | None
    together: Int[np.ndarray, " rows"]


def training_of(model: Any, given: tuple[Any, Any] | None) -> Training | None:
    """The rows that are `given`, or else those that the model has kept: it does so for a small table."""
    labelled = getattr(model, "labelled_", None)
    if given is not None:
        X, y = model.encode(given[0]), given[1]
        if y is not None:
            y, classes = targets.as_targets(y), getattr(model, "classes_", None)
            y = censoring.read(y)[0] if is_regressor(model) else y
            known = np.flatnonzero(targets.has_target(y, classes))
            X, y = X[known], np.asarray(y)[known]
    elif labelled is not None and labelled.data is not None:
        X, y = labelled.data.X, labelled.data.y
    else:
        return None
    together = np.arange(X.shape[0])
    if labelled is not None and len(labelled.places) == len(together):
        together = np.unique(labelled.places, axis=0, return_inverse=True)[1].ravel()
        if (samples := model._parts[0].member.samples) is not None:
            together = join(np.where(labelled.places[:, 0] < 0, len(samples), samples[labelled.places[:, 0]]), together)
        together = together if labelled.groups is None else join(pd.factorize(labelled.groups)[0], together)
    return Training(X, y, together)


def linear_predictions(
    model: Any, training: Training, y: np.ndarray, rows: Int[np.ndarray, " some"], classes: bool
) -> tuple[np.ndarray, Any] | None:
    """As many of these rows as it can take, and ridge regression's cross-validated predictions of their targets.

    Few rows get more folds, down to one row each: it would flatter the model if its rival had to learn from fewer.
    """
    most = min(_MOST_ROWS, _MOST_CELLS // len(model.scaling_.shift) + _FEWEST_FOLDS)
    rows = thin(rows, most)
    folds = min(max(_FEWEST_FOLDS, most // len(rows)), len(np.unique(training.together[rows])))
    if folds < 3:
        return None
    x: Float[np.ndarray, "rows units"] = np.asarray(model._complete(training.X[rows]).dense(), float)
    # Pixels and words share a scale, and the rare ones would be blown up.
    scaler = StandardScaler(with_std=model.kind_of_data_ not in ("images", "words"))
    linear = make_pipeline(scaler, (RidgeClassifierCV if classes else RidgeCV)(alphas=_PENALTIES))
    split = GroupKFold(folds, shuffle=True, random_state=0)
    return rows, cross_val_predict(linear, x, y[rows], groups=training.together[rows], cv=split)


def pls_predictions(
    model: Any, training: Training, y: np.ndarray, rows: Int[np.ndarray, " some"]
) -> tuple[np.ndarray, Any] | None:
    """The same for partial least squares. Within each fold, cross-validation chooses its number of components."""
    rows = thin(rows, min(_MOST_PLS_ROWS, _MOST_CELLS // len(model.scaling_.shift)))
    x, y, groups = np.asarray(model._complete(training.X[rows]).dense(), float), y[rows], training.together[rows]
    if (count := len(np.unique(groups))) < 2 * _FEWEST_FOLDS:
        return None
    most = min(_MOST_COMPONENTS, count // 2, x.shape[1])

    def by_components(seen: np.ndarray, held: np.ndarray) -> Float[np.ndarray, "held components"]:
        pls = PLSRegression(most, scale=False).fit(x[seen], y[seen])
        return y[seen].mean() + np.cumsum(pls.transform(x[held]) * pls.y_loadings_, axis=1)

    def folds(among: np.ndarray, number: int) -> list[tuple[np.ndarray, np.ndarray]]:
        split = GroupKFold(min(number, count), shuffle=True, random_state=0).split(among, groups=groups[among])
        return [(among[seen], among[held]) for seen, held in split]

    found = np.empty(len(y))
    for seen, held in folds(np.arange(len(y)), _PLS_FOLDS):
        squares = [(by_components(*inner) - y[inner[1], None]) ** 2 for inner in folds(seen, _FEWEST_FOLDS)]
        found[held] = by_components(seen, held)[:, np.vstack(squares).sum(axis=0).argmin()]
    return rows, found


def without_unlabelled(model: Any) -> Any:
    """The model fitted again to its labelled rows alone, if it has kept others too, and has no network to train."""
    data = getattr(getattr(model, "labelled_", None), "data", None)
    if data is None or data.unlabelled is None or model.network is not None:
        return None
    y = data.y if data.target_names is None else pd.DataFrame(data.y, columns=data.target_names)
    y = censoring.written(y, data.censored)
    more = {name: value for name in ("groups", "noise") if (value := getattr(data, name)) is not None}
    twin = clone(model).set_params(verbose=False)
    twin.checkpoint_dir = None
    return twin.fit(as_frame(model, data.X), y, **more)


def as_frame(model: Any, rows: Any) -> Any:
    """Encoded rows as the model was given them."""
    names = getattr(model, "feature_names_in_", None)
    if names is None and not model.columns_.categories:
        return rows
    frame = model.columns_.decode(np.asarray(as_dense(rows), float), names)
    return frame if names is None else frame.drop(columns=names[list(model.columns_.left_out)])
