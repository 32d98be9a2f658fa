"""What each layer of a belief net and up-down add on binarised MNIST: in nats, and as features for a GP."""

import functools
from typing import Any

import jax
import numpy as np
from absl import flags

from drbm_gp import rbm
from drbm_gp.engine.rows import Rows, call_on_rows
from drbm_gp.estimators import DBN, GPClassifier
from drbm_gp.estimators._dbn_layers import up_down_of
from drbm_gp.io import datasets
from drbm_gp.training import annealing, up_down
from experiments.common import program
from experiments.common.networks import cached_fit
from experiments.common.program import FLAGS, Record, overrides

# Each layer is at least as wide as the one two below it, and so starts as the mirror image of the one between.
SETTINGS: dict[str, Any] = {
    "hidden_sizes": (500, 800, 500),
    "epochs": (50, 10, 5),
    "learning_rate": (0.003, 0.001, 0.001),
    "cd_steps": 10,
    "persistent": True,
    "sparsity": 0.0,
    "bfloat16": True,
}
_LABELS = 1000
_CHAINS = 100


def main() -> None:
    record, rng = Record("belief_net"), np.random.default_rng(FLAGS.seed)
    x, y, x_test, y_test = datasets.mnist()
    x, x_test = ((rng.random(part.shape, np.float32) < part).astype(np.float32) for part in (x, x_test))
    key, own = jax.random.key(FLAGS.seed), {"up_down_epochs": 10} | SETTINGS | overrides(DBN)
    greedy = DBN(random_state=FLAGS.seed, verbose=True).set_params(**own | {"up_down_epochs": 0})

    def judge(depth: int, is_tuned: bool) -> dict[str, float]:
        """Greedy training leaves the lower layers as they were, so one stack holds the shallower ones."""
        dbn = cached_fit(greedy, x)
        stack = dbn.stack_.lowest(depth)
        net = rbm.belief_net(stack.layers)
        if is_tuned:
            recipe = dbn.recipe_ | {"up_down_epochs": own["up_down_epochs"]}
            how = up_down_of(recipe, len(x) // dbn.batch_size)
            net = up_down(key, x, stack, how, batch_size=dbn.batch_size, verbose=True).params
        upward = stack._replace(layers=(*net.recognition, net.top))
        return _bounds(key, jax.device_put(net), Rows((x_test,))) | {"error": _error(upward, x, y, x_test, y_test)}

    for name in FLAGS.models:
        depth, is_tuned = int(name[0]), name.endswith("up_down")
        settings = [greedy, own["up_down_epochs"] * is_tuned, FLAGS.steps, FLAGS.samples]
        record.cell(name, settings, functools.partial(judge, depth, is_tuned))


def _bounds(key: jax.Array, net: rbm.BeliefNet, rows: Rows) -> dict[str, float]:
    """Both bounds, by each direction of annealing."""
    binary = rbm.Bernoulli(), rbm.Bernoulli()
    log_Z = annealing.top_log_partition(key, net, *binary, rows, _CHAINS, FLAGS.steps)
    found: dict[str, float] = {}
    for name, samples in ("variational", 1), ("weighted", FLAGS.samples if net.generative else 1):
        bound = annealing.unnormalised_bound(key, net, *binary, rows, samples)
        for way, (estimate, error) in zip(("forward", "reverse"), log_Z, strict=True):
            found |= {f"{name}_{way}": bound - estimate, f"{way}_error": error}
    return found


def _error(stack: rbm.Stack, x: Any, y: Any, x_test: Any, y_test: Any) -> float:
    features, test = (call_on_rows(stack, Rows((rows,))) for rows in (x[:_LABELS], x_test))
    return 1 - GPClassifier(standardize=False, random_state=FLAGS.seed).fit(features, y[:_LABELS]).score(test, y_test)


def define_flags() -> None:
    program.define_subset("models", ("1", "2", "2_up_down", "3"), "The number of layers, and whether up-down follows.")
    flags.DEFINE_integer("steps", 10_000, "The temperatures of annealed importance sampling.", lower_bound=1)
    flags.DEFINE_integer("samples", 100, "The draws for each row in the importance-weighted bound.", lower_bound=1)


if __name__ == "__main__":
    program.run(main, define_flags, [DBN])
