"""The classification RBM as a scikit-learn estimator."""

import dataclasses
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jaxtyping import Float
from sklearn.base import ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from drbm_gp import classrbm, rbm
from drbm_gp._arguments.networks import RBMClassifierArguments
from drbm_gp._pytrees import Module
from drbm_gp.deep_kernel.calibration import temperature
from drbm_gp.engine.job import Plan
from drbm_gp.engine.rows import Rows, map_rows
from drbm_gp.estimators._base import Network
from drbm_gp.estimators._data.rules import Rules
from drbm_gp.estimators._data.targets import check_label_sets, class_indices, encode_classes, is_label_sets
from drbm_gp.estimators._rbm_training import Data, as_a_student, hold_out, make_job, usual_choices
from drbm_gp.estimators._settings import random_key
from drbm_gp.training.column_sampling import transposed

_MOST_EXACT_LABELS = 6


class RBMClassifier(
    ClassNamePrefixFeaturesOutMixin, ClassifierMixin, TransformerMixin, Network, RBMClassifierArguments
):
    __doc__ = RBMClassifierArguments.__doc__

    _PAPER: ClassVar = (
        {"optimizer": "sgd", "batch_size": 1}
        | dict.fromkeys(["mean_field", "calibrate", "semi_supervised"], False)
        | dict.fromkeys(["anneal", "dropout", "adversarial", "averaging", "hidden_bias"], 0.0)
    )

    def fit(self, X: Any, y: Any, X_unlabeled: Any = None, X_val: Any = None, y_val: Any = None) -> Self:
        """Trains, and keeps the parameters of the epoch with the lowest validation error.

        Labels may be of any type; −1 is a class like any other. Unlabelled rows go in `X_unlabeled`.
        """
        if (X_val is None) != (y_val is None):
            raise ValueError("X_val and y_val must be given together")
        return self._fit(X, y=y, X_unlabeled=X_unlabeled, X_val=X_val, y_val=y_val)

    def _plan(self, X: Any, rules: Rules, y: Any = None, **others: Any) -> Plan[None]:
        recipe = self._recipe()
        data = hold_out(recipe, rules, self._encode(rules, X, y, **others))
        recipe.kind_of_data = data.kind
        self._settle(recipe, usual_choices(recipe, rules, data))
        job = make_job(recipe, data, len(self.classes_), self._exact, self._inference_size, self.verbose)
        result, verdict = (yield job), None
        if result.diverged:
            raise FloatingPointError(f"the RBM diverged in epoch {len(result.metrics) + 1}: lower learning_rate")
        if (
            data.unlabelled
            and rules.teaches
            and recipe.semi_supervised
            and not (self.multilabel_ or self.sampled_columns)
        ):
            result, verdict = yield from as_a_student(recipe, data, job, result)
            self._say(verdict.reason)
        if not (recipe.beta or recipe.self_training or (verdict and verdict.used)):
            self._warn_unused(data.unlabelled, "are not used, since beta is 0")
        self.semi_supervised_ = verdict
        self.params_ = transposed(result.params) if self.sampled_columns else result.params
        self.scaling_, self.kind_of_data_, self.best_epoch_ = data.scaling, data.kind, result.epoch
        self.recipe_, self.temperature_ = (
            recipe,
            self._temperature(*data.validation) if data.validation and recipe.calibrate else 1.0,
        )
        errors = np.array(result.validation[1:])
        if data.validation:
            known = np.sum(~np.isnan(data.validation[1]))
            errors = np.floor(errors * known + 0.25) / known
        self.history_ = {"log_loss": np.array(result.metrics), "validation_error": errors}

    def _temperature(self, x: Rows, y: np.ndarray) -> float:
        log_odds = self._log_odds(x)
        if self.multilabel_:
            log_odds, y = (
                np.column_stack([0 * log_odds.ravel(), log_odds.ravel()])[~np.isnan(y.ravel())],
                y[~np.isnan(y)],
            )
        return temperature(log_odds, y[:, None] == np.arange(log_odds.shape[1]))

    def _encode(
        self, rules: Rules, X: Any, y: Any, X_unlabeled: Any = None, X_val: Any = None, y_val: Any = None
    ) -> Data:
        self.multilabel_ = is_label_sets(y)
        if self.multilabel_:
            self.classes_, y = np.array(getattr(y, "columns", range(np.shape(y)[1]))), check_label_sets(y, X.shape[0])
        else:
            self.classes_, y = encode_classes(self, y, X.shape[0])
        (scaling, kind), validation = self._survey(rules, self.visible, X, X_unlabeled), None
        if X_val is not None:
            validation = scaling.rows(X_val), self._known_labels(y_val, "y_val")
            if len(validation[0]) != len(validation[1]):
                raise ValueError(f"X_val has {len(validation[0])} rows but y_val has {len(validation[1])}")
        unlabelled = None if X_unlabeled is None else scaling.rows(X_unlabeled)
        return Data(scaling, kind, (scaling.rows(X), y), unlabelled, validation)

    def _known_labels(self, y: Any, name: str = "y") -> np.ndarray:
        if self.multilabel_:
            return check_label_sets(y, columns=len(self.classes_), name=name)
        return class_indices(self.classes_, y, name)

    @property
    def _exact(self) -> bool | None:
        """Whether inference over several labels is exact; None for classes."""
        if not self.multilabel_:
            return None
        return len(self.classes_) <= _MOST_EXACT_LABELS if self.inference == "auto" else self.inference == "exact"

    @property
    def _inference_size(self) -> int:
        """The numbers that inference holds for each row: one for each hidden unit and class, or set of labels."""
        return self.n_hidden * (2 ** len(self.classes_) if self._exact else len(self.classes_))

    def predict_log_proba(self, X: Any) -> Float[np.ndarray, "rows classes"]:
        """log p(y | x), in the order of `classes_`."""
        log_odds = self._log_odds(self._rows(X)) / self.temperature_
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
        p = self.predict_proba(X)
        return (p > 0.5).astype(int) if self.multilabel_ else self.classes_[np.argmax(p, axis=1)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy. A row with several labels counts if all its known ones are right."""
        check_is_fitted(self)
        if not self.multilabel_:
            return super().score(X, y, sample_weight)
        wrong = np.abs(self.predict(X) - self._known_labels(y)) == 1
        return float(np.average(~wrong.any(axis=1), weights=sample_weight))

    def transform(self, X: Any) -> Float[np.ndarray, "rows hidden"]:
        """p(h = 1 | x), with the labels summed out."""
        return self._map(_Model.hidden_posterior, self._rows(X))

    def sample(
        self, y: Any, steps: int = 1000, *, mean_field: bool = False, length: int = 100, random_state: int | None = 0
    ) -> Float[np.ndarray, "rows columns"]:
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
        return self.scaling_.invert(np.asarray(drawn))

    def _log_odds(self, x: Rows) -> Float[np.ndarray, "rows classes"]:
        found = self._map(_Model.posterior, x).astype(float)
        return scipy.special.logit(found.clip(1e-30, 1 - 1e-8)) if self.multilabel_ else found

    def _map(self, function: Any, rows: Rows) -> np.ndarray:
        block_rows = int(np.clip(2**23 // self._inference_size, 1, 512))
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
    exact: bool | None = dataclasses.field(metadata={"static": True})

    def posterior(self, x: jax.Array) -> jax.Array:
        """log p(y | x) for classes, and p(y | x) for several labels."""
        return classrbm.log_posterior(self.params, x, self.units) if self.exact is None else self._marginals(x).y

    def hidden_posterior(self, x: jax.Array) -> jax.Array:
        return classrbm.hidden_posterior(self.params, x, self.units) if self.exact is None else self._marginals(x).h

    def _marginals(self, x: jax.Array) -> classrbm.multilabel.Marginals:
        return classrbm.multilabel.marginals(self.params, x, None, self.units, exact=bool(self.exact))
