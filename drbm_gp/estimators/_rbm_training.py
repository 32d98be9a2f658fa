"""From an `RBMClassifier`'s arguments and data to its training job."""

import dataclasses
import math
from typing import Any, NamedTuple, cast

import jax
import numpy as np
from jax.tree_util import Partial
from sklearn.utils import Bunch

from drbm_gp import classrbm
from drbm_gp.deep_kernel.splitting import partition, split
from drbm_gp.engine.batches import batch_rows, steps_per_epoch
from drbm_gp.engine.compiling import initialiser
from drbm_gp.engine.job import Execution, Job, Plan, Progress, Result
from drbm_gp.engine.optimizers import OPTIMIZERS
from drbm_gp.engine.rows import Rows, thin
from drbm_gp.estimators._data.kinds import Kind
from drbm_gp.estimators._data.rules import Rules
from drbm_gp.estimators._data.scaling import Scaling
from drbm_gp.estimators._settings import enough_epochs, random_key, random_rng
from drbm_gp.semi_supervised.classification import taught
from drbm_gp.semi_supervised.lesson import FOLDS, Verdict, prepare, too_few
from drbm_gp.training.classification import Chains, ClassifierObjective, ValidationError, sparse
from drbm_gp.training.column_sampling import ColumnSampling, transposed

_FEWEST_TO_VALIDATE, _VALIDATION_BYTES = 10, 2**28


class Data(NamedTuple):
    """Scaled rows with their encoded labels, any unlabelled rows, and any validation pair."""

    scaling: Scaling
    kind: Kind
    labelled: tuple[Rows, np.ndarray]
    unlabelled: Rows | None
    validation: tuple[Rows, np.ndarray] | None

    @property
    def sources(self) -> tuple:
        return (self.labelled,) if self.unlabelled is None else (self.labelled, self.unlabelled)


