"""Gaussian-process classification as a scikit-learn estimator."""

import dataclasses
from typing import Any, Literal, Self

import jax
import numpy as np
import scipy.special
from jaxtyping import Float
from sklearn.base import ClassifierMixin
from sklearn.frozen import FrozenEstimator

from drbm_gp import gp, rbm
from drbm_gp.estimators._base import thawed
from drbm_gp.estimators._gp import ARGUMENTS, BaseGP
from drbm_gp.estimators._kinds import Kind, KindOfData
from drbm_gp.estimators._rules import Rules
from drbm_gp.estimators._settings import Count, Fraction, Natural, Positive, Weight
from drbm_gp.estimators._targets import encode_classes
from drbm_gp.estimators.dbn import DBN
from drbm_gp.estimators.rbm_classifier import RBMClassifier
from drbm_gp.gp.likelihoods import Likelihood
from drbm_gp.training.fine_tuning import Evidence
from drbm_gp.training.job import Plan
from drbm_gp.training.observations import Classification, OneAgainstRest
from drbm_gp.training.perturbations import Redraw
from drbm_gp.training.rows import Rows


class GPClassifier(ClassifierMixin, BaseGP):
    __doc__ = f"""GP classification by expectation propagation, on raw inputs or on a network's fine-tuned features.

    More than two classes get a latent function each, against the rest, on one shared kernel and network.

    Args:
      likelihood: "logistic", as in the paper, or "probit".
      fine_tune_gibbs_steps: Each step replaces most of its rows by what the pretrained network draws this many Gibbs
        steps away from them. None is 3 for a `DBN` on data such as images or words, and otherwise 0, as in the
        paper.{ARGUMENTS}"""

    def __init__(
        self,
        network: DBN | RBMClassifier | FrozenEstimator | None = None,
        fine_tune: bool = True,
        ard: bool = False,
        *,
        likelihood: Likelihood = "logistic",
        n_inducing: Count | None = None,
        ard_spread: Positive | None = 1.5,
        standardize: bool = True,
        kind_of_data: KindOfData = "auto",
        max_iter: Natural = 50,
        fine_tune_steps: Count | None = None,
        fine_tune_rate: Positive = 0.001,
        fine_tune_batch_size: Count | None = 128,
        fine_tune_dropout: Fraction | None = None,
        fine_tune_adversarial: Weight | None = None,
        fine_tune_gibbs_steps: Natural | None = None,
        validation_fraction: Fraction = 0.2,
        precision: Literal["auto", "float32", "float64"] = "auto",
        random_state: int | None = 0,
        checkpoint_dir: str | None = None,
        verbose: bool = False,
    ) -> None:
        super().__init__(
            network,
            fine_tune,
            ard,
            n_inducing=n_inducing,
            ard_spread=ard_spread,
            standardize=standardize,
            kind_of_data=kind_of_data,
            max_iter=max_iter,
            fine_tune_steps=fine_tune_steps,
            fine_tune_rate=fine_tune_rate,
            fine_tune_batch_size=fine_tune_batch_size,
            fine_tune_dropout=fine_tune_dropout,
            fine_tune_adversarial=fine_tune_adversarial,
            validation_fraction=validation_fraction,
            precision=precision,
            random_state=random_state,
            checkpoint_dir=checkpoint_dir,
            verbose=verbose,
        )
        self.likelihood = likelihood
        self.fine_tune_gibbs_steps = fine_tune_gibbs_steps

    def _observations(self) -> Classification:
        return (Classification if len(self.classes_) == 2 else OneAgainstRest)(self.likelihood)

    def _encode(self, targets: np.ndarray) -> np.ndarray:
        return 2.0 * (targets if len(self.classes_) == 2 else targets[:, None] == np.arange(len(self.classes_))) - 1

    def _constant_loss(self, y: np.ndarray) -> float:
        shares = np.unique(y, axis=0, return_counts=True)[1] / len(y)
        return float(shares @ (1 - shares) ** 2)

    def _evidence(self, rules: Rules, kind: Kind, stack: rbm.Stack, x: Rows, y: np.ndarray) -> Evidence:
        usual = 3 if isinstance(thawed(self.network), DBN) and kind in ("images", "words") else 0
        k = int(usual if self.fine_tune_gibbs_steps is None else self.fine_tune_gibbs_steps)
        return dataclasses.replace(super()._evidence(rules, kind, stack, x, y), redraw=Redraw(stack, k) if k else None)

    def fit(self, X: Any, y: Any, X_unlabeled: Any = None, groups: Any = None) -> Self:
        """Trains the network on X and `X_unlabeled` unless it is fitted, then fits the GP to y.

        Labels may be of any type; −1 is a class like any other. `groups` is as for `GPRegressor.fit`.
        """
        return self._fit(X, y=y, X_unlabeled=X_unlabeled, groups=groups)

    def _plan(self, X: Any, rules: Rules, y: Any = None, **data: Any) -> Plan[None]:
        self.classes_, classes = encode_classes(self, y, X.shape[0])
        yield from self._plan_gp(X, rules, classes, **data)

    def predict_latent(self, X: Any) -> gp.Moments:
        """The latent mean and variance (Eq. 5): of `classes_[1]` if there are two classes, else a column for each."""
        return self._predict(X)

    def predict_log_proba(self, X: Any) -> Float[np.ndarray, "rows classes"]:
        """log p(y | x) (Eq. 6), in the order of `classes_`."""
        return scipy.special.log_softmax(self._predict(X, lambda f: _log_probabilities(self._observations(), f)), 1)

    def predict_proba(self, X: Any) -> Float[np.ndarray, "rows classes"]:
        """p(y | x), in the order of `classes_`."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class."""
        best = np.argmax(self.predict_log_proba(X), axis=1)
        return self.classes_[best]


@jax.jit
def _log_probabilities(observations: Classification, latent: gp.Moments) -> Any:
    return observations.log_probabilities(latent)
