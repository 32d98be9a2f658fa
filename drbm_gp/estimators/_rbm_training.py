"""From an `RBMClassifier`'s arguments and data to its training job."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.tree_util import Partial

from drbm_gp import classrbm
from drbm_gp.estimators._folds import split
from drbm_gp.estimators._kinds import Kind
from drbm_gp.estimators._rules import Rules
from drbm_gp.estimators._scaling import Scaling
from drbm_gp.estimators._settings import enough_epochs, random_key, random_rng
from drbm_gp.training.batches import batch_rows, steps_per_epoch
from drbm_gp.training.classification import ClassifierObjective, MultiLabelObjective, ValidationError, sparse
from drbm_gp.training.column_sampling import ColumnSampling, transposed
from drbm_gp.training.job import Execution, Job, Progress
from drbm_gp.training.optimizers import OPTIMIZERS
from drbm_gp.training.rows import Rows, thin

_FEWEST_TO_VALIDATE, _VALIDATION_BYTES = 10, 2**28


class Data(NamedTuple):
    """Scaled rows with their encoded labels, any unlabelled rows, and any validation pair."""

    scaling: Scaling
    kind: Kind
    labelled: tuple[Rows, np.ndarray]
    unlabelled: Rows | None
    validation: tuple[Rows, np.ndarray] | None


class Recipe(NamedTuple):
    """The arguments whose default, None, depends on the data."""

    epochs: int
    learning_rate: float
    dropout: float
    adversarial: float
    mean_field: bool


def hold_out(model: Any, rules: Rules, data: Data) -> Data:
    """The data with `validation_fraction` of its labels moved to validation, if it has none and can spare them."""
    x, y = data.labelled
    n_held = min(int(model.validation_fraction * len(y)), _VALIDATION_BYTES // (4 * x.shape[1]))
    if data.validation or n_held < _FEWEST_TO_VALIDATE:
        return data
    strata = y if y.ndim == 1 else np.zeros(len(y))
    held, kept = split(random_rng(model.random_state), strata, n_held, rules.repeats(*x.parts))
    return data._replace(labelled=(x.select(kept), y[kept]), validation=(x.select(held), y[held]))


def make_job(model: Any, rules: Rules, data: Data, exact: bool | None) -> Job:
    """The job. `exact` is None for classes, and otherwise says how several labels are inferred."""
    init_key, train_key = jax.random.split(random_key(model.random_state))
    sources = (data.labelled,) if data.unlabelled is None else (data.labelled, data.unlabelled)
    steps = steps_per_epoch(sources, model.batch_size)
    inputs, units, sampling = data.unlabelled or data.labelled[0], data.scaling.units, bool(model.sampled_columns)
    if sampling and data.scaling.visible == "gaussian":
        raise ValueError("sampled_columns is for sparse binary data or counts, not for Gaussian units")
    sample = inputs.sparse(thin(np.arange(len(inputs)), 10_000)) if sampling else inputs.spread(10_000)
    recipe = _suit(model, rules, data, steps)
    schedule = float(model.anneal), float(recipe.epochs * steps)
    objective = _objective(model, data, recipe, exact)
    optimizer = Partial(OPTIMIZERS[model.optimizer], recipe.learning_rate, float(model.weight_decay), *schedule)
    n_outputs = len(model.classes_)
    params = classrbm.init(init_key, sample.mean(axis=0), model.n_hidden, n_outputs, units, float(model.hidden_bias))
    rows = [batch_rows(source, model.batch_size) for source in (sources[0], sources[-1])]
    rows[0] = min(rows[0], objective.gen_rows or rows[0])
    workspace = 16 * max(model.batch_size, 250) * (model._inference_size + 2 * inputs.shape[1])
    return Job(
        train_key,
        jax.device_get(transposed(params) if sampling else params),
        objective,
        Partial(sparse, optimizer, float(model.delta), *schedule),
        sources,
        recipe.epochs,
        model.batch_size,
        validate=data.validation and ValidationError(units, *data.validation, exact, sampling),
        patience=model.patience,
        averaging=None if sampling else float(model.averaging) or None,
        carry=tuple(np.zeros((n, model.n_hidden), np.float32) for n in rows) if model.persistent else None,
        execution=Execution(workspace, ColumnSampling(model.sampled_columns) if sampling else None),
        progress=Progress("RBM", "log loss", "validation error") if model.verbose else None,
    )


def _objective(model: Any, data: Data, recipe: Recipe, exact: bool | None) -> ClassifierObjective:
    if model.self_training and exact is not None:
        raise ValueError("self_training needs one class for each row, not several labels")
    terms: dict[str, Any] = {
        "disc": None if model.objective == "generative" else 1.0,
        "gen": {"hybrid": float(model.alpha), "generative": 1.0, "discriminative": None}[model.objective],
        "unsup": None if data.unlabelled is None else float(model.beta),
        "self_training": float(model.self_training) or None,
        "dropout": recipe.dropout or None,
        "adversarial": recipe.adversarial or None,
        "gen_rows": math.ceil(model.generative_share * model.batch_size) if model.objective == "hybrid" else None,
        "k": model.cd_steps,
        "mean_field": recipe.mean_field,
    }
    units = data.scaling.units
    return ClassifierObjective(units, **terms) if exact is None else MultiLabelObjective(units, **terms, exact=exact)


def _suit(model: Any, rules: Rules, data: Data, steps: int) -> Recipe:
    (x, y), words = data.labelled, data.kind == "words"
    columns = x.shape[1]
    dropout, adversarial = model.dropout, model.adversarial
    if None in (dropout, adversarial):
        usual = rules.classifier_perturbation(data.kind, x, y)
        dropout, adversarial = (a if b is None else b for a, b in zip(usual, (dropout, adversarial), strict=True))
    model._say(f"dropout={dropout:.2g}", f"adversarial={adversarial:.2g}")
    # Words past the commonest few thousand add little to a unit's input, so they call for no smaller rate.
    rate = min(0.17 / math.sqrt(min(columns, 5000) if words else columns), 0.01) if model.optimizer == "adam" else 0.05
    mean_field = data.scaling.visible != "bernoulli" and not model.persistent
    return Recipe(
        # Longer training on text memorises rare words, such as names, which later documents no longer use.
        model.epochs or (enough_epochs(steps, 12, 700) if words else enough_epochs(steps, 20)),
        float(rate if model.learning_rate is None else model.learning_rate),
        float(dropout),
        float(adversarial),
        bool(mean_field if model.mean_field is None else model.mean_field),
    )
