"""From a `DBN`'s recipe to its layers."""

import numpy as np
from jax.tree_util import Partial

from drbm_gp.engine.optimizers import OPTIMIZERS
from drbm_gp.estimators._resolved import Settings
from drbm_gp.estimators._run import Run
from drbm_gp.estimators._settings import enough_epochs, per_layer
from drbm_gp.training.pretraining import Layer

# For each optimiser: the rate for binary visible units, the rate for the others, and the weight decay.
_DEFAULTS = {"adam": (0.002, 0.002, 0.02), "momentum": (0.05, 0.002, 2e-4), "sgd": (0.1, 0.005, 2e-4)}


def settled(
    run: Run, recipe: Settings, visible: str, shape: tuple[int, int], steps_per_epoch: int, for_student: bool
) -> Settings:
    """With a value for each choice that is None, for rows of this shape and units of this family."""
    recipe = run.settled(recipe, {"hidden_sizes": run.rules.hidden_sizes(*shape)})
    recipe = recipe | {"persistent": recipe.persistent or recipe.temperatures > 1}
    recipe = run.settled(recipe, {"centred": recipe.persistent, "learn_variance": visible == "mixed"})
    if recipe.mean_field and (recipe.learn_variance or recipe.temperatures > 1):
        raise ValueError("mean_field goes with neither learn_variance nor temperatures, which need samples")
    binary_rate, other_rate, decay = _DEFAULTS[recipe.optimizer]
    penalties, rate_factors = np.transpose([run.rules.layer(size, recipe.optimizer) for size in recipe.hidden_sizes])
    rates = np.full(len(recipe.hidden_sizes), binary_rate)
    rates[0] = binary_rate if visible in ("bernoulli", "categorical") else other_rate
    usual = {
        "learning_rate": (rate_factors * rates).round(6).tolist(),
        "sparsity": (penalties * (visible != "poisson")).round(6).tolist(),
        "epochs": min(enough_epochs(steps_per_epoch, 30), run.rules.most_epochs(steps_per_epoch, for_student)),
        "weight_decay": decay,
        "mean_field": not (recipe.persistent or recipe.learn_variance or visible in ("categorical", "mixed")),
    }
    return run.settled(recipe, usual)


def layers_of(recipe: Settings, steps_per_epoch: int) -> list[Layer]:
    """Those of a `settled` recipe."""

    def layer(size: int, rate: float, epochs: int, sparsity: float) -> Layer:
        schedule = map(float, (rate, recipe.weight_decay, recipe.anneal, epochs * steps_per_epoch))
        return Layer(
            size,
            Partial(OPTIMIZERS[recipe.optimizer], *schedule),
            epochs,
            recipe.cd_steps,
            bool(recipe.mean_field),
            float(sparsity),
            float(recipe.sparsity_target),
            recipe.persistent,
            recipe.monitor == "pseudo_likelihood",
            bool(recipe.centred),
            recipe.temperatures,
            bool(recipe.learn_variance),
            recipe.bfloat16,
        )

    names = "hidden_sizes", "learning_rate", "epochs", "sparsity"
    return list(map(layer, *(per_layer(recipe[name], len(recipe.hidden_sizes), name) for name in names)))
