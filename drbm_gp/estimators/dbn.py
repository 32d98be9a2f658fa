"""The deep belief net as a scikit-learn transformer."""

import numbers
from typing import Any, Self

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.special import expit
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from drbm_gp import rbm
from drbm_gp._arguments.networks import DBNArguments
from drbm_gp._warnings import warn
from drbm_gp.data.dataset import Data
from drbm_gp.data.novelty import fit_novelty
from drbm_gp.data.rules import Rules
from drbm_gp.data.survey import with_gaps_filled
from drbm_gp.data.tables import as_table
from drbm_gp.engine.batches import steps_per_epoch
from drbm_gp.engine.job import Plan
from drbm_gp.engine.rows import Rows, as_dense, call_on_rows, map_rows
from drbm_gp.estimators._base import Network
from drbm_gp.estimators._dbn_layers import hidden_family, layers_of, settled, up_down_of
from drbm_gp.estimators._reading import with_left_out_columns
from drbm_gp.estimators._run import Run
from drbm_gp.estimators._settings import random_key, random_rng
from drbm_gp.training.annealing import LogLikelihood, log_likelihood
from drbm_gp.training.belief import tuning_up_and_down
from drbm_gp.training.contrastive import Filled
from drbm_gp.training.density import check_normalisable, imputed, log_densities
from drbm_gp.training.imputing import fit_imputer
from drbm_gp.training.pretraining import data_mean, pretraining

# The rows that are probed for stuck units and for the variance, and the states of the top layer that are kept.
_PROBED_ROWS, _CHAINS = 1000, 500


