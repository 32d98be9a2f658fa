"""The poster's MNIST table and its figure of filters."""

import functools

import numpy as np

from drbm_gp import plots
from drbm_gp.estimators import RBMClassifier
from experiments.common import baselines, poster, program
from experiments.common.baselines import Method
from experiments.common.nnet import NNet
from experiments.common.poster import classifier
from experiments.common.program import FLAGS, Record

_ROWS = ("hdrbm", "sparse_hdrbm", "drbm", "rbm", "rbm_nnet", "nnet", "svm")
_CURVES = {"rbm": "RBM", "drbm": "DRBM", "hdrbm": "HDRBM", "sparse_hdrbm": "sparse HDRBM"}


def main() -> None:
    record, split = Record("mnist_classification"), poster.mnist()
    rbm_row = functools.partial(poster.rbm_row, record, split)
    baseline_row = functools.partial(poster.baseline_row, record, split)
    nnet = functools.partial(NNet, (split.x_val, split.y_val), dropout=0.15, adversarial=0.07, seed=FLAGS.seed)
    rates = {"learning_rate": [0.003, 0.01]}

    # The HDRBM runs first, so that the peak memory in its cells is its own.
    if "hdrbm" in FLAGS.rows:
        hdrbm = rbm_row("hdrbm", classifier(), seeds=FLAGS.seeds)
        record.figure("mnist_filters", plots.filters(np.asarray(hdrbm().params_.W), (28, 28)))
    if "sparse_hdrbm" in FLAGS.rows:
        rbm_row(
            "sparse_hdrbm",
            classifier(n_hidden=3000, delta=1e-3, adversarial=0.13, dropout=0.1, epochs=16),
            seeds=FLAGS.seeds,
        )
    if "drbm" in FLAGS.rows:
        rbm_row("drbm", classifier(n_hidden=500, objective="discriminative"), rates)
    if "rbm" in FLAGS.rows:
        generative = {"objective": "generative", "learning_rate": 0.003, "mean_field": True, "hidden_bias": -5.0}
        rbm_row("rbm", classifier(n_hidden=6000, epochs=6, **generative))
    if "rbm_nnet" in FLAGS.rows:
        baseline_row("rbm_nnet", Method(nnet(500, pretraining=10), rates))
    if "nnet" in FLAGS.rows:
        baseline_row("nnet", Method(nnet(500), rates))
    if "svm" in FLAGS.rows:
        baseline_row("svm", baselines.rbf_svm(split.x), tuning_rows=3000)
    poster.draw_curves(record, "mnist_learning_curves", _CURVES)


if __name__ == "__main__":
    program.run(main, functools.partial(poster.define_flags, _ROWS), [RBMClassifier])
