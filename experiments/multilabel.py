"""The four Reuters topics at once: one multi-label RBM, beside a classifier for each topic."""

import functools
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from drbm_gp.estimators import RBMClassifier, metrics
from drbm_gp.io import datasets
from experiments.common import baselines, poster, program
from experiments.common.poster import Split
from experiments.common.program import FLAGS, Record

_TRAIN, _VALIDATION = 10_000, 2000


def main() -> None:
    record, rng = Record("multilabel"), np.random.default_rng(FLAGS.seed)
    counts, topics, _ = datasets.reuters("subset")
    parts = np.split(rng.permutation(len(topics)), [_TRAIN, _TRAIN + _VALIDATION])
    split = Split(*(a[rows] for rows in parts for a in (counts.sign(), topics.astype(np.float32))))
    half = split._replace(y=np.where(rng.random(split.y.shape) < 0.5, np.nan, split.y))
    model = poster.classifier(n_hidden=100, epochs=15, learning_rate=0.01)
    for name, data in {"all": split, "half": half}.items():
        for inference in ("exact", "mean_field"):
            poster.rbm_row(record, data, f"{name}/{inference}", clone(model).set_params(inference=inference))
        logistic = make_pipeline(TfidfTransformer(), LogisticRegression(max_iter=500))
        methods = {
            "rbms": baselines.Method(model, {}),
            "logistic": baselines.Method(logistic, {"logisticregression__C": [1, 3, 10, 30, 100]}),
        }
        for kind, method in methods.items():
            record.cell(f"{name}/{kind}/0", [model, method.grid], functools.partial(_independent, method, data))


def _independent(method: baselines.Method, split: Split) -> dict[str, Any]:
    """A classifier for each topic, on the rows where that topic is known."""
    p = []
    for y, y_val in zip(split.y.T, split.y_val.T, strict=True):
        x, y = split.x[~np.isnan(y)], y[~np.isnan(y)]
        if isinstance(method.estimator, RBMClassifier):
            model = clone(method.estimator).fit(x, y, X_val=split.x_val, y_val=y_val)
        else:
            model, _ = baselines.validated(method, x, y, split.x_val, y_val)
        p.append(model.predict_proba(split.x_test)[:, 1])
    return metrics.multilabel(split.y_test, np.transpose(p))


if __name__ == "__main__":
    program.run(main, lambda: None, [RBMClassifier])