class DBN(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Network, DBNArguments):
    __doc__ = DBNArguments.__doc__
    belief_net_: rbm.BeliefNet | None = None
    lowest_: rbm.Params | None = None

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Pretrains on X: an array, a memory-mapped array, a sparse matrix or a data frame. y is ignored.

        NaN marks a missing value. A row with a `sample_weight` of 2 counts as two.

        >>> from drbm_gp.estimators import DBN
        >>> from sklearn.datasets import load_digits
        >>> X = load_digits().data
        >>> DBN(hidden_sizes=(50, 20), epochs=2).fit(X).transform(X).shape
        (1797, 20)
        """
        return self._fit(X, sample_weight=sample_weight)

    def _plan(self, data: Data, rules: Rules, fill_gaps: bool = False, for_student: bool = False) -> Plan[None]:
        """A DBN samples its gaps, unless it is to lie under a GP, which needs to `fill_gaps` the same way each time."""
        run = Run(self, rules)
        data, weights = _weighted(data)
        scaling, kind = run.survey(data, self.visible, self.kind_of_data)
        if fill_gaps and scaling.rows(*data.matrices).has_gaps():
            scaling = with_gaps_filled(scaling, data.matrices)
        rows, units = scaling.rows(*data.matrices), scaling.units
        steps = steps_per_epoch([rows], self.batch_size)
        recipe = settled(run, run.recipe() | {"kind_of_data": kind}, scaling.visible, rows.shape, steps, for_student)
        if recipe.learn_variance and scaling.visible == "gaussian":
            sigma: Any = np.ones(rows.shape[1], np.float32)
            units = rbm.Gaussian(sigma)
        key = random_key(self.random_state)
        options: Any = {"batch_size": self.batch_size, "data_parallel": self.data_parallel, "verbose": self.verbose}
        layers, hidden = layers_of(recipe, steps), hidden_family(recipe)
        stack, results = yield from pretraining(key, rows, layers, units, hidden, weights=weights, **options)
        self.stack_, self.scaling_, self.data_mean_ = stack, scaling, data_mean(rows, weights)
        self.belief_net_ = self.lowest_ = None
        if recipe.up_down_epochs:
            how, own_key = up_down_of(recipe, steps), jax.random.fold_in(key, len(layers))
            result = yield from tuning_up_and_down(own_key, self._filled(rows), stack, how, weights=weights, **options)
            self.belief_net_ = net = result.params
            self.lowest_ = stack.layers[0] if net.generative else net.top
            self.stack_ = stack._replace(layers=(*net.recognition, net.top))
            results.append(result)

        self.kind_of_data_, self.recipe_ = kind, recipe
        self.history_ = [np.array(result.metrics) for result in results]
        probed = rows.spread_index(_PROBED_ROWS)
        sample = self._filled(rows.select(probed))
        self.novelty_ = fit_novelty(sample)
        self.imputer_ = fit_imputer(self._lowest, rows, self.data_mean_, scaling)
        self.data_variance_ = _total_variance(sample)
        top = _top_features(self.stack_, sample)
        self.chains_ = _chains(key, top, hidden, None if weights is None else weights[probed])

    def transform(self, X: Any) -> Float[np.ndarray, "rows features"]:
        """The top layer's hidden means: for binary units, their probabilities. The model first fills any gaps."""
        return call_on_rows(self._stack(), self._filled(self._rows(X)))

    def score(self, X: Any, y: Any = None) -> float:
        """1 less the squared error of a pass up the stack and down again, as a share of the variance in training."""
        rows = self._filled(self._rows(X))
        error = map_rows(_squared_error, (self.stack_, self._generative), rows).mean()
        return float(1 - error / (self.data_variance_ or _total_variance(rows)))

    def score_samples(self, X: Any) -> Float[np.ndarray, " rows"]:
        """−F(x): log p(x) under the lowest RBM, up to a constant. For counts, that depends on the document's length.

        A row with gaps gets its mean over draws of them, and one with a category that training did not have gets −∞.
        """
        rows = self._checked(X)
        scores = log_densities(random_key(0), self._lowest, self._mean, self.scaling_.rows(rows)).astype(float)
        if (coding := self.scaling_.coding) is not None and coding.by_family:
            scores[coding.unseen(as_dense(rows)).any(axis=1)] = -np.inf
        return scores

    def impute(self, X: Any, steps: int = 200, *, random_state: int | None = 0) -> Any:
        """X with each NaN replaced by its mean given the rest of its row, or by the most probable category.

        Numbers come from `imputer_`. For the rest, the lowest RBM runs `steps` Gibbs steps with the known values
        clamped. A DataFrame stays one.
        """
        if steps < 1:
            raise ValueError(f"steps must be at least 1, not {steps!r}")
        rows = np.array(as_dense(self._checked(X)), float)
        gaps = np.isnan(rows)
        if (some := gaps.any(axis=1)).any():
            found = self._imputed(random_key(random_state), self.scaling_.rows(rows[some]), steps)
            rows[some] = np.where(gaps[some], self.scaling_.invert(found), rows[some])
        table = as_table(X)
        if not isinstance(table, pd.DataFrame):
            return rows
        whole = with_left_out_columns(self, table)
        filled = self.columns_.filled(whole, rows, gaps)
        if whole.shape == table.shape and self.features is None:
            return filled.set_axis(table.columns, axis=1)
        return table.assign(**filled.filter(list(table.columns)))

    def log_likelihood(
        self,
        X: Any,
        *,
        whole: bool = False,
        samples: int = 100,
        chains: int = 100,
        steps: int = 10_000,
        random_state: int | None = 0,
    ) -> LogLikelihood:
        """The mean log p(x) of the rows under the lowest RBM, in nats, with its error bars.

        For the `whole` belief net it is a lower bound, given log Z: importance-weighted over this many `samples` of
        each row, and with one the variational bound.

        log Z is exact for at most 20 binary units on a side, and otherwise estimated by annealed importance sampling in
        both directions. Neither is a bound: both flatter a model whose chains miss a mode, and signs of that draw a
        warning. Further chains set out far from the data, and log Z is at least the mass of any mode that they find.
        For Bernoulli units, a value between 0 and 1 is the probability with which its bit is drawn.
        """
        stack, rows = self._stack(), self._rows(X)
        if rows.has_gaps() or np.isinf(self.score_samples(X)).any():
            raise ValueError("the log-likelihood needs complete rows, with no NaN and no new category")
        net = (self.belief_net_ or rbm.belief_net(stack.layers)) if whole else rbm.belief_net(self._lowest.layers)
        key = random_key(random_state)
        found = log_likelihood(key, net, stack.units, stack.hidden, rows, chains=chains, steps=steps, samples=samples)
        # The density of a real value is per unit of the raw input.
        units, columns = self.scaling_.numbers
        scale = self.scaling_.scale[units[np.array(self.scaling_.families)[columns] == "gaussian"]]
        stretch = float(np.log(scale[np.isfinite(scale)]).sum())
        return found._replace(forward=found.forward - stretch, reverse=found.reverse - stretch)

    def sample(
        self,
        start: Any = 100,
        steps: int = 1000,
        *,
        mean_field: bool = False,
        length: int = 100,
        random_state: int | None = 0,
    ) -> Any:
        """Draws from the deep belief net, in the units of the raw inputs: this many, or one for each row of `start`.

        The top RBM runs `steps` Gibbs steps, from the row or from one of `chains_`. `mean_field` ends on E[x | h]
        instead of a draw. `length` is the number of words, for counts without a `start`. A table with text comes
        back as a DataFrame.
        """
        stack, key = self._stack(), random_key(random_state)
        check_normalisable(stack.layers[-1], stack.units_of(len(stack.layers) - 1), stack.hidden)
        if isinstance(start, numbers.Integral):
            if start < 1:
                raise ValueError(f"the number of samples must be at least 1, not {start}")
            h, rng = expit(stack.layers[-1].c)[None], random_rng(random_state)
            if self.chains_ is not None:
                is_packed = self.chains_.dtype == np.uint8
                h = np.unpackbits(self.chains_, axis=1, count=h.shape[1]) if is_packed else self.chains_
            h = np.resize(rng.permutation(h), (int(start), h.shape[1])).astype(np.float32)
            states, like = jax.device_put((h, np.full(1, length, np.float32)))
            drawn = rbm.sample_from(key, self._generative, states, like, k=steps, mean_field=mean_field)
        else:
            x = jax.device_put(self._filled(self._rows(start)).dense())
            drawn = rbm.sample(key, stack, x, k=steps, mean_field=mean_field, down=self._generative)
        return self._as_inputs(drawn)

    def _imputed(self, key: jax.Array, rows: Rows, steps: int) -> Float[np.ndarray, "rows units"]:
        if self.imputer_ is None:
            return imputed(key, self._lowest, self._mean, rows, steps)
        numbers = map_rows(_impute, (self.imputer_, self._lowest), rows)
        if not (is_category := self.scaling_.is_indicator).any():
            return numbers
        return np.where(is_category, imputed(key, self._lowest, self._mean, rows, steps), numbers)

    def _complete(self, *matrices: Any) -> Rows:
        return self._filled(self.scaling_.rows(*matrices))

    def _filled(self, rows: Rows) -> Rows:
        """Scaled rows without gaps."""
        if not rows.has_gaps():
            return rows
        return Rows((map_rows(Filled.complete, Filled(self._lowest, self._mean), rows),))

    @property
    def _lowest(self) -> rbm.Stack:
        """The lowest RBM. Up-down leaves that layer with two sets of weights, and neither is an RBM's."""
        return self.stack_.lowest(1) if self.lowest_ is None else self.stack_._replace(layers=(self.lowest_,))

    @property
    def _generative(self) -> rbm.Stack:
        """The stack for passes down."""
        net = self.belief_net_
        return self.stack_ if net is None else self.stack_._replace(layers=(*net.generative, net.top))

    @property
    def _mean(self) -> Any:
        """A file from before `data_mean_` has the mean at h = p(h = 1) without input."""
        if self.data_mean_ is not None:
            return self.data_mean_
        return np.asarray(rbm.visible_mean(params := self.stack_.layers[0], expit(params.c), self.stack_.units))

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


