"""`drbm-gp demo`: what unlabelled rows buy on the paper's digit magnitude task, with scikit-learn's 8×8 digits."""

import pathlib
from typing import Any

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from drbm_gp import plots
from drbm_gp.deep_kernel.calibration import half_width
from drbm_gp.estimators import DBN, GPRegressor, metrics

_LABELS = 100


def run(out: pathlib.Path) -> None:
    """Trains three GPs on the same labels, prints their test metrics and draws their predictions to `out`."""
    X, y = load_digits(return_X_y=True)
    X, X_test, y, y_test = train_test_split(X, y, test_size=500, stratify=y, random_state=0)
    X, U, y, _ = train_test_split(X, y, train_size=_LABELS, stratify=y, random_state=0)

    network = DBN(hidden_sizes=(200, 200), epochs=100, batch_size=50, verbose=True).fit(U)
    models = {
        "labels alone": GPRegressor().fit(X, y),
        "a pretrained network": GPRegressor(network, fine_tune=False).fit(X, y),
        "unlabelled rows all the way": GPRegressor(network).fit(X, y, X_unlabeled=U),
    }
    print(f"The value of a handwritten digit, from {len(X)} labelled images and {len(U):,} unlabelled ones")
    print(f"{'':28}{'RMSE':>6}{'inside the 95% interval':>26}")
    predictions: dict[str, Any] = {}
    for name, model in models.items():
        mean, (lower, upper) = model.predict(X_test), model.predict_interval(X_test)
        # An interval may be skewed, so each deviation is that towards the true value.
        predictions[name] = mean, abs(np.where(y_test < mean, lower, upper) - mean) / half_width(0.95)
        scores = metrics.evaluate(model, X_test, y_test)
        print(f"{name:28}{scores['rmse']:6.2f}{scores['coverage']:26.0%}")
    plots.save_figure(plots.predictions(y_test, predictions, label="digit"), out)
    print(f"figure: {out}")
