"""The deep belief net as a scikit-learn transformer."""

import warnings
from collections.abc import Sequence
from typing import Any, Literal, Self

import jax
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Float
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from drbm_gp import rbm
from drbm_gp.estimators._base import Network
from drbm_gp.estimators._kinds import KindOfData
from drbm_gp.estimators._likelihood import LogLikelihood, log_likelihood
from drbm_gp.estimators._rules import Rules
from drbm_gp.estimators._scaling import Visible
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
from drbm_gp.training.batches import steps_per_epoch
from drbm_gp.training.conditioning import embed
from drbm_gp.training.job import Plan
from drbm_gp.training.optimizers import OPTIMIZERS
from drbm_gp.training.pretraining import Layer, features, pretraining
from drbm_gp.training.rows import Rows, map_blocks

# For each optimiser: the rate for binary visible units, the rate for the others, and the weight decay.
_DEFAULTS = {"adam": (0.002, 0.002, 0.02), "momentum": (0.05, 0.002, 2e-4), "sgd": (0.1, 0.005, 2e-4)}


class DBN(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Network):
    """A stack of RBMs, pretrained greedily by contrastive divergence. `transform` is the feature map F(x | W).

    Args:
      hidden_sizes: The number of hidden units in each layer, from the bottom up.
      visible: The family of the input units. "auto" chooses from the data, and scales it to suit.
      epochs: Passes over the data, for all layers or for each. None is 30, or as many as make 1,500 updates.
      batch_size: The most rows in a mini-batch. Gradients are averaged over it.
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
      kind_of_data_: What the inputs were taken for.
      history_: For each layer and epoch, the fraction of variance that reconstructions left unexplained, or minus
        the log pseudo-likelihood of a unit.
    """

    def __init__(
        self,
        hidden_sizes: Sequence[Count] = (1000, 1000, 1000),
        visible: Visible = "auto",
        epochs: Natural | Sequence[Natural] | None = None,
        batch_size: Count = 100,
        *,
        kind_of_data: KindOfData = "auto",
        optimizer: Literal["adam", "momentum", "sgd"] = "adam",
        learning_rate: Positive | Sequence[Positive] | None = None,
        anneal: Fraction = 0.5,
        weight_decay: Weight | None = None,
        sparsity: Weight | Sequence[Weight] | None = None,
        sparsity_target: Fraction = 0.1,
        cd_steps: Count = 1,
        persistent: bool = False,
        mean_field: bool | None = None,
        monitor: Literal["reconstruction", "pseudo_likelihood"] = "reconstruction",
        data_parallel: bool = True,
        random_state: int | None = 0,
        checkpoint_dir: str | None = None,
        verbose: bool = False,
    ) -> None:
        self.hidden_sizes = hidden_sizes
        self.visible = visible
        self.epochs = epochs
        self.batch_size = batch_size
        self.kind_of_data = kind_of_data
        self.optimizer = optimizer
        self.learning_rate = learning_rate
        self.anneal = anneal
        self.weight_decay = weight_decay
        self.sparsity = sparsity
        self.sparsity_target = sparsity_target
        self.cd_steps = cd_steps
        self.persistent = persistent
        self.mean_field = mean_field
        self.monitor = monitor
        self.data_parallel = data_parallel
        self.random_state = random_state
        self.checkpoint_dir = checkpoint_dir
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Pretrains on X: an array, a memory-mapped array, a sparse matrix or a DataFrame. y is ignored."""
        return self._fit(X)

    def _plan(self, X: Any, rules: Rules, X_unlabeled: Any = None, **data: Any) -> Plan[None]:
        scaling, kind = self._survey(rules, self.visible, X, X_unlabeled)
        rows = scaling.rows(X, X_unlabeled)
        stack, results = yield from pretraining(
            random_key(self.random_state),
            rows,
            self._layers(rules, scaling.visible, steps_per_epoch([rows], self.batch_size)),
            scaling.units,
            batch_size=self.batch_size,
            data_parallel=self.data_parallel,
            verbose=self.verbose,
        )
        self.scaling_, self.kind_of_data_, self.stack_ = scaling, kind, stack
        self.history_ = [np.array(result.metrics) for result in results]
        _warn_of_stuck_units(stack, rows)

    def _layers(self, rules: Rules, visible: str, steps: int) -> list[Layer]:
        n = len(self.hidden_sizes)
        binary_rate, other_rate, default_decay = _DEFAULTS[self.optimizer]
        penalties, factors = np.transpose([rules.layer(size, self.optimizer) for size in self.hidden_sizes])
        default_rates = factors * ([binary_rate if visible == "bernoulli" else other_rate] + [binary_rate] * (n - 1))
        penalties *= visible != "poisson"
        rates = per_layer(default_rates if self.learning_rate is None else self.learning_rate, n, "learning_rate")
        sparsities = per_layer(penalties if self.sparsity is None else self.sparsity, n, "sparsity")
        lengths = per_layer(enough_epochs(steps, 30) if self.epochs is None else self.epochs, n, "epochs")
        decay = default_decay if self.weight_decay is None else self.weight_decay
        return [
            Layer(
                int(size),
                Partial(OPTIMIZERS[self.optimizer], *map(float, (rate, decay, self.anneal, epochs * steps))),
                epochs,
                self.cd_steps,
                not self.persistent if self.mean_field is None else bool(self.mean_field),
                float(sparsity),
                float(self.sparsity_target),
                self.persistent,
                self.monitor == "pseudo_likelihood",
            )
            for size, rate, epochs, sparsity in zip(self.hidden_sizes, rates, lengths, sparsities, strict=True)
        ]

    def transform(self, X: Any) -> Float[np.ndarray, "rows features"]:
        """The top layer's hidden probabilities."""
        return embed(self._stack(), self._rows(X), np.float32)

    def score(self, X: Any, y: Any = None) -> float:
        """The share of the variance of the scaled X that survives a pass up the stack and down again."""
        stack, rows = jax.device_put(self._stack()), self._rows(X)
        error = map_blocks(Partial(_squared_error, stack), rows).mean()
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
        return log_likelihood(random_key(random_state), layer, self.scaling_, rows, chains, steps)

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


@jax.jit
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
