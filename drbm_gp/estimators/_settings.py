"""From an estimator's arguments to seeds, lengths of training, and a value for each layer."""

import math
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jaxtyping import PRNGKeyArray
from sklearn.utils import check_random_state


def random_key(random_state: Any) -> PRNGKeyArray:
    """A key from a seed, a NumPy `RandomState`, or None for fresh randomness: `jax.random.key` without a program."""
    bits: Any = np.array([0, _seed(random_state)], np.uint32)
    return jax.random.wrap_key_data(bits, impl="threefry2x32")


def random_rng(random_state: Any) -> np.random.Generator:
    """A NumPy generator from the same kinds of seed."""
    return np.random.default_rng(_seed(random_state))


def _seed(random_state: Any) -> int:
    """Fresh randomness is that of process 0, so that with None every process must make this call."""
    seed = check_random_state(random_state).randint(2**31 - 1)
    return int(multihost_utils.broadcast_one_to_all(np.int32(seed))) if random_state is None else seed


def enough_epochs(steps_per_epoch: int, epochs: int, updates: int = 1500) -> int:
    """The default length of training: this many epochs, and on small data as many as make this many updates."""
    return max(epochs, math.ceil(updates / steps_per_epoch))


def per_layer(value: Any, n_layers: int, name: str) -> list[Any]:
    """One value for each layer, from one for all or one each."""
    values = np.ravel(value).tolist()
    if len(values) not in (1, n_layers):
        raise ValueError(f"{name} has {len(values)} values for {n_layers} layers: give one, or one for each")
    return values * (n_layers // len(values))
