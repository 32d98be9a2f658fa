"""A job whose parameters are a user's module, as a job of arrays alone, which is all that the loop knows."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from drbm_gp._pytrees import Module, Split, needs_splitting
from drbm_gp.engine.batches import Batch
from drbm_gp.engine.epoch import Objective
from drbm_gp.engine.job import Job, Result, as_pytree


def on_weights(job: Job) -> tuple[Job, Callable[[Result], Result]]:
    """The job that trains the weights of `job.params`, and the function that puts the module back into its result."""
    if not needs_splitting(job.params):
        return job, lambda result: result
    split = Split.of(job.params)
    if not jax.tree.leaves(split.weights):
        raise ValueError(f"the job's params, a {type(job.params).__name__}, hold no array of floats to train")
    rest = split.replace(weights=())

    def with_module(result: Result) -> Result:
        return result._replace(params=rest.module_with(result.params))

    def after_epoch(weights: PyTree, result: Result) -> Any:
        return job.after_epoch and job.after_epoch(rest.module_with(weights), with_module(result))

    of_weights = dataclasses.replace(
        job,
        params=split.at_weights(job.params),
        objective=_Objective(as_pytree(job.objective), rest),
        validate=None if job.validate is None else _Validation(as_pytree(job.validate), rest),
        after_epoch=None if job.after_epoch is None else after_epoch,
    )
    return of_weights, with_module


class _Objective(Module):
    """An `objective` of the module, as one of its weights. `rest` is the module without them."""

    objective: Objective
    rest: Split

    def __call__(
        self, key: PRNGKeyArray, params: PyTree, carry: Any, *batches: Batch
    ) -> tuple[PyTree, Any, Float[Array, ""]]:
        gradient, carry, metric = self.objective(key, self.rest.module_with(params), carry, *batches)
        return self.rest.at_weights(gradient), carry, metric


class _Validation(Module):
    """The same for a job's `validate`."""

    validate: Callable[[PyTree], Any]
    rest: Split

    def __call__(self, weights: PyTree) -> Any:
        return self.validate(self.rest.module_with(weights))
