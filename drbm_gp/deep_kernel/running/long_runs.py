"""A fit whose fine-tuning the engine drives, for progress, checkpoints, streaming and trials side by side."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Int
from tqdm import tqdm

from drbm_gp import gp, rbm
from drbm_gp._pytrees import Module, static
from drbm_gp.deep_kernel.calibration import with_padding
from drbm_gp.deep_kernel.fitted import Fitted
from drbm_gp.deep_kernel.fitting import fine_tuning
from drbm_gp.deep_kernel.fitting.finishing import Report, finish
from drbm_gp.deep_kernel.fitting.hyperparameters import Trained
from drbm_gp.deep_kernel.fitting.problem import Problem, fit_kernel
from drbm_gp.deep_kernel.model import DeepKernel
from drbm_gp.deep_kernel.networks import Features, Inputs
from drbm_gp.deep_kernel.running.host import gp_bytes, trimmed
from drbm_gp.engine.job import Execution, Job, Plan, Progress, Result
from drbm_gp.engine.memory import padded, real_rows
from drbm_gp.engine.rows import thin
from drbm_gp.engine.stages import stage

Positions = Int[np.ndarray, " some"]

# With more labels the kernel takes long enough to need a progress bar, although its program then cannot be cached.
_LABELS_FOR_PROGRESS = 2048


def solve(problem: Problem, rows: int, verbose: bool = False) -> Plan[tuple[Fitted, Report]]:
    """The rest of the fit of a problem that was `posed` with this many rows."""
    if problem.is_tuned:
        trained = yield from _fine_tune(problem, verbose)
    elif verbose and rows > _LABELS_FOR_PROGRESS:
        with tqdm(desc="kernel", unit=" evaluations") as bar:

            def show(value: Any) -> None:
                bar.set_postfix({"log evidence per label": f"{float(value):.4f}"}, refresh=False)
                bar.update()

            trained = fit_kernel(problem._replace(progress=show))
    else:
        trained = fit_kernel(problem)
    return trimmed(*finish(problem, trained), rows)


def losses(likelihood: gp.Likelihood, latent: gp.Moments, y: np.ndarray) -> np.ndarray:
    """`likelihood.loss`, on the host."""
    return _losses(likelihood, *with_padding(latent, y))[: len(y)]


def _fine_tune(problem: Problem, verbose: bool) -> Plan[Trained]:
    """`fine_tuning.fine_tune` as jobs: the folds side by side, and then all the labels."""
    x, (y, known, fold, *_), network = problem.x, problem.labels, problem.model.network
    if is_stack := isinstance(network, rbm.Stack) and all(np.ndim(a) == 0 for a in jax.tree.leaves(network[1:])):
        layers = _Layers(*network)
        problem = problem._replace(
            free=problem.free._replace(network=_Layers(problem.free.network.layers, *network[1:]))
        )
    tuning = fine_tuning.tuning_of(problem)
    start = jax.device_get(tuning.start.model._replace(network=layers) if is_stack else tuning.start.model)
    rounds, per_round = int(tuning.rounds), int(tuning.steps_per_round)
    batch_size, sizes = problem.recipe.fine_tune_batch_size or int(known.sum()), fine_tuning.sizes_of(start)

    def job(title: str, rows: Positions, length: int, held: Positions | None = None) -> Job:
        seen, validate = thin(rows, fine_tuning.most_seen(problem.inducing)), None
        if held is not None:
            sets = ((x.select(padded(some)), y[padded(some)], real_rows(len(some))) for some in (seen, held))
            validate = Partial(_held_out_loss, sizes, problem.inducing, *sets)
        workspace = gp_bytes(start.kernel, y[: max(len(seen), min(batch_size, len(rows)))])
        return Job(
            problem.key,
            start,
            tuning.objective,
            tuning.optimizer,
            ((x.select(rows), y[rows], rows),),
            length,
            batch_size,
            steps=per_round,
            validate=validate,
            carry=start.likelihood.cold_start(y),
            execution=Execution(workspace, padded=True, scheduled=rounds),
            progress=Progress(title, "-log evidence per label", "held-out loss") if verbose else None,
        )

    def checked(result: Result) -> Result:
        if result.diverged or fine_tuning.has_diverged(result.params, sizes) or np.inf in result.validation:
            steps = per_round * (len(result.metrics) + result.diverged)
            raise FloatingPointError(f"fine-tuning diverged within {steps} steps: lower fine_tune_rate")
        return result

    count = fold.max() + 1
    folds = [thin(np.flatnonzero(fold == k), fine_tuning.VALIDATION_ROWS) for k in range(count)]
    results = yield [
        job(f"fold {k + 1}/{count}", np.flatnonzero(known & (fold != k)), rounds, held) for k, held in enumerate(folds)
    ]
    # Halving cuts the jobs short, so they may have fewer records than rounds.
    records = len(checked(results[0]).records) if results else 1
    by_round = np.full((records, 2, *start.likelihood.values(y).shape), np.nan, y.dtype)
    for held, result in zip(folds, results, strict=True):
        by_round[:, :, held] = [[part[: len(held)] for part in latent] for latent in checked(result).records]
    best, mean_losses = rounds, np.empty(0)
    if folds:
        each = np.array([losses(start.likelihood, gp.Moments(*latent), y) for latent in by_round])
        each = each[:, np.concatenate(folds)]
        best, mean_losses = int(fine_tuning.choose_round(each)), each.mean(axis=1)

    model: DeepKernel = checked((yield job("fine-tuning", np.flatnonzero(known), best))).params
    return tuning.start._replace(
        model=model._replace(network=network._replace(layers=model.network.layers)) if is_stack else model,
        by_folds=gp.Moments(*by_round[best if folds else 0]),
        steps=best * per_round,
        held_out_loss=mean_losses,
    )


def _held_out_loss(sizes: Any, inducing: Any, seen: Any, held: Any, model: DeepKernel) -> tuple[Any, gp.Moments]:
    """It is ∞ for a model that has diverged, since a job gives back only its best."""
    loss, latent = fine_tuning.held_out_loss(inducing, seen, held, model)
    return jnp.where(fine_tuning.has_diverged(model, sizes), jnp.inf, loss), latent


class _Layers(Module):
    """A stack whose only leaves are its layers, as in checkpoints."""

    layers: tuple[rbm.Params, ...]
    units: rbm.Units = static()
    hidden: rbm.Family = static()

    def __call__(self, x: Inputs) -> Features:
        return rbm.features(rbm.Stack(self.layers, self.units, self.hidden), x)


@stage
def _losses(likelihood: gp.Likelihood, latent: gp.Moments, y: Any) -> Any:
    return likelihood.loss(latent, y)
