"""`drbm-gp demo`: the paper's digit magnitude task on scikit-learn's bundled 8×8 digits."""

import pathlib
from typing import Any

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from drbm_gp import plots
from drbm_gp.estimators import DBN, GPRegressor, metrics

_LABELS = 100


def run(out: pathlib.Path) -> None:
    """Trains three GPs on 100 labels, prints their test metrics and draws their predictions to `out`."""
    X, y = load_digits(return_X_y=True)
    X, X_test, y, y_test = train_test_split(X, y, test_size=500, stratify=y, random_state=0)
    X_labeled, _, y_labeled, _ = train_test_split(X, y, train_size=_LABELS, stratify=y, random_state=0)

    network = DBN(hidden_sizes=(300, 300), epochs=150, batch_size=50, verbose=True).fit(X)
    models = {
        "GPstandard": GPRegressor(),
        "GP-DBNgreedy": GPRegressor(network, fine_tune=False),
        "GP-DBNfine": GPRegressor(network),
    }
    print(f"The value of a handwritten digit, from {_LABELS} labelled images among {len(X):,}")
    print(f"{'':14}{'RMSE':>6}{'inside the 95% interval':>26}")
    predictions: dict[str, Any] = {}
    for name, model in models.items():
        predictions[name] = model.fit(X_labeled, y_labeled).predict(X_test, return_std=True)
        scores = metrics.regression(y_test, *predictions[name])
        print(f"{name:14}{scores['rmse']:6.2f}{scores['coverage']:26.0%}", flush=True)
    if not models["GP-DBNfine"].n_steps_:
        print("Held-out labels showed no gain from fine-tuning, so GP-DBNfine only recalibrated its intervals.")
    plots.save_figure(plots.predictions(y_test, predictions, label="digit"), out)
    print(f"figure: {out}")
