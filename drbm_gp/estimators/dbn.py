"""The deep belief net as a scikit-learn transformer."""

import warnings
from typing import Any, ClassVar, Self

import jax
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Float
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Bunch, Tags
from sklearn.utils.validation import check_is_fitted

from drbm_gp import rbm
from drbm_gp._arguments.networks import DBNArguments
from drbm_gp.engine.batches import steps_per_epoch
from drbm_gp.engine.job import Plan
from drbm_gp.engine.optimizers import OPTIMIZERS
from drbm_gp.engine.rows import Rows, call_on_rows, map_rows
from drbm_gp.estimators._base import Network
from drbm_gp.estimators._data.inputs import check_weights
from drbm_gp.estimators._data.rules import Rules
from drbm_gp.estimators._density import Density
from drbm_gp.estimators._settings import (
    enough_epochs,
    per_layer,
    random_key,
)
from drbm_gp.training.pretraining import Layer, data_mean, pretraining

# For each optimiser: the rate for binary visible units, the rate for the others, and the weight decay.
_DEFAULTS = {"adam": (0.002, 0.002, 0.02), "momentum": (0.05, 0.002, 2e-4), "sgd": (0.1, 0.005, 2e-4)}
_PROBED_ROWS, _CHAINS = 1000, 500


class DBN(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Density, Network, DBNArguments):
    __doc__ = DBNArguments.__doc__

    _PAPER: ClassVar = {"optimizer": "momentum", "anneal": 0.0, "sparsity": 0.0}

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Pretrains on X: an array, a memory-mapped array, a sparse matrix or a DataFrame. y is ignored.

        NaN marks a missing value. A row with a `sample_weight` of 2 counts as two.
        """
        return self._fit(X, **({} if sample_weight is None else {"sample_weight": sample_weight}))

    def _plan(
        self, X: Any, rules: Rules, X_unlabeled: Any = None, sample_weight: Any = None, **data: Any
    ) -> Plan[None]:
        weights = None if sample_weight is None else check_weights(sample_weight, X.shape[0])
        if weights is not None and not weights.all():
            X, weights = X[weights > 0], weights[weights > 0]
        scaling, kind = self._survey(rules, self.visible, X, X_unlabeled)
        rows, recipe, key = scaling.rows(X, X_unlabeled), self._recipe(), random_key(self.random_state)
        recipe.kind_of_data = kind
        layers = self._layers(recipe, rules, scaling.visible, steps_per_epoch([rows], self.batch_size))
        units = scaling.units
        if recipe.learn_variance and scaling.visible == "gaussian":
            units = rbm.Gaussian(np.ones(rows.shape[1], np.float32))  # type: ignore[arg-type]
        stack, results = yield from pretraining(
            key,
            rows,
            layers,
            units,
            batch_size=self.batch_size,
            weights=weights,
            data_parallel=self.data_parallel,
            verbose=self.verbose,
        )
        self.scaling_, self.kind_of_data_, self.stack_, self.recipe_ = scaling, kind, stack, recipe
        self.history_, self.data_mean_ = [np.array(result.metrics) for result in results], data_mean(rows, weights)
        rng, some = np.random.default_rng(np.asarray(jax.random.key_data(key))), rows.spread_index(_PROBED_ROWS)
        top = _top_features(stack, self._filled(rows.select(some)))
        chosen = rng.choice(len(top), _CHAINS, p=None if weights is None else weights[some] / weights[some].sum())
        self.chains_ = np.packbits(rng.random((_CHAINS, top.shape[1])) < top[chosen], axis=1)

    def _layers(self, recipe: Bunch, rules: Rules, visible: str, steps: int) -> list[Layer]:
        recipe.persistent = recipe.persistent or recipe.temperatures > 1
        self._settle(recipe, {"centred": recipe.persistent and rules.centres, "learn_variance": visible == "mixed"})
        if recipe.mean_field and (recipe.learn_variance or recipe.temperatures > 1):
            raise ValueError("mean_field goes with neither learn_variance nor temperatures, which need samples")
        n, (binary_rate, other_rate, decay) = len(recipe.hidden_sizes), _DEFAULTS[recipe.optimizer]
        penalties, factors = np.transpose([rules.layer(size, recipe.optimizer) for size in recipe.hidden_sizes])
        lowest = binary_rate if visible in ("bernoulli", "categorical") else other_rate
        rates = factors * ([lowest] + [binary_rate] * (n - 1))
        usual = {
            "learning_rate": rates.round(6).tolist(),
            "sparsity": (penalties * (visible != "poisson")).round(6).tolist(),
            "epochs": enough_epochs(steps, 30),
            "weight_decay": decay,
            "mean_field": not (recipe.persistent or recipe.learn_variance or visible in ("categorical", "mixed")),
        }
        self._settle(recipe, usual)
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
                bool(recipe.centred),
                recipe.temperatures,
                bool(recipe.learn_variance),
                recipe.bfloat16,
            )
            for size, rate, epochs, sparsity in zip(*(per_layer(recipe[name], n, name) for name in names), strict=True)
        ]

    def transform(self, X: Any) -> Float[np.ndarray, "rows features"]:
        """The top layer's hidden probabilities. The model first fills any gaps."""
        return call_on_rows(self._stack(), self._filled(self._rows(X)))

    def score(self, X: Any, y: Any = None) -> float:
        """The share of the variance of the scaled X that survives a pass up the stack and down again."""
        stack, rows = self._stack(), self._filled(self._rows(X))
        error = map_rows(_squared_error, stack, rows).mean()
        return float(1 - error / max(rows.spread(10_000).var(axis=0).sum(), 1e-12))

    def _stack(self) -> rbm.Stack:
        check_is_fitted(self)
        return self.stack_

    @property
    def _n_features_out(self) -> int:
        return len(self.stack_.layers[-1].c)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        tags.input_tags.allow_nan = True
        return tags


def _squared_error(stack: rbm.Stack, x: jax.Array) -> jax.Array:
    return ((x - rbm.reconstruct(stack, x)) ** 2).sum(axis=1)


def _top_features(stack: rbm.Stack, rows: Rows) -> Float[np.ndarray, "rows features"]:
    """On the way up, it warns of any layer whose units are stuck."""
    for i, layer in enumerate(stack.layers):
        rows = Rows((x := call_on_rows(rbm.Stack((layer,), stack.units_of(i)), rows),))
        dead, saturated = np.mean(x.max(axis=0) < 0.01), np.mean(x.min(axis=0) > 0.99)
        if dead + saturated > 0.5:
            warnings.warn(
                f"{dead:.0%} of the units in layer {i + 1} are dead and {saturated:.0%} saturated: lower learning_rate",
                stacklevel=4,
            )
    return x
