"""From a `DBN`'s recipe to its layers."""

import numpy as np
from jax.tree_util import Partial

from drbm_gp import rbm
from drbm_gp.engine.optimizers import OPTIMIZERS
from drbm_gp.estimators._resolved import Settings
from drbm_gp.estimators._run import Run
from drbm_gp.estimators._settings import enough_epochs, per_layer
from drbm_gp.training.pretraining import Layer

# For each optimiser: the rate for binary visible units, the rate for the others, and the weight decay.
_DEFAULTS = {"adam": (0.002, 0.002, 0.02), "momentum": (0.05, 0.002, 2e-4), "sgd": (0.1, 0.005, 2e-4)}
_HIDDEN = {"binary": rbm.Bernoulli(), "relu": rbm.Rectified(), "gaussian": rbm.Gaussian()}
# Up-down sets out from weights that are nearly right, at this share of the top layer's rate.
_UP_DOWN_RATE = 0.2


def hidden_family(recipe: Settings) -> rbm.Family:
    return _HIDDEN[recipe.hidden] if isinstance(recipe.hidden, str) else recipe.hidden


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
    is_binary = isinstance(hidden_family(recipe), rbm.Bernoulli)
    if not is_binary:  # Larger steps take unbounded units to weights under which their chains run away.
        rate_factors = np.ones_like(rate_factors)
    rates = np.full(len(recipe.hidden_sizes), binary_rate if is_binary else other_rate)
    if visible not in ("bernoulli", "categorical"):
        rates[0] = other_rate
    is_density = recipe.persistent or recipe.up_down_epochs is not None
    usual = {
        "learning_rate": (rate_factors * rates).round(6).tolist(),
        "sparsity": (penalties * (is_binary and visible != "poisson")).round(6).tolist(),
        "epochs": min(enough_epochs(steps_per_epoch, 30), run.rules.most_epochs(steps_per_epoch, for_student)),
        "weight_decay": decay,
        "mean_field": not (is_density or recipe.learn_variance or visible in ("categorical", "mixed")),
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
            recipe.up_down_epochs is not None,
        )

    names = "hidden_sizes", "learning_rate", "epochs", "sparsity"
    return list(map(layer, *(per_layer(recipe[name], len(recipe.hidden_sizes), name) for name in names)))


def up_down_of(recipe: Settings, steps_per_epoch: int) -> Layer:
    """How up-down trains: as the top layer did, more slowly."""
    rate = _UP_DOWN_RATE * float(np.ravel(recipe.learning_rate)[-1])
    return layers_of(recipe | {"learning_rate": rate, "epochs": recipe.up_down_epochs}, steps_per_epoch)[-1]
