"""The poster's NNet and RBM+NNet: one sigmoid layer and a softmax, trained by the library's loop.

They get the same optimiser, averaging and perturbation of their inputs as the classification RBM.
"""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.tree_util import Partial
from jaxtyping import Array, PRNGKeyArray
from sklearn.base import BaseEstimator, ClassifierMixin

from drbm_gp import classrbm, rbm
from drbm_gp.engine import Batch, Job, optimizers, train
from drbm_gp.engine.batches import steps_per_epoch
from drbm_gp.engine.rows import Rows
from drbm_gp.estimators import DBN
from drbm_gp.rbm.perturbations import perturb
from experiments.common.networks import cached_fit

_BATCH_SIZE = 200


@jax.jit
def _logits(params: classrbm.Params, x: Array) -> Array:
    return params.d + rbm.hidden_mean(rbm.Params(params.W, params.b, params.c), x) @ params.U


def _loss(params: classrbm.Params, x: Array, y: Array, weights: Array) -> Array:
    return weights @ optax.softmax_cross_entropy_with_integer_labels(_logits(params, x), y)


def _objective(
    dropout: float, adversarial: float | None, key: PRNGKeyArray, params: classrbm.Params, carry: None, batch: Batch
) -> tuple[classrbm.Params, None, Array]:
    (x, y), weights = batch
    x = perturb(key, x, lambda x: jax.grad(_loss, 1)(params, x, y, weights), dropout, adversarial)
    loss, gradient = jax.value_and_grad(_loss)(params, x, y, weights)
    return gradient, carry, loss


def _error(x: Array, y: Array, params: classrbm.Params) -> Array:
    return jnp.mean(_logits(params, x).argmax(axis=1) != y)


@dataclasses.dataclass
class NNet(ClassifierMixin, BaseEstimator):
    """A network that keeps its best epoch on `validation`, and starts from an RBM if `pretraining` > 0 epochs."""

    validation: tuple[Any, np.ndarray]
    n_hidden: int
    pretraining: int = 0
    epochs: int = 20
    learning_rate: float = 0.003
    dropout: float = 0.0
    adversarial: float = 0.0
    seed: int = 0

    def fit(self, X: Any, y: np.ndarray) -> Self:
        rows, (init_key, key) = Rows((X,)), jax.random.split(jax.random.key(self.seed))
        self.classes_ = np.unique(y)
        params = classrbm.init(init_key, rows.spread(1000).mean(axis=0), self.n_hidden, len(self.classes_))
        if self.pretraining:
            dbn = DBN((self.n_hidden,), "bernoulli", self.pretraining, _BATCH_SIZE, random_state=self.seed)
            params = params._replace(**cached_fit(dbn, X).stack_.layers[0]._asdict())
        steps = float(self.epochs * steps_per_epoch([rows], _BATCH_SIZE))
        objective: Any = Partial(_objective, self.dropout, self.adversarial or None)
        optimizer = Partial(optimizers.adam, self.learning_rate, 0.0, 0.5, steps)
        validate = Partial(_error, Rows(self.validation[:1]), self.validation[1])
        job = Job(
            key, params, objective, optimizer, ((rows, y),), self.epochs, _BATCH_SIZE, validate=validate, averaging=0.99
        )
        self.params_ = train(job).params
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        return np.asarray(jax.nn.softmax(_logits(self.params_, Rows((X,)).dense())))

    def predict(self, X: Any) -> np.ndarray:
        return self.classes_[self.predict_proba(X).argmax(axis=1)]