def _weighted(data: Data) -> tuple[Data, np.ndarray | None]:
    """The data without the rows of no weight, and the weights of the others."""
    if data.sample_weight is None:
        return data, None
    weights = data.sample_weight.astype(float)
    if not (np.all(np.isfinite(weights) & (weights >= 0)) and weights.any()):
        raise ValueError("sample_weight must be finite and not negative, and the weights must not all be zero")
    return data if weights.all() else data.select(np.flatnonzero(weights)), weights[weights > 0]


def _total_variance(rows: Rows) -> float:
    return max(float(rows.spread(10_000).var(axis=0).sum()), 1e-12)


def _chains(
    key: jax.Array, top: Float[np.ndarray, "rows features"], hidden: rbm.Family, weights: np.ndarray | None
) -> np.ndarray:
    """States of the top layer, drawn for some of these rows, as packed bits; of other units, their means."""
    rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    chosen = rng.choice(len(top), _CHAINS, p=None if weights is None else weights / weights.sum())
    if not isinstance(hidden, rbm.Bernoulli):
        return top[chosen]
    return np.packbits(rng.random((_CHAINS, top.shape[1])) < top[chosen], axis=1)


def _impute(given: Any, x: jax.Array) -> jax.Array:
    imputer, stack = given
    return imputer(stack, x)


def _squared_error(stacks: tuple[rbm.Stack, rbm.Stack], x: jax.Array) -> jax.Array:
    return ((x - rbm.reconstruct(stacks[0], x, down=stacks[1])) ** 2).sum(axis=1)


def _top_features(stack: rbm.Stack, rows: Rows) -> Float[np.ndarray, "rows features"]:
    """On the way up, it warns of any layer whose binary units are stuck."""
    for i, layer in enumerate(stack.layers):
        rows = Rows((x := call_on_rows(rbm.Stack((layer,), stack.units_of(i), stack.hidden), rows),))
        dead, saturated = np.mean(x.max(axis=0) < 0.01), np.mean(x.min(axis=0) > 0.99)
        if dead + saturated > 0.5 and isinstance(stack.hidden, rbm.Bernoulli):
            warn(
                f"{dead:.0%} of the units in layer {i + 1} are dead and {saturated:.0%} saturated: lower learning_rate"
            )
    return x
