"""How good a density an RBM is on binarised MNIST, after CD-1 and after persistent CD."""

import functools
from typing import Any

import jax
import numpy as np
from absl import flags

from drbm_gp import plots, rbm
from drbm_gp.estimators import DBN
from drbm_gp.io import datasets
from experiments.common import program
from experiments.common.networks import cached_fit
from experiments.common.program import FLAGS, Record, overrides

_METHODS = {"CD-1": False, "PCD": True}


def main() -> None:
    record, rng = Record("likelihood"), np.random.default_rng(FLAGS.seed)
    x, _, x_test, _ = datasets.mnist()
    x, x_test = ((rng.random(part.shape, np.float32) < part).astype(np.float32) for part in (x, x_test))

    def network(n_hidden: int, persistent: bool) -> DBN:
        settings = {"epochs": 15, "sparsity": 0.0, "mean_field": False, "random_state": FLAGS.seed} | overrides(DBN)
        return DBN().set_params(**settings | {"hidden_sizes": (n_hidden,), "persistent": persistent})

    def likelihood(dbn: DBN) -> dict[str, float]:
        return cached_fit(dbn, x).log_likelihood(x_test, steps=FLAGS.steps, random_state=FLAGS.seed)._asdict()

    small = network(20, persistent=True)
    record.cell("small", [small, FLAGS.steps], lambda: _against_exact(cached_fit(small, x).stack_.layers[0], x))
    samples = [x_test[:12]]
    for name, persistent in _METHODS.items():
        dbn = network(500, persistent)
        record.cell(name, [dbn, FLAGS.steps], functools.partial(likelihood, dbn))
        samples.append(cached_fit(dbn, x).sample(samples[0], 5000, mean_field=True, random_state=FLAGS.seed))
    record.figure("mnist_samples", plots.image_grid(np.concatenate(samples), (28, 28), 12, ["start", *_METHODS]))


def _against_exact(params: rbm.Params, x: np.ndarray) -> dict[str, Any]:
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
    flags.DEFINE_integer("steps", 10_000, "The temperatures of annealed importance sampling.", lower_bound=1)


if __name__ == "__main__":
    program.run(main, define_flags, [DBN])
