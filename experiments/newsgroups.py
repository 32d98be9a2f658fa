"""The poster's 20 newsgroups table and its figures of the class weights."""

import functools

import numpy as np

from drbm_gp import plots
from drbm_gp.estimators import RBMClassifier
from drbm_gp.io import datasets
from experiments.common import baselines, poster, program
from experiments.common.baselines import Method
from experiments.common.nnet import NNet
from experiments.common.poster import classifier
from experiments.common.program import FLAGS, Record

_ROWS = ("hdrbm", "hdrbm_tuned", "drbm", "rbm", "rbm_nnet", "nnet", "svm", "tfidf_svm")
_CURVES = {"rbm": "RBM", "drbm": "DRBM", "hdrbm": "HDRBM"}


def main() -> None:
    record, split = Record("newsgroups"), poster.newsgroups()
    rbm_row = functools.partial(poster.rbm_row, record, split)
    baseline_row = functools.partial(poster.baseline_row, record, split)
    nnet = functools.partial(NNet, (split.x_val, split.y_val), epochs=15, seed=FLAGS.seed)
    grid = {"learning_rate": [0.002, 0.005], "dropout": [0.5, 0.75]}

    if "hdrbm" in FLAGS.rows:
        _draw(record, rbm_row("hdrbm", classifier(n_hidden=1000), seeds=FLAGS.seeds)(), split)
    if "hdrbm_tuned" in FLAGS.rows:
        rbm_row("hdrbm_tuned", classifier(n_hidden=1000, alpha=0.003, epochs=12), {"dropout": [0.2, 0.5]}, FLAGS.seeds)
    if "drbm" in FLAGS.rows:
        rbm_row("drbm", classifier(n_hidden=50, objective="discriminative", epochs=15), grid)
    if "rbm" in FLAGS.rows:
        generative = classifier(n_hidden=1000, objective="generative", learning_rate=0.006, epochs=16)
        rbm_row("rbm", generative, {"persistent": [False, True]})
    if "rbm_nnet" in FLAGS.rows:
        baseline_row("rbm_nnet", Method(nnet(100, pretraining=20), grid))
    if "nnet" in FLAGS.rows:
        baseline_row("nnet", Method(nnet(100), grid))
    if "svm" in FLAGS.rows:
        baseline_row("svm", baselines.rbf_svm(split.x), tuning_rows=1000)
    if "tfidf_svm" in FLAGS.rows:
        baseline_row("tfidf_svm", baselines.tfidf_svm())
    poster.draw_curves(record, "newsgroups_learning_curves", _CURVES)


def _draw(record: Record, model: RBMClassifier, split: poster.Split) -> None:
    *_, words, names = datasets.newsgroups(split.x.shape[1], seed=FLAGS.seed)
    W, U, *_ = map(np.asarray, model.params_)
    record.figure("newsgroups_embedding", plots.class_embedding(U, names))
    record.figure("newsgroups_similarity", plots.class_similarity(U, names))
    # A word's influence on a class: how much it drives the hidden units that favour that class over the rest.
    influence = (U - np.mean(U, axis=1, keepdims=True)).T @ W
    record.figure("newsgroups_words", plots.influential_words(influence, words, names))


if __name__ == "__main__":
    program.run(main, functools.partial(poster.define_flags, _ROWS), [RBMClassifier])
