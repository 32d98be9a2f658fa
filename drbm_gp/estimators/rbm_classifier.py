"""The classification RBM as a scikit-learn estimator."""

import math
from typing import Any, Literal, NamedTuple, Self

import jax
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Float
from sklearn.base import ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from drbm_gp import classrbm, rbm
from drbm_gp.estimators._base import Estimator
from drbm_gp.estimators._blocks import map_blocks
from drbm_gp.estimators._folds import interleave
from drbm_gp.estimators._inputs import Scaling, Visible, checked_rows, fit_scaling
from drbm_gp.estimators._settings import (
    Count,
    Fraction,
    Positive,
    Share,
    Weight,
    enough_epochs,
    random_key,
    random_rng,
)
from drbm_gp.estimators._targets import class_indices, encode_classes
from drbm_gp.training.batches import steps_per_epoch
from drbm_gp.training.classification import ClassifierObjective, sparse, validation_error
from drbm_gp.training.job import Job, Plan, Progress
from drbm_gp.training.optimizers import OPTIMIZERS
from drbm_gp.training.rows import Rows

_FEWEST_TO_VALIDATE, _VALIDATION_BYTES = 10, 2**27


class _Data(NamedTuple):
    """The labelled source, the unlabelled one if any, and the validation pair if any."""

    scaling: Scaling
    sources: tuple[Any, ...]
    validation: tuple[Rows, np.ndarray] | None


