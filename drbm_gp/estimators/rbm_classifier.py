"""The classification RBM as a scikit-learn estimator."""

from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import scipy.special
from jaxtyping import Float
from sklearn.base import ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, _safe_indexing
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from drbm_gp import classrbm, rbm
from drbm_gp._arguments.networks import RBMClassifierArguments
from drbm_gp._pytrees import Module, static
from drbm_gp._warnings import warn
from drbm_gp.data import targets
from drbm_gp.data.dataset import Data
from drbm_gp.data.novelty import fit_novelty
from drbm_gp.data.rules import Rules
from drbm_gp.data.survey import with_gaps_filled
from drbm_gp.deep_kernel.calibration import temperature
from drbm_gp.engine.job import Plan
from drbm_gp.engine.rows import Rows, map_rows
from drbm_gp.estimators._base import Network
from drbm_gp.estimators._classifier import class_table, decided
from drbm_gp.estimators._rbm_training import Scaled, hold_out, make_job, usual_choices
from drbm_gp.estimators._reading import read_targets
from drbm_gp.estimators._run import Run
from drbm_gp.estimators._settings import random_key, random_rng
from drbm_gp.estimators.metrics import accuracy
from drbm_gp.semi_supervised.classification import try_student
from drbm_gp.training.column_sampling import transposed

# Summing over the 2⁶ sets of this many labels costs what mean field's iterations do.
_MOST_EXACT_LABELS = 6


