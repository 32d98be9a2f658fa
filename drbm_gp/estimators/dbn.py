"""The deep belief net as a scikit-learn transformer."""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any, ClassVar, Literal, Self

import jax
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Float
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Bunch, Tags
from sklearn.utils.validation import check_is_fitted

from drbm_gp import rbm
from drbm_gp.engine.batches import steps_per_epoch
from drbm_gp.engine.job import Plan
from drbm_gp.engine.optimizers import OPTIMIZERS
from drbm_gp.engine.rows import Rows, map_rows
from drbm_gp.estimators._base import Network
from drbm_gp.estimators._data.kinds import KindOfData
from drbm_gp.estimators._data.rules import Rules
from drbm_gp.estimators._data.scaling import Family
from drbm_gp.estimators._settings import (
    Count,
    Fraction,
    Natural,
    Positive,
    Weight,
    enough_epochs,
    per_layer,
    random_key,
)
from drbm_gp.training.annealing import LogLikelihood, log_likelihood
from drbm_gp.training.pretraining import Layer, features, pretraining

# For each optimiser: the rate for binary visible units, the rate for the others, and the weight decay.
_DEFAULTS = {"adam": (0.002, 0.002, 0.02), "momentum": (0.05, 0.002, 2e-4), "sgd": (0.1, 0.005, 2e-4)}


