"""The classification RBM as a scikit-learn estimator."""

import dataclasses
from typing import Any, ClassVar, Literal, Self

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
from drbm_gp._pytrees import Module
from drbm_gp.deep_kernel.calibration import temperature
from drbm_gp.engine.job import Plan
from drbm_gp.engine.rows import Rows, map_rows
from drbm_gp.estimators._base import Network
from drbm_gp.estimators._data.kinds import KindOfData
from drbm_gp.estimators._data.rules import Rules
from drbm_gp.estimators._data.scaling import Family
from drbm_gp.estimators._data.targets import check_label_sets, class_indices, encode_classes, is_label_sets
from drbm_gp.estimators._rbm_training import Data, as_a_student, hold_out, make_job, usual_choices
from drbm_gp.estimators._settings import Count, Fraction, Positive, Share, Weight, random_key
from drbm_gp.training.column_sampling import transposed

_MOST_EXACT_LABELS = 6


@dataclasses.dataclass(eq=False, repr=False)
class RBMClassifier(ClassNamePrefixFeaturesOutMixin, ClassifierMixin, TransformerMixin, Network):
    """An RBM over inputs and classes, trained on L_disc + α·L_gen + β·L_unsup or on parts of it.

    A matrix y of 0 and 1, with NaN for what is missing, gives a multi-label model: its columns share the hidden
    layer, and `predict` and `predict_proba` have a column for each.

    Args:
      n_hidden: The number of hidden units.
      objective: "hybrid" is L_disc + α·L_gen; "discriminative" and "generative" are each term alone.
      alpha: α, the weight of the generative term in the hybrid objective.
      beta: β, the weight of the unlabelled term, which is used whenever there are unlabelled rows.
      delta: δ, which is taken off the hidden biases after every update to make the units sparse.
      self_training: The weight of a discriminative term on the unlabelled rows, with labels that the model draws
        for them in the proportions of the real ones. It needs `dropout`, and helps most on text.
      semi_supervised: Train a second time, with soft labels for the unlabelled rows from their graph, and keep that
        model unless the validation labels prefer the first. It is for classes, without `sampled_columns`.
      visible: The family of the input units. "auto" chooses from the data, and scales it to suit.
      recipe: "paper" is the published procedure: SGD on one row at a time, with none of our additions.
        It sets only the arguments that stand at their defaults.
      kind_of_data: What the defaults take the inputs for. "auto" tells from their values, not from their units.
      epochs: The most passes over the labelled or the unlabelled rows, whichever are more. None is 20, or as many
        as make 1,500 updates; for sparse data such as words, 12 and 700.
      batch_size: The most labelled rows, and unlabelled rows, in an update. Gradients are averaged over them.
      optimizer: "adam", "momentum" or "sgd".
      learning_rate: λ, the optimiser's rate. None is 0.17/√columns for Adam, at most 0.01 and for words at least
        0.0024, and 0.05 for the others.
      anneal: The last fraction of the updates, over which the rate and δ fall to zero.
      weight_decay: On W and U.
      dropout: The fraction of inputs dropped in the discriminative term. None is 0.5 for words, at most 0.15 for
        images, as `n_hidden` and the distance between their classes allow, and otherwise 0.
      adversarial: ε: the discriminative term sees each x moved by ε‖x‖ in its worst direction. None follows the
        distance between the classes of images, and is otherwise 0.
      averaging: The decay of the moving average of the parameters, which is the model. 0 keeps none.
      hidden_bias: The initial hidden bias.
      generative_share: The share of each mini-batch from which the hybrid objective estimates L_gen.
      cd_steps: The k of CD-k.
      persistent: Persistent CD: the chains carry on between updates. They mix slowly over classes, so that this
        classifies worse than CD at the default rate.
      mean_field: Reconstruct inputs with E[x | h] rather than with a sample. None samples Bernoulli units,
        and all units if `persistent`.
      sampled_columns: For wide, sparse inputs: an update touches only the columns that its rows use and about this
        many others, so that its cost follows the non-zeros. There is then no `averaging`. None touches all.
      inference: For several labels. "exact" sums over their 2ᴸ sets; "auto" does so for up to 6 labels.
      validation_fraction: The share of labels held out to choose the best epoch and `temperature_`, unless `fit` is
        given others.
      calibrate: Fit `temperature_` on the validation labels.
      patience: Stop after this many epochs without a lower validation error. None runs them all.
      random_state: The seed.
      checkpoint_dir: A folder for checkpoints. Fitting the same data with the same settings resumes from them.
      verbose: Show progress on stderr.

    Attributes:
      params_: The `classrbm.Params`, for use with the pure functions on scaled inputs.
      scaling_: The chosen family, `visible` and `units`; `apply(X)` scales raw inputs for it.
      recipe_: The arguments as the fit resolved them, by name.
      kind_of_data_: What the inputs were taken for.
      temperature_: Divides the log odds of `params_` in the predicted probabilities. 1 without validation labels.
      semi_supervised_: Whether the soft labels were `used`, the `reason`, and the validation errors. None if there
        were no unlabelled rows, or it was turned off.
      classes_: The labels, in the order of the class indices; or the names or numbers of y's columns.
      multilabel_: Whether y was a matrix.
      best_epoch_: The epoch whose parameters were kept.
      history_: The "log_loss" on the training labels and the "validation_error" of each epoch.
    """

    n_hidden: Count = 1500
    objective: Literal["hybrid", "discriminative", "generative"] = "hybrid"
    _: dataclasses.KW_ONLY
    recipe: Literal["auto", "paper"] = "auto"
    alpha: Weight = 0.01
    beta: Weight = 0.1
    delta: Weight = 0.0
    self_training: Weight = 0.0
    semi_supervised: bool = True
    visible: Family = "auto"
    kind_of_data: KindOfData = "auto"
    epochs: Count | None = None
    batch_size: Count = 200
    optimizer: Literal["adam", "momentum", "sgd"] = "adam"
    learning_rate: Positive | None = None
    anneal: Fraction = 0.5
    weight_decay: Weight = 0.0
    dropout: Fraction | None = None
    adversarial: Weight | None = None
    averaging: Fraction = 0.99
    hidden_bias: float = -2.0
    generative_share: Share = 0.25
    cd_steps: Count = 1
    persistent: bool = False
    mean_field: bool | None = None
    sampled_columns: Count | None = None
    inference: Literal["auto", "exact", "mean_field"] = "auto"
    validation_fraction: Fraction = 0.1
    calibrate: bool = True
    patience: Count | None = None
    random_state: int | None = 0
    checkpoint_dir: str | None = None
    verbose: bool = False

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