class RBMClassifier(
    ClassNamePrefixFeaturesOutMixin, ClassifierMixin, TransformerMixin, Network, RBMClassifierArguments
):
    __doc__ = RBMClassifierArguments.__doc__

    _needs_all_values = True
    # With scikit-learn's metadata routing on, a search hands these to `fit` unasked.
    __metadata_request__fit: ClassVar = {"groups": True, "X_unlabeled": True}

    def fit(
        self, X: Any, y: Any, X_unlabeled: Any = None, X_val: Any = None, y_val: Any = None, groups: Any = None
    ) -> Self:
        """Trains, and keeps the parameters of the epoch with the lowest validation error.

        Labels may be of any type. A row whose y is NaN or None is unlabelled, like those of `X_unlabeled`. Without
        `X_val`, the validation labels are whole `groups`, if those are given.

        >>> from drbm_gp.estimators import RBMClassifier
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True)
        >>> RBMClassifier().fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.85
        True
        """
        if (X_val is None) != (y_val is None):
            raise ValueError("X_val and y_val must be given together")
        return self._fit(X, y, X_unlabeled, X_val=X_val, y_val=y_val, groups=groups)

    def _plan(self, data: Data, rules: Rules) -> Plan[None]:
        run = Run(self, rules)
        recipe = run.recipe()
        scaled = hold_out(recipe, rules, self._scaled(run, data), data)
        rows = sum(matrix.shape[0] for matrix in data.matrices)
        recipe = run.settled(recipe, {"n_hidden": rules.classifier_size(rows, scaled.labelled[0].shape[1])})
        recipe = run.settled(recipe | {"kind_of_data": scaled.kind}, usual_choices(recipe, rules, scaled))
        row_size = self._inference_size(recipe.n_hidden)
        job = make_job(recipe, rules, scaled, len(self.classes_), self._exact, row_size, self.verbose)
        result = yield job
        if result.diverged:
            raise FloatingPointError(f"the RBM diverged in epoch {len(result.metrics) + 1}: lower learning_rate")

        verdict = None
        validation_y = np.empty(0) if scaled.validation is None else scaled.validation[1]
        if scaled.unlabelled and recipe.semi_supervised and not (self.multilabel_ or recipe.sampled_columns):
            rng = random_rng(recipe.random_state)
            result, verdict = yield from try_student(rng, job, result, scaled.kind, scaled.scaling, len(validation_y))
            run.say(verdict.reason)
        if scaled.unlabelled and not (recipe.beta or recipe.self_training or (verdict and verdict.used)):
            warn(f"the {len(scaled.unlabelled):,} unlabelled rows are not used, since beta is 0")

        self.params_ = transposed(result.params) if recipe.sampled_columns else result.params
        self.scaling_, self.kind_of_data_, self.recipe_ = scaled.scaling, scaled.kind, recipe
        self.semi_supervised_ = verdict
        self.novelty_ = fit_novelty(self._complete(*data.matrices))
        self.best_epoch_ = result.epoch
        self.temperature_, self.held_out_ = 1.0, None
        if scaled.validation:
            log_odds = self._log_odds(scaled.validation[0])
            self.temperature_ = self._temperature(log_odds, validation_y) if recipe.calibrate else 1.0
            self.held_out_ = self._held_out(log_odds, validation_y, scaled.ids)
        # The engine's figure has a little of the log loss in it, to break ties.
        known = max(np.sum(~np.isnan(validation_y)), 1)
        errors = np.floor(np.array(result.validation[1:]) * known + 0.25) / known
        self.history_ = {"log_loss": np.array(result.metrics), "validation_error": errors}

    def _held_out(self, log_odds: Float[np.ndarray, "rows classes"], y: np.ndarray, ids: Any) -> pd.DataFrame:
        table = class_table(y if self.multilabel_ else self.classes_[y], np.exp(self._log_p(log_odds)), self)
        return table if ids is None else table.set_axis(ids)

    def _temperature(self, log_odds: Float[np.ndarray, "rows classes"], y: np.ndarray) -> float:
        if self.multilabel_:
            known = ~np.isnan(y)
            log_odds, y = np.column_stack([np.zeros(known.sum()), log_odds[known]]), y[known]
        return float(temperature(log_odds.astype(float), y[:, None] == np.arange(log_odds.shape[1])))

    def _scaled(self, run: Run, data: Data) -> Scaled:
        self.multilabel_ = data.target_names is not None
        if self.multilabel_:
            self.classes_, y = np.array(data.target_names), targets.as_label_sets(data.y)
        else:
            self.classes_, y = targets.encode_classes(data.y)
        scaling, kind = run.survey(data, self.visible, self.kind_of_data)
        scaling = with_gaps_filled(scaling, data.matrices)
        validation = None
        if data.X_val is not None:
            y_val = targets.as_targets(data.y_val)
            if data.X_val.shape[0] != len(y_val):
                raise ValueError(f"X_val has {data.X_val.shape[0]} rows but y_val has {len(y_val)}")
            known = np.flatnonzero(targets.has_target(y_val, self.classes_))
            validation = (
                scaling.rows(data.X_val).select(known),
                self._known_labels(_safe_indexing(y_val, known), "y_val"),
            )
        unlabelled = None if data.unlabelled is None else scaling.rows(data.unlabelled)
        return Scaled(scaling, kind, (scaling.rows(data.X), y), unlabelled, validation)

    def _known_labels(self, y: Any, name: str = "y") -> np.ndarray:
        if not self.multilabel_:
            return targets.class_indices(self.classes_, y, name)
        return targets.as_label_sets(targets.in_order(*read_targets(self, y, np.shape(y)[0]), self.classes_.tolist()))

    @property
    def _exact(self) -> bool | None:
        """Whether inference over several labels is exact; None for classes."""
        if not self.multilabel_:
            return None
        return len(self.classes_) <= _MOST_EXACT_LABELS if self.inference == "auto" else self.inference == "exact"

    def _inference_size(self, n_hidden: int) -> int:
        """The numbers that inference holds for each row: one for each hidden unit and class, or set of labels."""
        return n_hidden * (2 ** len(self.classes_) if self._exact else len(self.classes_))

    def predict_log_proba(self, X: Any) -> Float[np.ndarray, "rows classes"]:
        """log p(y | x), in the order of `classes_`."""
        return self._log_p(self._log_odds(self._rows(X)))

    def _log_p(self, log_odds: Float[np.ndarray, "rows classes"]) -> Float[np.ndarray, "rows classes"]:
        log_odds = log_odds / self.temperature_
        return scipy.special.log_expit(log_odds) if self.multilabel_ else scipy.special.log_softmax(log_odds, axis=1)

    # scikit-learn's scorers take two columns of `predict_proba` for two classes, and leave these as they are.
    @available_if(lambda self: getattr(self, "multilabel_", False))
    def decision_function(self, X: Any) -> Float[np.ndarray, "rows labels"]:
        """The log odds of each of several labels."""
        return self._log_odds(self._rows(X)) / self.temperature_

    def predict_proba(self, X: Any) -> Float[np.ndarray, "rows classes"]:
        """p(y | x), in the order of `classes_`."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class, or 0 or 1 for each of several labels."""
        return decided(self.predict_proba(X), self)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy on the rows with a label. One with several counts if all its known ones are right."""
        return accuracy(self, X, y, sample_weight)

    def transform(self, X: Any) -> Float[np.ndarray, "rows hidden"]:
        """p(h = 1 | x), with the labels summed out."""
        return self._map(_Model.hidden_posterior, self._rows(X))

    def sample(
        self, y: Any, steps: int = 1000, *, mean_field: bool = False, length: int = 100, random_state: int | None = 0
    ) -> Any:
        """An input from p(x | y) for each label in y, by `steps` Gibbs steps, in the units of the raw inputs.

        `mean_field` ends on E[x | h] instead of a draw. `length` is the number of words, for count data. Only a
        model with a generative term has learnt p(x | y).
        """
        check_is_fitted(self)
        index, units, key = self._known_labels(y), self.scaling_.units, random_key(random_state)
        params = jax.device_put(self.params_)
        if self.multilabel_:
            if np.isnan(index).any():
                raise ValueError("y must give every label of the inputs to draw")
            params, index = params._replace(U=params.U @ index.T, d=index @ params.d), np.arange(len(index))
        h = jax.nn.sigmoid(params.c + params.U.T[index])
        start = classrbm.visible_mean(params, h, units, like=jnp.full(1, length, h.dtype))
        drawn = classrbm.sample_inputs(key, params, start, jnp.asarray(index), units, k=steps, mean_field=mean_field)
        return self._as_inputs(drawn)

    def _log_odds(self, x: Rows) -> Float[np.ndarray, "rows classes"]:
        found = self._map(_Model.posterior, x).astype(float)
        return scipy.special.logit(found.clip(1e-30, 1 - 1e-8)) if self.multilabel_ else found

    def _map(self, function: Any, rows: Rows) -> np.ndarray:
        block_rows = int(np.clip(2**23 // self._inference_size(len(self.params_.c)), 1, 512))
        return map_rows(function, _Model(self.params_, self.scaling_.units, self._exact), rows, block_rows)

    def _stack(self) -> rbm.Stack:
        """The input layer as a feature map for a GP, with the class units held at their mean."""
        W, U, b, c, _ = self.params_
        return rbm.Stack((rbm.Params(W, b, c + U.mean(axis=1)),), self.scaling_.units)

    @property
    def _n_features_out(self) -> int:
        return len(self.params_.c)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


class _Model(Module):
    params: classrbm.Params
    units: rbm.Units
    exact: bool | None = static()

    def posterior(self, x: jax.Array) -> jax.Array:
        """log p(y | x) for classes, and p(y | x) for several labels."""
        return classrbm.log_posterior(self.params, x, self.units) if self.exact is None else self._marginals(x).y

    def hidden_posterior(self, x: jax.Array) -> jax.Array:
        return classrbm.hidden_posterior(self.params, x, self.units) if self.exact is None else self._marginals(x).h

    def _marginals(self, x: jax.Array) -> classrbm.multilabel.Marginals:
        return classrbm.multilabel.marginals(self.params, x, None, self.units, exact=bool(self.exact))
