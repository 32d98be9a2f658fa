"""What the GP regressor and classifier share: the network, the kernel, fine-tuning and latent predictions."""

import contextlib
import copy
import warnings
from collections.abc import Callable
from typing import Any, Literal, Self

import jax
import numpy as np
import threadpoolctl
from jax.tree_util import Partial
from sklearn.base import clone

from drbm_gp import gp, rbm
from drbm_gp.estimators._base import Estimator, is_fitted
from drbm_gp.estimators._folds import folds
from drbm_gp.estimators._inputs import Scaling, check_support, checked_rows, fit_scaling, kind_of_data
from drbm_gp.estimators._settings import Count, Fraction, Natural, Positive, Weight, random_key, random_rng
from drbm_gp.estimators.dbn import DBN
from drbm_gp.estimators.rbm_classifier import RBMClassifier
from drbm_gp.training.calibration import Calibration
from drbm_gp.training.conditioning import ROWS_PER_INDUCING_POINT, choose_inducing, condition, embed, latents
from drbm_gp.training.cross_fitting import FineTuned, Schedule, fine_tune
from drbm_gp.training.fine_tuning import DeepKernel, Evidence
from drbm_gp.training.hyperparameters import Hyperparameters, fit_hyperparameters
from drbm_gp.training.job import Plan
from drbm_gp.training.memory import check_gp_fits
from drbm_gp.training.observations import Diagnostics, Observations
from drbm_gp.training.plans import within
from drbm_gp.training.rows import Rows, map_blocks, thin

# With fewer labels than this, none can be spared to stop fine-tuning on.
_FEWEST_TO_FINE_TUNE = 10
# Fine-tuning moves the hyperparameters anyway, so their start is fitted on at most this many labels.
_LABELS_TO_START_FROM = 1000
_LARGEST_ON_ONE_THREAD = 3000
_ADVERSARIAL = {"images": 0.07, "signals": 0.03}

ARGUMENTS = """
      network: A `DBN` or an `RBMClassifier` whose features the kernel acts on, or None for a plain GP. One that
        is fitted is used as it is, and never changed; otherwise a copy is trained.
      fine_tune: Fine-tune the network through the evidence. Without a network it has no effect.
      ard: Give each feature a length scale of its own.
      n_inducing: The number of inducing points, which make the cost linear in the labels. None is an exact GP.
      ard_spread: The standard deviation of a prior on the log length scales about their mean. None is no prior.
      standardize: Without a network, scale the inputs as a `DBN` would: real-valued columns to unit variance.
      max_iter: The most L-BFGS iterations for the hyperparameters.
      fine_tune_steps: The most Adam steps. None grows with the labels: 60 for a few, 200 for 1,000, 2,250 for 60,000.
      fine_tune_rate: Adam's rate. It falls to zero over the second half of the steps.
      fine_tune_batch_size: The labels whose evidence each step follows. None is all of them, as in the paper.
      fine_tune_dropout: The fraction of inputs dropped in each step. The paper has none.
      fine_tune_adversarial: ε: each step sees x moved by ε‖x‖ in its worst direction. None is 0.07 for data such
        as images, 0.03 for 50 or more real-valued columns, and otherwise 0, as in the paper.
      validation_fraction: The share of labels in each held-out fold, which stop fine-tuning and calibrate it.
        With 0, as in the paper, every step is taken and the uncertainty is not to be trusted.
      precision: Of the GP algebra. "auto" is float64, or float32 on a TPU. Networks always use float32.
      random_state: The seed for folds and fine-tuning.
      checkpoint_dir: A folder for checkpoints. Fitting the same data with the same settings resumes from them.
      verbose: Show progress on stderr.

    Attributes:
      network_: The network before fine-tuning, or None.
      stack_: The `rbm.Stack` after fine-tuning. A plain GP's has no layers.
      scaling_: `apply(X)` scales raw inputs for `stack_`.
      hyperparameters_: Has `alpha`, `beta`, `noise` and `kernel(x, z)`. Regression targets are standardised.
      features_: The features of the labelled rows, or of the inducing points.
      posterior_: The `gp.Posterior` on them; with more than two classes, one for each along a leading axis.
      calibration_: The factors on the latent mean and variance, and the noise variance used in predictions.
      log_evidence_: log p(y | X) of the final kernel.
      jitter_: What had to be added to the diagonal.
      n_iter_: The evaluations of the evidence that L-BFGS took.
      n_steps_: The fine-tuning steps taken.
      held_out_loss_: The mean squared error, or Brier score, on the folds after each tenth of the steps.
    """


