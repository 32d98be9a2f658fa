"""How good a density an RBM is on binarised MNIST, by its training; and how well its features classify."""

import functools
from typing import Any

import jax
import numpy as np
from absl import flags
from sklearn.linear_model import LogisticRegression

from drbm_gp import plots, rbm
from drbm_gp.estimators import DBN
from drbm_gp.io import datasets
from experiments.common import program
from experiments.common.networks import cached_fit
from experiments.common.program import FLAGS, Record, overrides

# `density` is our best. The others have 6 epochs, to show what each choice does.
METHODS: dict[str, dict[str, Any]] = {
    "cd": {},
    "cd_sparse": {"sparsity": None},
    "uncentred": {"persistent": True, "centred": False},
    "uncentred_sparse": {"persistent": True, "centred": False, "sparsity": None},
    "centred": {"persistent": True},
    "centred_sparse": {"persistent": True, "sparsity": None},
    "density": {"persistent": True, "cd_steps": 10, "epochs": 50, "learning_rate": 0.003, "bfloat16": True},
}
_LABELS = 1000


def main() -> None:
    record, rng = Record("likelihood"), np.random.default_rng(FLAGS.seed)
    x, y, x_test, y_test = datasets.mnist()
    x, x_test = ((rng.random(part.shape, np.float32) < part).astype(np.float32) for part in (x, x_test))

    def network(**settings: Any) -> DBN:
        usual = {"epochs": 6, "sparsity": 0.0, "mean_field": False, "random_state": FLAGS.seed}
        return DBN((500,)).set_params(**usual | settings | overrides(DBN))

    def judge(dbn: DBN, steps: int) -> dict[str, float]:
        fitted = cached_fit(dbn, x)
        found = fitted.log_likelihood(x_test, steps=steps, random_state=FLAGS.seed)._asdict()
        return found | _classify(dbn, x, y, x_test, y_test) | {"training": fitted.fit_seconds_}

    for name in FLAGS.methods:
        if name == "stacks":
            for way in ("cd", "uncentred", "centred"):
                dbn = DBN((500,) * 3, epochs=15, random_state=FLAGS.seed).set_params(**METHODS[way] | overrides(DBN))
                record.cell(f"stacks/{way}", dbn, functools.partial(_classify, dbn, *datasets.mnist(), rows=10_000))
            continue
        if name == "small":
            small = network(hidden_sizes=(20,), persistent=True)
            record.cell(name, [small, FLAGS.steps], functools.partial(_against_exact, small, x))
            continue
        dbn, steps = network(**METHODS[name]), FLAGS.steps if name == "density" else FLAGS.steps // 5
        record.cell(name, [dbn, steps], functools.partial(judge, dbn, steps))
        if name == "density":
            samples = cached_fit(dbn, x).sample(60, 5000, mean_field=True, random_state=FLAGS.seed)
            record.figure("mnist_samples", plots.image_grid(samples, (28, 28), 12))


def _classify(dbn: DBN, x: Any, y: Any, x_test: Any, y_test: Any, rows: int | None = None) -> dict[str, float]:
    """The error of a logistic regression on the top layer, and that layer's mean activity."""
    features = (dbn := cached_fit(dbn, x[:rows])).transform(x[:_LABELS])
    error = 1 - LogisticRegression(max_iter=300).fit(features, y[:_LABELS]).score(dbn.transform(x_test), y_test)
    return {"error": error, "activity": features.mean()}


def _against_exact(dbn: DBN, x: np.ndarray) -> dict[str, Any]:
    params = cached_fit(dbn, x).stack_.layers[0]
    forward_key, burn_key, reverse_key = jax.random.split(jax.random.key(FLAGS.seed), 3)
    base, start = (
        rbm.Bernoulli().bias_for(x.mean(axis=0)),
        rbm.gibbs_chain(burn_key, params, jax.device_put(x[:200]), k=FLAGS.steps),
    )
    estimates = {
        "forward": rbm.ais(forward_key, params, base, chains=200, steps=FLAGS.steps),
        "reverse": rbm.reverse_ais(reverse_key, params, base, start, steps=FLAGS.steps),
    }
    found = {"exact": float(rbm.log_partition(params))}
    for name, (log_Z, error, _) in estimates.items():
        found |= {name: float(log_Z), f"{name}_error": float(error)}
    return found


def define_flags() -> None:
    program.define_subset(
        "methods", ("small", "stacks", *METHODS), "The models; `small` checks annealing, and `stacks` has three layers."
    )
    flags.DEFINE_integer("steps", 10_000, "The temperatures of annealed importance sampling.", lower_bound=1)


if __name__ == "__main__":
    program.run(main, define_flags, [DBN])
