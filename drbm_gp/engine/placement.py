"""Where a group of trials runs: on one device, split by trial, or split by rows of the mini-batch.

All three run the same `epoch.scan`. The mesh spans every device of every process, so after
`jax.distributed.initialize` the same code runs across hosts, each of which holds the data.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxtyping import Array, PRNGKeyArray, PyTree

from drbm_gp.engine import epoch
from drbm_gp.engine.batches import Block
from drbm_gp.engine.compiling import jit
from drbm_gp.engine.epoch import Best, Judge, Learner, State

_AXIS = "devices"


@dataclasses.dataclass(frozen=True)
class Placement:
    """`slots` trials stacked on a leading axis (None for a single, unstacked one), over `mesh` if there is one.

    Trials that are `apart` have their own keys, mini-batches and validation.
    """

    slots: int | None
    mesh: Mesh | None
    apart: bool = False

    @classmethod
    def choose(cls, trials: int, data_parallel: bool, apart: bool = False) -> "Placement":
        """Rounds the trials up to a multiple of the devices; spare slots repeat the last trial."""
        devices = jax.devices()
        mesh = Mesh(np.array(devices), (_AXIS,)) if len(devices) > 1 and (trials > 1 or data_parallel) else None
        return cls(None if trials == 1 else trials + -trials % len(devices), mesh, apart)

    def stack(self, trees: Sequence[PyTree]) -> PyTree:
        """One tree for each trial, as one tree on the host."""
        if self.slots is None:
            return trees[0]
        return jax.tree.map(lambda *leaves: np.stack(leaves), *trees, *[trees[-1]] * (self.slots - len(trees)))

    def unstack(self, tree: PyTree, trial: int) -> PyTree:
        """A copy of one trial's part of a tree on the host."""
        return jax.tree.map(lambda leaf: np.array(leaf if self.slots is None else leaf[trial]), tree)

    def put(self, tree: PyTree, *, per_trial: bool = False) -> PyTree:
        """A tree that every process has on its host, on the devices: split if `per_trial`, or else whole on each."""
        if self.mesh is None:
            return jax.device_put(tree)
        sharding = NamedSharding(self.mesh, P(_AXIS) if per_trial and self.slots else P())

        def place(leaf: Any) -> Array:
            leaf = np.asarray(leaf)
            return jax.make_array_from_callback(leaf.shape, sharding, lambda index: leaf[index])

        return jax.tree.map(place, tree)

    def get(self, tree: PyTree) -> PyTree:
        """The whole of a tree, on the host of every process."""
        if self.mesh is not None and jax.process_count() > 1:
            tree = jax.jit(_identity, out_shardings=NamedSharding(self.mesh, P()))(tree)
        return jax.device_get(tree)

    def over_trials(self, function: Callable[..., Any], *per_trial: Any) -> Callable[..., Any]:
        """`function` for all trials at once; `per_trial` says which of its arguments, or parts of them, differ."""
        if self.slots is None:
            return function
        mapped = jax.vmap(function, jax.tree.map(lambda differs: 0 if differs else None, per_trial))
        if self.mesh is None:
            return mapped
        specs = jax.tree.map(lambda differs: P(_AXIS) if differs else P(), per_trial)
        return jax.shard_map(mapped, mesh=self.mesh, in_specs=specs, out_specs=P(_AXIS), check_vma=False)

    def split_rows(self, batch: PyTree) -> PyTree:
        """In a data-parallel run, spreads a mini-batch's rows over the devices; the compiler sums the gradient."""
        if self.mesh is None or self.slots is not None:
            return batch
        return jax.lax.with_sharding_constraint(batch, NamedSharding(self.mesh, P(_AXIS)))


@functools.partial(jit, static_argnums=0)
def init(placement: Placement, learner: Learner, params: PyTree, carry: PyTree) -> tuple[State, Best]:
    """`epoch.init` for every trial, and the start as the best so far."""

    def one(learner: Learner, params: PyTree, carry: PyTree) -> tuple[State, Best]:
        best = Best(jax.tree.map(jnp.copy, params), jnp.array(jnp.inf, float), jnp.array(True))
        return epoch.init(learner, params, carry), best

    return placement.over_trials(one, True, True, True)(learner, params, carry)


@functools.partial(jax.jit, static_argnums=0, donate_argnames="state")
def scan(
    placement: Placement, key_data: Array, learner: Learner, state: State, blocks: tuple[Block, ...]
) -> tuple[State, Array]:
    """`epoch.scan` for every trial, on the same data and with the same noise."""

    def one(key_data: Array, learner: Learner, state: State, blocks: tuple[Block, ...]) -> tuple[State, Array]:
        return epoch.scan(_key(key_data), learner, state, blocks, placement.split_rows)

    return placement.over_trials(one, False, True, True, False)(key_data, learner, state, blocks)


def epochs(
    placement: Placement, key_data: Array, learner: Learner, state: State, best: Best, blocks: Any, *rest: Any
) -> tuple[State, Best, Any]:
    """`epoch.epochs` for every trial."""

    def one(key_data: Array, *given: Any) -> tuple[State, Best, Any]:
        return epoch.epochs(_key(key_data), *given, spread=placement.split_rows)  # type: ignore[misc]

    own = placement.apart
    per_trial = own, True, True, True, blocks is not None and (False, own), Judge(own, True, True), False, False  # type: ignore[arg-type]
    return placement.over_trials(one, *per_trial)(key_data, learner, state, best, blocks, *rest)


def _key(data: Array) -> PRNGKeyArray:
    return jax.random.wrap_key_data(data, impl="threefry2x32")


def _identity(tree: PyTree) -> PyTree:
    return tree