class RBMClassifier(ClassNamePrefixFeaturesOutMixin, ClassifierMixin, TransformerMixin, Estimator):
    """An RBM over inputs and classes, trained on L_disc + α·L_gen + β·L_unsup or on parts of it.

    The poster's procedure, as printed, is `optimizer="sgd", batch_size=1, anneal=0, dropout=0, adversarial=0,
    averaging=0, hidden_bias=0` with its λ as `learning_rate`.

    Args:
      n_hidden: The number of hidden units.
      objective: "hybrid" is L_disc + α·L_gen; "discriminative" and "generative" are each term alone.
      alpha: α, the weight of the generative term in the hybrid objective.
      beta: β, the weight of the unlabelled term, which is used whenever there are unlabelled rows.
      delta: δ, which is taken off the hidden biases after every update to make the units sparse.
      self_training: The weight of a discriminative term on the unlabelled rows, with labels that the model draws
        for them in the proportions of the real ones. It needs `dropout`, and helps most on text.
      visible: The family of the input units. "auto" chooses from the data, and scales it to suit.
      epochs: The most passes over the labelled or the unlabelled rows, whichever are more. None is 30, or as many
        as make 1,500 updates.
      batch_size: The most labelled rows, and unlabelled rows, in an update. Gradients are averaged over them.
      optimizer: "adam", "momentum" or "sgd".
      learning_rate: λ, the optimiser's rate. None is 0.17/√columns, at most 0.01, for Adam, and 0.05 for the others.
      anneal: The last fraction of the updates, over which the rate and δ fall to zero.
      weight_decay: On W and U.
      dropout: The fraction of inputs dropped in the discriminative term. None is 0.5 for sparse data such as
        words, 0.15 for other wide Bernoulli data such as images, and otherwise 0.
      adversarial: ε: the discriminative term sees each x moved by ε‖x‖ in its worst direction. None is 0.07 for
        data such as images, and otherwise 0.
      averaging: The decay of the moving average of the parameters, which is the model. 0 keeps none.
      hidden_bias: The initial hidden bias.
      generative_share: The share of each mini-batch from which the hybrid objective estimates L_gen.
      cd_steps: The k of CD-k.
      mean_field: Reconstruct inputs with E[x | h] rather than with a sample. None samples Bernoulli units only.
      validation_fraction: The share of labels held out to choose the best epoch, unless `fit` is given others.
      patience: Stop after this many epochs without a lower validation error. None runs them all.
      random_state: The seed.
      checkpoint_dir: A folder for checkpoints. Fitting the same data with the same settings resumes from them.
      verbose: Show progress on stderr.

    Attributes:
      params_: The `classrbm.Params`, for use with the pure functions on scaled inputs.
      scaling_: The chosen family, `visible` and `units`; `apply(X)` scales raw inputs for it.
      classes_: The labels, in the order of the class indices.
      best_epoch_: The epoch whose parameters were kept.
      history_: The "log_loss" on the training labels and the "validation_error" of each epoch.
    """

    def __init__(
        self,
        n_hidden: Count = 1500,
        objective: Literal["hybrid", "discriminative", "generative"] = "hybrid",
        *,
        alpha: Weight = 0.01,
        beta: Weight = 0.1,
        delta: Weight = 0.0,
        self_training: Weight = 0.0,
        visible: Visible = "auto",
        epochs: Count | None = None,
        batch_size: Count = 200,
        optimizer: Literal["adam", "momentum", "sgd"] = "adam",
        learning_rate: Positive | None = None,
        anneal: Fraction = 0.5,
        weight_decay: Weight = 0.0,
        dropout: Fraction | None = None,
        adversarial: Weight | None = None,
        averaging: Fraction = 0.99,
        hidden_bias: float = -2.0,
        generative_share: Share = 0.25,
        cd_steps: Count = 1,
        mean_field: bool | None = None,
        validation_fraction: Fraction = 0.1,
        patience: Count | None = None,
        random_state: int | None = 0,
        checkpoint_dir: str | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_hidden = n_hidden
        self.objective = objective
        self.alpha = alpha
        self.beta = beta
        self.delta = delta
        self.self_training = self_training
        self.visible = visible
        self.epochs = epochs
        self.batch_size = batch_size
        self.optimizer = optimizer
        self.learning_rate = learning_rate
        self.anneal = anneal
        self.weight_decay = weight_decay
        self.dropout = dropout
        self.adversarial = adversarial
        self.averaging = averaging
        self.hidden_bias = hidden_bias
        self.generative_share = generative_share
        self.cd_steps = cd_steps
        self.mean_field = mean_field
        self.validation_fraction = validation_fraction
        self.patience = patience
        self.random_state = random_state
        self.checkpoint_dir = checkpoint_dir
        self.verbose = verbose

    def fit(self, X: Any, y: Any, X_unlabeled: Any = None, X_val: Any = None, y_val: Any = None) -> Self:
        """Trains, and keeps the parameters of the epoch with the lowest validation error.

        Labels may be of any type; −1 is a class like any other. Unlabelled rows go in `X_unlabeled`.
        """
        if (X_val is None) != (y_val is None):
            raise ValueError("X_val and y_val must be given together")
        return self._fit(X, y=y, X_unlabeled=X_unlabeled, X_val=X_val, y_val=y_val)

    def _plan(self, X: Any, y: Any = None, **others: Any) -> Plan[None]:
        data = self._prepare(X, y, **others)
        result = yield self._job(data)
        if result.diverged:
            raise FloatingPointError(f"the RBM diverged in epoch {len(result.metrics) + 1}: lower learning_rate")
        self.scaling_, self.params_, self.best_epoch_ = data.scaling, result.params, result.epoch
        errors = np.array(result.validation[1:])
        if data.validation:
            errors = np.floor(errors * len(data.validation[1]) + 0.25) / len(data.validation[1])
        self.history_ = {"log_loss": np.array(result.metrics), "validation_error": errors}

    def _prepare(self, X: Any, y: Any, X_unlabeled: Any = None, X_val: Any = None, y_val: Any = None) -> _Data:
        self.classes_, y = encode_classes(self, y, X.shape[0])
        scaling = fit_scaling(self, self.visible, X, X_unlabeled)
        x, validation = scaling.rows(X), None
        n_held = min(int(self.validation_fraction * len(y)), _VALIDATION_BYTES // (4 * X.shape[1]))
        if X_val is not None:
            validation = scaling.rows(X_val), class_indices(self.classes_, y_val, "y_val")
            if len(validation[0]) != len(validation[1]):
                raise ValueError(f"X_val has {len(validation[0])} rows but y_val has {len(validation[1])}")
        elif n_held >= _FEWEST_TO_VALIDATE:
            held, kept = np.split(interleave(random_rng(self.random_state), y), [n_held])
            x, y, validation = x.select(kept), y[kept], (x.select(held), y[held])
        extra = () if X_unlabeled is None else (scaling.rows(X_unlabeled),)
        return _Data(scaling, ((x, y), *extra), validation)

    def _job(self, data: _Data) -> Job:
        init_key, train_key = jax.random.split(random_key(self.random_state))
        steps = steps_per_epoch(data.sources, self.batch_size)
        epochs = self.epochs or enough_epochs(steps)
        schedule = float(self.anneal), float(epochs * steps)
        inputs: Rows = data.sources[1] if len(data.sources) > 1 else data.sources[0][0]
        sample = inputs.spread(10_000)
        rate, dropout, adversarial, mean_field = self._suit(data.scaling.visible, sample)
        optimizer = Partial(OPTIMIZERS[self.optimizer], rate, float(self.weight_decay), *schedule)
        objective = ClassifierObjective(
            data.scaling.units,
            disc=None if self.objective == "generative" else 1.0,
            gen={"hybrid": float(self.alpha), "generative": 1.0, "discriminative": None}[self.objective],
            unsup=float(self.beta) if len(data.sources) > 1 else None,
            self_training=float(self.self_training) or None,
            dropout=dropout or None,
            adversarial=adversarial or None,
            gen_rows=math.ceil(self.generative_share * self.batch_size) if self.objective == "hybrid" else None,
            k=self.cd_steps,
            mean_field=mean_field,
        )
        mean = sample.mean(axis=0)
        params = classrbm.init(
            init_key, mean, self.n_hidden, len(self.classes_), data.scaling.units, float(self.hidden_bias)
        )
        return Job(
            train_key,
            jax.device_get(params),
            objective,
            Partial(sparse, optimizer, float(self.delta), *schedule),
            data.sources,
            epochs,
            self.batch_size,
            validate=data.validation and Partial(validation_error, data.scaling.units, *data.validation),
            patience=self.patience,
            averaging=float(self.averaging) or None,
            workspace=16 * max(self.batch_size, 250) * (params.U.size + 2 * len(mean)),
            progress=Progress("RBM", "log loss", "validation error") if self.verbose else None,
        )

    def _suit(self, visible: str, sample: np.ndarray) -> tuple[float, float, float, bool]:
        """`learning_rate`, `dropout`, `adversarial` and `mean_field`, with None replaced to suit the data.

        Perturbing inputs helps only where many of them say the same thing, as pixels and words do.
        """
        columns = sample.shape[1]
        redundant = visible != "gaussian" and columns >= 50
        words = redundant and (visible == "poisson" or np.mean(sample != 0) < 0.05)
        images = redundant and not words
        rate = min(0.17 / math.sqrt(columns), 0.01) if self.optimizer == "adam" else 0.05
        return (
            float(rate if self.learning_rate is None else self.learning_rate),
            float(0.5 * words + 0.15 * images if self.dropout is None else self.dropout),
            float(0.07 * images if self.adversarial is None else self.adversarial),
            bool(visible != "bernoulli" if self.mean_field is None else self.mean_field),
        )

    def predict_log_proba(self, X: Any) -> Float[np.ndarray, "rows classes"]:
        """log p(y | x), in the order of `classes_`."""
        log_p = self._map(_log_posterior, X).astype(float)
        return log_p - np.logaddexp.reduce(log_p, axis=1, keepdims=True)

    def predict_proba(self, X: Any) -> Float[np.ndarray, "rows classes"]:
        """p(y | x), in the order of `classes_`."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class."""
        best = np.argmax(self.predict_log_proba(X), axis=1)
        return self.classes_[best]

    def transform(self, X: Any) -> Float[np.ndarray, "rows hidden"]:
        """p(h = 1 | x), with the class summed out."""
        return self._map(_hidden_posterior, X)

    def sample(
        self,
        y: Any,
        steps: int = 1000,
        *,
        mean_field: bool = False,
        length: int = 100,
        random_state: int | None = 0,
    ) -> Float[np.ndarray, "rows columns"]:
        """An input from p(x | y) for each label in y, by `steps` Gibbs steps, in the units of the raw inputs.

        `mean_field` ends on E[x | h] instead of a draw. `length` is the number of words, for count data. Only a
        model with a generative term has learnt p(x | y).
        """
        check_is_fitted(self)
        index, units, key = class_indices(self.classes_, y), self.scaling_.units, random_key(random_state)
        params = jax.device_put(self.params_)
        h = jax.nn.sigmoid(params.c + params.U.T[index])
        start = classrbm.visible_mean(params, h, units, like=np.float32([length]))
        drawn = classrbm.sample_inputs(key, params, start, index, units, k=steps, mean_field=mean_field)
        return self.scaling_.invert(np.asarray(drawn))

    def _map(self, function: Any, X: Any) -> np.ndarray:
        X = checked_rows(self, X)
        params, units = jax.device_put(self.params_), self.scaling_.units
        block_rows = int(np.clip(2**23 // self.params_.U.size, 1, 512))
        return map_blocks(lambda x: function(params, x, units), self.scaling_.rows(X), block_rows)

    def _stack(self) -> rbm.Stack:
        """The input layer as a feature map for a GP, with the class units held at their mean."""
        W, U, b, c, _ = self.params_
        return rbm.Stack((rbm.Params(W, b, c + U.mean(axis=1)),), self.scaling_.units)

    @property
    def _n_features_out(self) -> int:
        return len(self.params_.c)


_log_posterior = jax.jit(classrbm.log_posterior)
_hidden_posterior = jax.jit(classrbm.hidden_posterior)
