"""The choices of a fit, as one value."""

from typing import Any, NamedTuple

import jax

from drbm_gp._pytrees import namespace


class Recipe(NamedTuple):
    """How to fit a deep kernel. Each field is the estimators' argument of the same name, which documents it.

    The estimators size the three perturbations from the data; here they are off unless asked for. `adapt_targets`,
    `average` and `bounds` are `GPRegressor`'s, and are not for classes.

    As a pytree, its leaves are the settings that `vmap` can sweep: `ard_spread`, `fine_tune_rate`, `fine_tune_dropout`
    and `fine_tune_adversarial`. The others are structure.
    """

    fine_tune: bool = True
    ard: bool = False
    ard_spread: float | None = 1.5
    n_inducing: int | None = None
    max_iter: int = 50
    fine_tune_steps: int | None = None
    fine_tune_rate: float = 0.003
    fine_tune_batch_size: int | None = 128
    fine_tune_dropout: float = 0.0
    fine_tune_adversarial: float = 0.0
    fine_tune_gibbs_steps: int = 0
    validation_fraction: float = 0.2
    adapt_targets: bool = True
    average: bool = True
    bounds: tuple | None = None

    def steps(self, labels: Any) -> Any:
        """The most steps of fine-tuning, which by default grow with the labels."""
        xp = namespace(labels)
        return self.fine_tune_steps or xp.maximum(60, xp.minimum(labels // 5, 750 + labels // 40))


_LEAVES = "ard_spread", "fine_tune_rate", "fine_tune_dropout", "fine_tune_adversarial"
_WITHOUT_LEAVES: dict[str, Any] = dict.fromkeys(_LEAVES)

jax.tree_util.register_pytree_node(
    Recipe,
    lambda recipe: ([getattr(recipe, name) for name in _LEAVES], recipe._replace(**_WITHOUT_LEAVES)),
    lambda structure, leaves: structure._replace(**dict(zip(_LEAVES, leaves, strict=True))),
)

# The evidence of all the labels, with no prior, nothing held out and no calibration. The paper gives no length.
PAPER = Recipe(
    ard_spread=None,
    fine_tune_steps=40,
    fine_tune_batch_size=None,
    validation_fraction=0.0,
    adapt_targets=False,
    average=False,
)
