"""Whole campaigns on random problems as one program: every fit and every batch of all of them under one `vmap`."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from drbm_gp import auto, campaigns, deep_kernel
from drbm_gp._pytrees import stacked, unstacked
from drbm_gp.data.goals import Goals
from experiments.common.campaigns import BATCH, FIRST, first_runs, noise_of
from experiments.common.random_campaigns import BATCHES, Laboratory, Rows, as_rows, laboratory, random_problem, space_of

_RUNS = FIRST + BATCHES * BATCH


def run_all(seeds: Sequence[int]) -> list[pd.DataFrame]:
    """The runs of the campaigns with these seeds, whose problems must have one shape. Each device takes its share."""
    space = campaigns.Space.of(space_of(seeds[0]))
    sample = space.rows(np.random.default_rng(0).random((_RUNS, len(space.names))))
    views = auto.learn_views(sample, categorical=np.flatnonzero(~space.is_ordered))

    def campaign(lab: Laboratory, first: Rows, noise: Any) -> Rows:
        # A problem without a bound has an infinite one.
        goal = Goals((0, 1), np.ones(1), np.full(1, -np.inf), lab.most_impurity[None])

        def add_batch(i: Any, x: Rows) -> Rows:
            count = FIRST + i * BATCH
            is_done = np.arange(_RUNS) < count
            failed = is_done & lab.fails(x)
            known = is_done & ~failed
            outcomes = jnp.stack([lab.yields(x) + lab.noise * noise, lab.impurities(x)])
            each = jax.lax.map(lambda y: auto.fit(jax.random.key(0), views, x, y, known=known)[0], outcomes)
            fitted = deep_kernel.Separate(tuple(unstacked(each)))
            batch = campaigns.propose(fitted, space, x, BATCH, goal, known=known, failed=failed)
            return jax.lax.dynamic_update_slice_in_dim(x, batch, count, axis=0)

        return jax.lax.fori_loop(0, BATCHES, add_batch, jnp.resize(first, (_RUNS, first.shape[1])))

    each = [(laboratory(s), as_rows(first_runs(random_problem(s), s)), noise_of(s)[:_RUNS, 0]) for s in seeds]
    devices = jax.devices()[: np.gcd(len(seeds), jax.device_count())]
    by_problem = jax.NamedSharding(jax.sharding.Mesh(np.array(devices), "problems"), jax.P("problems"))
    with jax.enable_x64(jax.default_backend() != "tpu"):
        found = np.asarray(jax.jit(jax.vmap(campaign))(*jax.device_put(stacked(each), by_problem)), float)
    return [space.table(space.points(rows)) for rows in found]