@dataclasses.dataclass(eq=False, repr=False)
class DBN(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Network):
    """A stack of RBMs, pretrained greedily by contrastive divergence. `transform` is the feature map F(x | W).

    Args:
      hidden_sizes: The number of hidden units in each layer, from the bottom up.
      visible: The family of the input units. "auto" chooses from the data, and scales it to suit.
      epochs: Passes over the data, for all layers or for each. None is 30, or as many as make 1,500 updates.
      batch_size: The most rows in a mini-batch. Gradients are averaged over it.
      recipe: "paper" is the published procedure: plain CD-1 by momentum at a constant rate, with no sparsity.
        It sets only the arguments that stand at their defaults.
      kind_of_data: What the defaults take the inputs for. "auto" tells from their values, not from their units.
      optimizer: "adam", or "momentum" or "sgd" for the classic recipes.
      learning_rate: For all layers or for each. None suits the optimiser, the units and the size of the layer.
      anneal: The last fraction of the updates, over which the rate falls to zero.
      weight_decay: On the weights. None suits the optimiser.
      sparsity: The weight of a penalty that draws each hidden unit's mean activity to `sparsity_target`, for all
        layers or for each. None is 1 from 500 units up, less for fewer, and 0 for counts.
      sparsity_target: The mean activity that `sparsity` aims at.
      cd_steps: The k of CD-k.
      persistent: Persistent CD: the chains carry on between updates, which gives a better density model.
      mean_field: Reconstruct with E[x | h] rather than with a sample. None does so unless `persistent`.
      monitor: What progress bars and `history_` show. "pseudo_likelihood" applies to layers with binary inputs.
      data_parallel: With several devices, split each mini-batch between them.
      random_state: The seed.
      checkpoint_dir: A folder for checkpoints. Fitting the same data with the same settings resumes from them.
      verbose: Show progress on stderr.

    Attributes:
      stack_: The `rbm.Stack`, for use with the pure functions on scaled inputs.
      scaling_: The chosen family, `visible`; `apply(X)` scales raw inputs for it.
      recipe_: The arguments as the fit resolved them, by name.
      kind_of_data_: What the inputs were taken for.
      history_: For each layer and epoch, the fraction of variance that reconstructions left unexplained, or minus
        the log pseudo-likelihood of a unit.
    """

    hidden_sizes: Sequence[Count] = (1000, 1000, 1000)
    visible: Family = "auto"
    epochs: Natural | Sequence[Natural] | None = None
    batch_size: Count = 100
    _: dataclasses.KW_ONLY
    recipe: Literal["auto", "paper"] = "auto"
    kind_of_data: KindOfData = "auto"
    optimizer: Literal["adam", "momentum", "sgd"] = "adam"
    learning_rate: Positive | Sequence[Positive] | None = None
    anneal: Fraction = 0.5
    weight_decay: Weight | None = None
    sparsity: Weight | Sequence[Weight] | None = None
    sparsity_target: Fraction = 0.1
    cd_steps: Count = 1
    persistent: bool = False
    mean_field: bool | None = None
    monitor: Literal["reconstruction", "pseudo_likelihood"] = "reconstruction"
    data_parallel: bool = True
    random_state: int | None = 0
    checkpoint_dir: str | None = None
    verbose: bool = False

    _PAPER: ClassVar = {"optimizer": "momentum", "anneal": 0.0, "sparsity": 0.0}

    def fit(self, X: Any, y: Any = None) -> Self:
        """Pretrains on X: an array, a memory-mapped array, a sparse matrix or a DataFrame. y is ignored."""
        return self._fit(X)

    def _plan(self, X: Any, rules: Rules, X_unlabeled: Any = None, **data: Any) -> Plan[None]:
        scaling, kind = self._survey(rules, self.visible, X, X_unlabeled)
        rows, recipe = scaling.rows(X, X_unlabeled), self._recipe()
        recipe.kind_of_data = kind
        stack, results = yield from pretraining(
            random_key(self.random_state),
            rows,
            self._layers(recipe, rules, scaling.visible, steps_per_epoch([rows], self.batch_size)),
            scaling.units,
            batch_size=self.batch_size,
            data_parallel=self.data_parallel,
            verbose=self.verbose,
        )
        self.scaling_, self.kind_of_data_, self.stack_, self.recipe_ = scaling, kind, stack, recipe
        self.history_ = [np.array(result.metrics) for result in results]
        _warn_of_stuck_units(stack, rows)

    def _layers(self, recipe: Bunch, rules: Rules, visible: str, steps: int) -> list[Layer]:
        n, (binary_rate, other_rate, decay) = len(recipe.hidden_sizes), _DEFAULTS[recipe.optimizer]
        penalties, factors = np.transpose([rules.layer(size, recipe.optimizer) for size in recipe.hidden_sizes])
        rates = factors * ([binary_rate if visible == "bernoulli" else other_rate] + [binary_rate] * (n - 1))
        usual = {
            "learning_rate": rates.round(6).tolist(),
            "sparsity": (penalties * (visible != "poisson")).round(6).tolist(),
        }
        self._settle(
            recipe,
            usual | {"epochs": enough_epochs(steps, 30), "weight_decay": decay, "mean_field": not recipe.persistent},
        )
        names = "hidden_sizes", "learning_rate", "epochs", "sparsity"
        return [
            Layer(
                size,
                Partial(
                    OPTIMIZERS[recipe.optimizer],
                    *map(float, (rate, recipe.weight_decay, recipe.anneal, epochs * steps)),
                ),
                epochs,
                recipe.cd_steps,
                bool(recipe.mean_field),
                float(sparsity),
                float(recipe.sparsity_target),
                recipe.persistent,
                recipe.monitor == "pseudo_likelihood",
            )
            for size, rate, epochs, sparsity in zip(*(per_layer(recipe[name], n, name) for name in names), strict=True)
        ]

    def transform(self, X: Any) -> Float[np.ndarray, "rows features"]:
        """The top layer's hidden probabilities."""
        return map_rows(rbm.features, self._stack(), self._rows(X))

    def score(self, X: Any, y: Any = None) -> float:
        """The share of the variance of the scaled X that survives a pass up the stack and down again."""
        stack, rows = self._stack(), self._rows(X)
        error = map_rows(_squared_error, stack, rows).mean()
        return float(1 - error / max(rows.spread(10_000).var(axis=0).sum(), 1e-12))

    def log_likelihood(
        self, X: Any, *, chains: int = 100, steps: int = 10_000, random_state: int | None = 0
    ) -> LogLikelihood:
        """The mean log p(x) of the rows under the lowest RBM, in nats, with its error bars.

        log Z is exact for at most 20 hidden units, and otherwise estimated by annealed importance sampling in both
        directions. Neither is a bound: both flatter a model whose chains miss a mode, and signs of that draw a warning.
        For Bernoulli units, a value between 0 and 1 is the probability with which its bit is drawn.
        """
        layer, rows = self._stack().layers[0], self._rows(X)
        return log_likelihood(random_key(random_state), layer, self.scaling_.units, rows, chains, steps)

    def sample(
        self, start: Any, steps: int = 1000, *, mean_field: bool = False, random_state: int | None = 0
    ) -> Float[np.ndarray, "rows columns"]:
        """A draw from the deep belief net for each row of `start`, in the units of the raw inputs.

        The top RBM runs `steps` Gibbs steps from the row. `mean_field` ends on E[x | h] instead of a draw.
        """
        stack, key = self._stack(), random_key(random_state)
        drawn = rbm.sample(key, stack, jax.device_put(self._rows(start).dense()), k=steps, mean_field=mean_field)
        return self.scaling_.invert(np.asarray(drawn))

    def _stack(self) -> rbm.Stack:
        check_is_fitted(self)
        return self.stack_

    @property
    def _n_features_out(self) -> int:
        return len(self.stack_.layers[-1].c)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


def _squared_error(stack: rbm.Stack, x: jax.Array) -> jax.Array:
    return ((x - rbm.reconstruct(stack, x)) ** 2).sum(axis=1)


def _warn_of_stuck_units(stack: rbm.Stack, rows: Rows) -> None:
    x = rows.spread(1000)
    for i, layer in enumerate(stack.layers):
        x = np.asarray(features(rbm.Stack((layer,), stack.units_of(i)), x))
        dead, saturated = np.mean(x.max(axis=0) < 0.01), np.mean(x.min(axis=0) > 0.99)
        if dead + saturated > 0.5:
            warnings.warn(
                f"{dead:.0%} of the units in layer {i + 1} are dead and {saturated:.0%} saturated: lower learning_rate",
                stacklevel=4,
            )