def hold_out(recipe: Bunch, rules: Rules, data: Data) -> Data:
    """The data with `validation_fraction` of its labels moved to validation, if it has none and can spare them."""
    x, y = data.labelled
    n_held = min(int(recipe.validation_fraction * len(y)), _VALIDATION_BYTES // (4 * x.shape[1]))
    if data.validation or n_held < _FEWEST_TO_VALIDATE:
        return data
    strata = y if y.ndim == 1 else np.zeros(len(y))
    held, kept = split(random_rng(recipe.random_state), strata, n_held, rules.held_together(x.parts[0], n_held))
    return data._replace(labelled=(x.select(kept), y[kept]), validation=(x.select(held), y[held]))


def make_job(recipe: Bunch, data: Data, n_outputs: int, exact: bool | None, row_size: int, verbose: bool) -> Job:
    """The job. `exact` is None for classes, and otherwise says how several labels are inferred."""
    init_key, train_key = jax.random.split(random_key(recipe.random_state))
    sources, steps = data.sources, steps_per_epoch(data.sources, recipe.batch_size)
    inputs, units, sampling = data.unlabelled or data.labelled[0], data.scaling.units, bool(recipe.sampled_columns)
    if sampling and data.scaling.visible not in ("bernoulli", "poisson"):
        raise ValueError("sampled_columns is for sparse binary data or counts, not for Gaussian or categorical units")
    sample = inputs.sparse(thin(np.arange(len(inputs)), 10_000)) if sampling else inputs.spread(10_000)
    schedule = float(recipe.anneal), float(recipe.epochs * steps)
    objective = _objective(recipe, data, exact)
    optimizer = Partial(
        OPTIMIZERS[recipe.optimizer], float(recipe.learning_rate), float(recipe.weight_decay), *schedule
    )
    init = initialiser(classrbm.init, recipe.n_hidden * inputs.shape[1], static_argnums=(2, 3))
    params = init(init_key, sample.mean(axis=0), recipe.n_hidden, n_outputs, units, float(recipe.hidden_bias))
    rows = [batch_rows(source, recipe.batch_size) for source in (sources[0], sources[-1])]
    rows[0] = min(rows[0], objective.gen_rows or rows[0])
    workspace = 16 * max(recipe.batch_size, 250) * (row_size + 2 * inputs.shape[1])
    return Job(
        train_key,
        jax.device_get(transposed(params) if sampling else params),
        objective,
        Partial(sparse, optimizer, float(recipe.delta), *schedule),
        sources,
        recipe.epochs,
        recipe.batch_size,
        validate=data.validation and ValidationError(units, *data.validation, exact, sampling),
        patience=recipe.patience,
        averaging=None if sampling else float(recipe.averaging) or None,
        carry=Chains._make(np.zeros((n, recipe.n_hidden), np.float32) if recipe.persistent else None for n in rows),
        execution=Execution(
            workspace, ColumnSampling(recipe.sampled_columns) if sampling else None, padded=not recipe.persistent
        ),
        progress=Progress("RBM", "log loss", "validation error") if verbose else None,
    )


def as_a_student(recipe: Bunch, data: Data, job: Job, first: Result) -> Plan[tuple[Result, Verdict]]:
    """Trains the job again on soft labels. That is kept unless it has more validation errors than chance explains."""
    (x, y), unlabelled = data.labelled, cast(Rows, data.unlabelled)
    if verdict := too_few(len(y), len(unlabelled)):
        return first, verdict
    rows = np.r_[np.arange(len(y)) if x.subset is None else x.subset, x.parts[0].shape[0] + np.arange(len(unlabelled))]
    fold = 1 + partition(random_rng(recipe.random_state), y, FOLDS, None, None)
    everything = dataclasses.replace(x, parts=x.parts + unlabelled.parts, subset=rows)
    lesson = prepare(everything, np.eye(len(job.params.d))[y], fold, data.kind)
    if not lesson.teacher.sound:
        return first, lesson.verdict
    second = yield taught(job, lesson)
    verdict = lesson.verdict._replace(used=True, reason="the evidence shows that neighbouring rows share their classes")
    if second.diverged:
        return first, verdict._replace(used=False, reason="the student of the graph diverged")
    if data.validation:
        before, after = (result.validation[result.epoch] for result in (first, second))
        verdict = verdict._replace(supervised_loss=before, student_loss=after)
        if after - before > math.sqrt(after / len(data.validation[1])):
            return first, verdict._replace(
                used=False, reason="validation labels were predicted better without the graph"
            )
    return second, verdict


def _objective(recipe: Bunch, data: Data, exact: bool | None) -> ClassifierObjective:
    if recipe.self_training and exact is not None:
        raise ValueError("self_training needs one class for each row, not several labels")
    return ClassifierObjective(
        data.scaling.units,
        disc=None if recipe.objective == "generative" else 1.0,
        gen={"hybrid": float(recipe.alpha), "generative": 1.0, "discriminative": None}[recipe.objective],
        unsup=None if data.unlabelled is None else float(recipe.beta),
        self_training=float(recipe.self_training) or None,
        dropout=float(recipe.dropout) or None,
        adversarial=float(recipe.adversarial) or None,
        gen_rows=math.ceil(recipe.generative_share * recipe.batch_size) if recipe.objective == "hybrid" else None,
        k=recipe.cd_steps,
        mean_field=bool(recipe.mean_field),
        exact=exact,
        bfloat16=recipe.bfloat16,
    )


def usual_choices(recipe: Bunch, rules: Rules, data: Data) -> dict[str, Any]:
    """What the arguments whose default is None come to on this data."""
    (x, y), words = data.labelled, data.kind == "words"
    steps = steps_per_epoch(data.sources, recipe.batch_size)
    # Words past the commonest few thousand add little to a unit's input, so they call for no smaller rate.
    rate = min(0.17 / math.sqrt(min(x.shape[1], 5000) if words else x.shape[1]), 0.01)
    wanted = None in (recipe.dropout, recipe.adversarial)  # Finding the margins takes as long as a small fit.
    return (rules.classifier_perturbation(data.kind, x, y, recipe.n_hidden)._asdict() if wanted else {}) | {
        # Longer training on text memorises rare words, such as names, which later documents no longer use.
        "epochs": enough_epochs(steps, 12, 700) if words else enough_epochs(steps, 20),
        "learning_rate": rate if recipe.optimizer == "adam" else 0.05,
        "mean_field": data.scaling.visible not in ("bernoulli", "categorical") and not recipe.persistent,
    }