class BaseGP(Estimator):
    """A Gaussian process on raw inputs or on the features of a network."""

    def __init__(
        self,
        network: DBN | RBMClassifier | None = None,
        fine_tune: bool = True,
        ard: bool = False,
        *,
        n_inducing: Count | None = None,
        ard_spread: Positive | None = 1.5,
        standardize: bool = True,
        max_iter: Natural = 50,
        fine_tune_steps: Count | None = None,
        fine_tune_rate: Positive = 0.003,
        fine_tune_batch_size: Count | None = 128,
        fine_tune_dropout: Fraction = 0.25,
        fine_tune_adversarial: Weight | None = None,
        validation_fraction: Fraction = 0.2,
        precision: Literal["auto", "float32", "float64"] = "auto",
        random_state: int | None = 0,
        checkpoint_dir: str | None = None,
        verbose: bool = False,
    ) -> None:
        self.network = network
        self.fine_tune = fine_tune
        self.ard = ard
        self.n_inducing = n_inducing
        self.ard_spread = ard_spread
        self.standardize = standardize
        self.max_iter = max_iter
        self.fine_tune_steps = fine_tune_steps
        self.fine_tune_rate = fine_tune_rate
        self.fine_tune_batch_size = fine_tune_batch_size
        self.fine_tune_dropout = fine_tune_dropout
        self.fine_tune_adversarial = fine_tune_adversarial
        self.validation_fraction = validation_fraction
        self.precision = precision
        self.random_state = random_state
        self.checkpoint_dir = checkpoint_dir
        self.verbose = verbose

    def _observations(self) -> Observations:
        raise NotImplementedError

    def _calibration(self, diagnostics: Diagnostics, y: np.ndarray, fine_tuned: bool) -> Calibration:
        """The calibration when no labels were held out."""
        raise NotImplementedError

    def _plan_gp(
        self, X: Any, targets: np.ndarray, classes: np.ndarray | None, X_unlabeled: Any = None, groups: Any = None
    ) -> Plan[None]:
        """Fits encoded targets; `classes` holds the class indices, if it is classification."""
        y: np.ndarray = targets.astype(self._dtype)
        check_gp_fits(y, self.n_inducing)
        held = self._folds(np.zeros(len(targets)) if classes is None else classes, groups)
        if isinstance(self.network, RBMClassifier) and not is_fitted(self.network):
            # Labels that the network has learnt cannot judge fine-tuning, so one fold is kept from it.
            held = held[:1]
        network = yield from self._plan_network(X, classes, X_unlabeled, held)
        if network is not None:
            scaling, stack = network.scaling_, network._stack()
        else:
            unscaled = Scaling("gaussian", np.zeros(X.shape[1]), np.ones(X.shape[1]))
            scaling, stack = (
                fit_scaling(self, "auto", X, X_unlabeled) if self.standardize else unscaled,
                rbm.Stack(()),
            )
        x = self._scaled(scaling, stack, X)
        yield from within(self._precision, self._plan_kernel(stack, scaling.visible, x, y, held))
        self.network_, self.scaling_ = network, scaling

    def _plan_kernel(
        self, stack: rbm.Stack, visible: str, x: Rows, y: np.ndarray, held: list[np.ndarray]
    ) -> Plan[None]:
        observations, tuned, z = self._observations(), None, None
        if self.n_inducing:
            z = x.select(choose_inducing(random_rng(self.random_state), stack, x, self.n_inducing))
        if self.fine_tune and stack.layers and (held or not self.validation_fraction):
            evidence = self._evidence(stack, kind_of_data(visible, x.spread(2000)))
            tuned = yield from self._plan_fine_tuning(evidence, stack, x, y, z, held)
            stack = stack._replace(layers=tuned.model.layers)
        hyper = tuned.model.hyper if tuned and tuned.steps else self._fit_kernel(stack, x, y, z, self.ard)
        f, posterior, diagnostics = condition(observations, stack, hyper, x, y, z)

        self.stack_, self.hyperparameters_ = stack, jax.device_get(hyper)
        self.features_, self.posterior_ = f, posterior
        self.calibration_ = (tuned and tuned.calibration) or self._calibration(diagnostics, y, tuned is not None)
        self.log_evidence_, self.jitter_ = float(diagnostics.log_evidence), float(diagnostics.jitter)
        self.n_steps_ = tuned.steps if tuned else 0
        self.held_out_loss_ = tuned.held_out_loss if tuned else np.empty(0)

    def _folds(self, strata: np.ndarray, groups: Any) -> list[np.ndarray]:
        if self.network is None or not self.fine_tune or not self.validation_fraction:
            return []
        if len(strata) < _FEWEST_TO_FINE_TUNE:
            warnings.warn(f"{len(strata)} labels are too few to fine-tune on; the network stays as it is", stacklevel=4)
            return []
        return folds(random_rng(self.random_state), strata, self.validation_fraction, groups)

    def _plan_network(
        self, X: Any, classes: np.ndarray | None, unlabeled: Any, held: list[np.ndarray]
    ) -> Plan[DBN | RBMClassifier | None]:
        network = self.network
        if network is None:
            return None
        if is_fitted(network):
            _check_same_columns(self, network)
            check_support(self, network.scaling_, X)
            return network
        network = clone(network).set_params(verbose=network.verbose or self.verbose)._adopt_columns(self)
        if isinstance(network, DBN):
            yield from network._plan(X, X_unlabeled=unlabeled)
        elif classes is None:
            raise ValueError("an RBMClassifier needs classes: fit it before using it as a regressor's network")
        else:
            seen = np.setdiff1d(np.arange(len(classes)), held)
            yield from network._plan(X[seen], self.classes_[classes[seen]], X_unlabeled=unlabeled)
        return network

    def _fit_kernel(self, stack: rbm.Stack, x: Rows, y: np.ndarray, z: Rows | None, ard: bool) -> Hyperparameters:
        """With inducing inputs z, a sample of the labels is enough for the hyperparameters."""
        rows = thin(np.arange(len(y)), len(y) if z is None else max(2000, ROWS_PER_INDUCING_POINT * len(z)))
        hyper, self.n_iter_ = fit_hyperparameters(
            self._observations(),
            embed(stack, x.select(rows), y.dtype),
            y[rows],
            None if z is None else embed(stack, z, y.dtype),
            ard=ard,
            ard_spread=self.ard_spread,
            max_iter=self.max_iter,
            verbose=self.verbose,
        )
        return hyper

    def _plan_fine_tuning(
        self, evidence: Evidence, stack: rbm.Stack, x: Rows, y: np.ndarray, z: Rows | None, held: list[np.ndarray]
    ) -> Plan[FineTuned]:
        # ARD scales fitted here would have seen the held-out labels. They start equal, and Adam moves them.
        rows = thin(np.arange(len(y)), _LABELS_TO_START_FROM)
        hyper = self._fit_kernel(stack, x.select(rows), y[rows], None, ard=False)
        start = DeepKernel(stack.layers, hyper.per_dimension(len(stack.layers[-1].c)) if self.ard else hyper)
        schedule = Schedule(
            self.fine_tune_steps or max(60, min(len(y) // 5, 750 + len(y) // 40)),
            float(self.fine_tune_rate),
            self.fine_tune_batch_size,
        )
        return fine_tune(random_key(self.random_state), start, evidence, x, y, schedule, held, z, self.verbose)

    def _evidence(self, stack: rbm.Stack, kind: str) -> Evidence:
        """The objective of fine-tuning, for this `kind_of_data`."""
        epsilon = _ADVERSARIAL.get(kind, 0) if self.fine_tune_adversarial is None else self.fine_tune_adversarial
        return Evidence(self._observations(), stack.units, float(self.fine_tune_dropout), float(epsilon) or None)

    def _scaled(self, scaling: Scaling, stack: rbm.Stack, X: Any) -> Rows:
        return scaling.rows(X, dtype=np.float32 if stack.layers else self._dtype)

    def _predict(self, X: Any, then: Callable[[gp.Moments], Any] = lambda latent: latent) -> Any:
        """The calibrated latent moments, or what `then` makes of each block of them, in float64 on the host."""
        X = checked_rows(self, X, check_range=self.network is not None)
        with self._precision():
            model = self.stack_, self.hyperparameters_, self.features_, self.posterior_, self.calibration_
            predict = Partial(latents, self._observations(), *jax.device_put(model))
            found = map_blocks(lambda x: then(predict(x)), self._scaled(self.scaling_, self.stack_, X))
        return jax.tree.map(lambda part: part.astype(float), found)

    @property
    def _dtype(self) -> type:
        automatic = "float32" if jax.default_backend() == "tpu" else "float64"
        return np.dtype(automatic if self.precision == "auto" else self.precision).type

    def _precision(self) -> contextlib.AbstractContextManager:
        return jax.enable_x64(self._dtype is np.float64)

    def _threads(self, rows: int) -> contextlib.AbstractContextManager:
        """OpenBLAS's idle threads spin on XLA's cores, and on small matrices cost more than they gain."""
        small = min(rows, self.n_inducing or rows) <= _LARGEST_ON_ONE_THREAD
        return threadpoolctl.threadpool_limits(1 if small else None, "blas")

    def set_params(self, **params: Any) -> Self:
        """Sets arguments. Changing those of a fitted network replaces it with an unfitted copy."""
        network = params.get("network", self.network)
        if is_fitted(network) and any(name.startswith("network__") for name in params):
            params["network"] = clone(network)
        return super().set_params(**params)

    def __sklearn_clone__(self) -> Self:
        """An unfitted copy that keeps a pretrained network, so that cross-validation does not discard it."""
        twin = super().__sklearn_clone__()
        if is_fitted(self.network):
            twin.network = copy.copy(self.network)
        return twin


def _check_same_columns(estimator: BaseGP, network: DBN | RBMClassifier) -> None:
    if network.n_features_in_ != estimator.n_features_in_:
        raise ValueError(
            f"the network was fitted on {network.n_features_in_} columns, but X has {estimator.n_features_in_}"
        )
    names = (getattr(model, "feature_names_in_", []) for model in (network, estimator))
    for theirs, ours in zip(*names, strict=False):
        if theirs != ours:
            raise ValueError(f"the network was fitted with column {theirs!r} where X has {ours!r}")
