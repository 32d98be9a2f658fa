"""What the GP regressor and classifier share: the network, the kernel, fine-tuning and latent predictions."""

import contextlib
import copy
import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Literal, Self

import jax
import numpy as np
import threadpoolctl
from jax.tree_util import Partial
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from drbm_gp import gp, rbm
from drbm_gp.estimators import _suspicions
from drbm_gp.estimators._base import Estimator, is_fitted, thawed
from drbm_gp.estimators._folds import check_groups, folds, without_copies
from drbm_gp.estimators._inputs import check_support, checked_rows, warn_of_ignored_columns
from drbm_gp.estimators._kinds import Kind, KindOfData
from drbm_gp.estimators._rules import Rules
from drbm_gp.estimators._scaling import Scaling
from drbm_gp.estimators._settings import Count, Fraction, Natural, Positive, Weight, random_key, random_rng
from drbm_gp.estimators.dbn import DBN
from drbm_gp.estimators.rbm_classifier import RBMClassifier
from drbm_gp.training.calibration import Calibration, calibrate
from drbm_gp.training.conditioning import ROWS_PER_INDUCING_POINT, choose_inducing, condition, embed, latents
from drbm_gp.training.cross_fitting import FineTuned, HeldOut, Schedule, fine_tune, held_out_losses
from drbm_gp.training.fine_tuning import DeepKernel, Evidence
from drbm_gp.training.hyperparameters import Hyperparameters, box, fit_hyperparameters, initial
from drbm_gp.training.job import Plan
from drbm_gp.training.memory import check_gp_fits
from drbm_gp.training.observations import Observations
from drbm_gp.training.plans import within
from drbm_gp.training.rows import Rows, map_blocks, thin

# With fewer labels than this, none can be held out.
_FEWEST_TO_HOLD_OUT = 10
# Fine-tuning moves the hyperparameters anyway, so their start is fitted on at most this many labels.
_LABELS_TO_START_FROM = 1000
_LARGEST_ON_ONE_THREAD = 3000

ARGUMENTS = """
      network: A `DBN` or an `RBMClassifier` whose features the kernel acts on, or None for a plain GP. One that
        is fitted, or frozen, is used as it is, and never changed; otherwise a copy is trained.
      fine_tune: Fine-tune the network through the evidence. Without a network it has no effect.
      ard: Give each feature a length scale of its own.
      n_inducing: The number of inducing points, which make the cost linear in the labels. None is an exact GP.
      ard_spread: The standard deviation of a prior on the log length scales about their mean. None is no prior.
      standardize: Without a network, give each column of a table or of signals unit variance. Pixels and words
        keep their relative sizes.
      kind_of_data: What the defaults take the inputs for. "auto" tells from their values, not from their units.
      max_iter: The most L-BFGS iterations for the hyperparameters.
      fine_tune_steps: The most Adam steps. None grows with the labels: 60 for a few, 200 for 1,000, 2,250 for 60,000.
      fine_tune_rate: Adam's rate. It falls to zero over the second half of the steps.
      fine_tune_batch_size: The labels whose evidence each step follows. None is all of them, as in the paper.
      fine_tune_dropout: The fraction of inputs dropped in each step. None is 0.25 for words, at most that for
        images and signals, and for a table 0, as in the paper.
      fine_tune_adversarial: ε: each step sees x moved by ε‖x‖ in its worst direction. None follows the distance
        between unlike targets for images and signals, and is otherwise 0, as in the paper.
      validation_fraction: The share of labels in each held-out fold. Folds stop fine-tuning, and calibrate it and ARD.
        With 0, as in the paper, every step is taken and nothing is calibrated.
      precision: Of the GP algebra. "auto" is float64, or float32 on a TPU. Networks always use float32.
        A fitted model keeps its precision.
      random_state: The seed for folds and fine-tuning.
      checkpoint_dir: A folder for checkpoints. Fitting the same data with the same settings resumes from them.
      verbose: Show progress on stderr.

    Attributes:
      network_: The network before fine-tuning, or None.
      stack_: The `rbm.Stack` after fine-tuning. A plain GP's has no layers.
      scaling_: `apply(X)` scales raw inputs for `stack_`.
      kind_of_data_: What the inputs were taken for.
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

    # With scikit-learn's metadata routing on, a search hands these to `fit` unasked.
    __metadata_request__fit: ClassVar = {"groups": True, "X_unlabeled": True}
    _is_clone = False

    def __init__(
        self,
        network: DBN | RBMClassifier | FrozenEstimator | None = None,
        fine_tune: bool = True,
        ard: bool = False,
        *,
        n_inducing: Count | None = None,
        ard_spread: Positive | None = 1.5,
        standardize: bool = True,
        kind_of_data: KindOfData = "auto",
        max_iter: Natural = 50,
        fine_tune_steps: Count | None = None,
        fine_tune_rate: Positive = 0.003,
        fine_tune_batch_size: Count | None = 128,
        fine_tune_dropout: Fraction | None = None,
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
        self.kind_of_data = kind_of_data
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

    def _encode(self, targets: np.ndarray) -> np.ndarray:
        """The targets as the `_observations` take them."""
        raise NotImplementedError

    def _constant_loss(self, y: np.ndarray) -> float:
        """The held-out loss of the best prediction that ignores the inputs."""
        raise NotImplementedError

    def _plan_gp(
        self, X: Any, rules: Rules, targets: np.ndarray, X_unlabeled: Any = None, groups: Any = None
    ) -> Plan[int]:
        """Fits numbers, or class indices, and counts the labels that it used."""
        check_gp_fits(self._encode(targets).astype(self._dtype), self.n_inducing)
        numbers, repeats = np.arange(len(targets)), rules.repeats(X)
        groups = None if groups is None else check_groups(groups, len(targets))
        if repeats is not None and len(numbers := without_copies(repeats, targets)) < len(targets):
            copies = len(targets) - len(numbers)
            warnings.warn(f"{copies} rows repeat others exactly, target and all, and count once", stacklevel=2)
            X, targets, repeats, groups = (a if a is None else a[numbers] for a in (X, targets, repeats, groups))
        y, network = self._encode(targets).astype(self._dtype), thawed(self.network)
        classes = None if self._observations().noisy else targets
        held = self._folds(np.zeros(len(y)) if classes is None else classes, groups, repeats)
        if isinstance(network, RBMClassifier) and not is_fitted(network):
            # Labels that the network has learnt cannot judge fine-tuning, so one fold is kept from it.
            held = held[:1] if self.fine_tune else []
        if network is None:
            stack, visible = rbm.Stack(()), "plain" if self.standardize else "raw"
            scaling, kind = self._survey(rules, visible, X, X_unlabeled)
        else:
            network = yield from self._plan_network(network, rules, X, classes, X_unlabeled, held)
            stack, scaling = network._stack(), network.scaling_
            kind = network.kind_of_data_ if self.kind_of_data == "auto" else self.kind_of_data
            if kind is None:
                kind = rules.survey(Rows((X,), dtype=np.float64), scaling.visible, "auto")[1]
        x = self._scaled(scaling, stack, X, self._dtype)
        plan = self._plan_kernel(rules, kind, stack, x, y, held, groups is not None)
        left_out = yield from within(lambda: _computing_in(self._dtype), plan)
        self.network_, self.scaling_, self.kind_of_data_ = network, scaling, kind
        if classes is None:
            error = y - (np.median(y) if self.n_steps_ else left_out.mean)
            _suspicions.warn_of_wild_targets(targets, self.y_scale_ * error, numbers)
        return len(y)

    def _plan_kernel(
        self, rules: Rules, kind: Kind, stack: rbm.Stack, x: Rows, y: np.ndarray, held: list[np.ndarray], grouped: bool
    ) -> Plan[gp.Moments]:
        """Fits all that lies on the network, and gives each latent value as the other labels predict it."""
        observations, tuned, z = self._observations(), None, None
        if self.n_inducing:
            z = choose_inducing(random_rng(self.random_state), stack, x, self.n_inducing)
        if self.fine_tune and stack.layers and (held or not self.validation_fraction):
            tuned = yield from self._plan_fine_tuning(self._evidence(rules, kind, stack, x, y), stack, x, y, z, held)
            stack = stack._replace(layers=tuned.model.layers)
        steps = tuned.steps if tuned else 0
        hyper = tuned.model.hyper if tuned and steps else self._fit_kernel(stack, x, y, z, self.ard)
        f, posterior, diagnostics = condition(observations, stack, hyper, x, y, z)

        # The evidence of an exact regression with three hyperparameters is its own calibration.
        held_out, trusted = tuned and tuned.held_out, not self.validation_fraction
        if held and not steps and (self.ard or (grouped and not tuned)):
            held_out = self._cross_fit(stack, hyper, x, y, z, held)
        elif not held_out:
            held_out = HeldOut(np.arange(len(y)), diagnostics.left_out)
            trusted |= (observations.noisy and len(f) == len(y)) or len(y) < _FEWEST_TO_HOLD_OUT
            trusted |= isinstance(thawed(self.network), RBMClassifier)
        self.calibration_ = Calibration(noise=observations.noisy * float(hyper.noise + diagnostics.jitter))
        if not trusted:
            self.calibration_ = calibrate(observations, held_out.latent, y[held_out.rows])

        self.stack_, self.hyperparameters_ = stack, jax.device_get(hyper)
        self.features_, self.posterior_ = f, posterior
        self.log_evidence_, self.jitter_ = float(diagnostics.log_evidence), float(diagnostics.jitter)
        self.n_steps_, self.held_out_loss_ = steps, tuned.held_out_loss if tuned else np.empty(0)

        loss = float(np.mean(held_out_losses(observations, self.calibration_.apply(held_out.latent), y[held_out.rows])))
        _suspicions.warn_if_no_better_than_a_constant(loss, self._constant_loss(y[held_out.rows]), len(held_out.rows))
        if not steps:
            _suspicions.warn_of_bounds(self.hyperparameters_, *box(initial(f)), loss if observations.noisy else 1.0)
        return diagnostics.left_out

    def _folds(self, strata: np.ndarray, groups: Any, repeats: np.ndarray | None) -> list[np.ndarray]:
        if not self.validation_fraction:
            return []
        if len(strata) >= _FEWEST_TO_HOLD_OUT:
            return folds(random_rng(self.random_state), strata, self.validation_fraction, groups, repeats)
        if self.network is not None and self.fine_tune:
            warnings.warn(f"{len(strata)} labels are too few to fine-tune on; the network stays as it is", stacklevel=4)
        return []

    def _cross_fit(
        self, stack: rbm.Stack, hyper: Hyperparameters, x: Rows, y: np.ndarray, z: Rows | None, held: list[np.ndarray]
    ) -> HeldOut:
        """Predicts each fold from the other labels. ARD's many scales have seen them all, and are fitted again."""
        observations, evaluations, found = self._observations(), self.n_iter_, []
        for rows in held:
            known = np.setdiff1d(np.arange(len(y)), rows)
            if self.ard:
                hyper = self._fit_kernel(stack, x.select(known), y[known], z, ard=True)
            model = stack, hyper, *condition(observations, stack, hyper, x.select(known), y[known], z)[:2]
            found.append(map_blocks(Partial(latents, observations, *model, Calibration()), x.select(rows)))
        self.n_iter_ = evaluations
        return HeldOut(np.concatenate(held), jax.tree.map(lambda *parts: np.concatenate(parts), *found))

    def _plan_network(
        self, network: Any, rules: Rules, X: Any, classes: np.ndarray | None, unlabeled: Any, held: list[np.ndarray]
    ) -> Plan[DBN | RBMClassifier]:
        if is_fitted(network):
            _check_same_columns(self, network)
            check_support(self, network.scaling_, X)
            warn_of_ignored_columns(self, network.scaling_, X)
            return network
        if network.checkpoint_dir not in (None, self.checkpoint_dir):
            warnings.warn("the network's checkpoint_dir has no effect: give it to the GP", stacklevel=2)
        network = clone(network).set_params(verbose=network.verbose or self.verbose)._adopt_columns(self)
        vars(network).pop("_original", None)
        if network.kind_of_data == "auto":
            network.kind_of_data = self.kind_of_data
        if isinstance(network, DBN):
            yield from network._plan(X, rules, X_unlabeled=unlabeled)
        elif classes is None:
            raise ValueError("an RBMClassifier needs classes: fit it before using it as a regressor's network")
        else:
            seen = np.setdiff1d(np.arange(len(classes)), held)
            yield from network._plan(X[seen], rules, self.classes_[classes[seen]], X_unlabeled=unlabeled)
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

    def _evidence(self, rules: Rules, kind: Kind, stack: rbm.Stack, x: Rows, y: np.ndarray) -> Evidence:
        """The objective of fine-tuning."""
        given = self.fine_tune_dropout, self.fine_tune_adversarial
        usual = rules.tuning_perturbation(kind, x, y)
        dropout, epsilon = (float(a if b is None else b) for a, b in zip(usual, given, strict=True))
        self._say(f"kind_of_data={kind}", f"fine_tune_dropout={dropout:.2g}", f"fine_tune_adversarial={epsilon:.2g}")
        spread = (self.ard_spread or math.inf) * math.sqrt(len(y))
        return Evidence(self._observations(), stack.units, dropout, epsilon or None, spread=spread)

    def _scaled(self, scaling: Scaling, stack: rbm.Stack, X: Any, dtype: type) -> Rows:
        return scaling.rows(X, dtype=np.float32 if stack.layers else dtype)

    def _predict(self, X: Any, then: Callable[[gp.Moments], Any] = lambda latent: latent) -> Any:
        """The calibrated latent moments, or what `then` makes of each block of them, in float64 on the host."""
        X = checked_rows(self, X, check_range=self.network is not None)
        dtype = self.features_.dtype.type
        with _computing_in(dtype):
            model = self.stack_, self.hyperparameters_, self.features_, self.posterior_, self.calibration_
            predict = Partial(latents, self._observations(), *jax.device_put(model))
            found = map_blocks(lambda x: then(predict(x)), self._scaled(self.scaling_, self.stack_, X, dtype))
        return jax.tree.map(lambda part: part.astype(float), found)

    @property
    def _dtype(self) -> type:
        automatic = "float32" if jax.default_backend() == "tpu" else "float64"
        return np.dtype(automatic if self.precision == "auto" else self.precision).type

    def _threads(self, rows: int) -> contextlib.AbstractContextManager:
        """OpenBLAS's idle threads spin on XLA's cores, and on small matrices cost more than they gain."""
        small = min(rows, self.n_inducing or rows) <= _LARGEST_ON_ONE_THREAD
        return threadpoolctl.threadpool_limits(1 if small else None, "blas")

    def set_params(self, **params: Any) -> Self:
        """Sets arguments. Changing those of a fitted network replaces it with an unfitted copy.

        A search clones both the GP and the values of its grid. So a cloned GP that is given the clone of a fitted
        network takes the fitted one.
        """
        network = params.get("network", self.network)
        original = getattr(params.get("network"), "_original", None)
        if any(name.startswith("network__") for name in params):
            params["network"] = clone(thawed(network)) if is_fitted(thawed(network)) else network
        elif self._is_clone and original and repr(original.get_params()) == repr(network.get_params()):
            params["network"] = original
        return super().set_params(**params)

    def __sklearn_clone__(self) -> Self:
        """An unfitted copy that keeps a pretrained network, so that cross-validation does not discard it."""
        twin = super().__sklearn_clone__()
        twin._is_clone = True
        if is_fitted(self.network):
            twin.network = copy.copy(self.network)
        return twin


@contextlib.contextmanager
def _computing_in(dtype: type) -> Iterator[None]:
    """A TPU has no float64, so its host does that."""
    wide = dtype is np.float64
    on_host = wide and jax.default_backend() == "tpu"
    host = jax.default_device(jax.local_devices(backend="cpu")[0]) if on_host else contextlib.nullcontext()
    with jax.enable_x64(wide), host:
        yield


def _check_same_columns(estimator: BaseGP, network: DBN | RBMClassifier) -> None:
    if network.n_features_in_ != estimator.n_features_in_:
        raise ValueError(
            f"the network was fitted on {network.n_features_in_} columns, but X has {estimator.n_features_in_}"
        )
    names = (getattr(model, "feature_names_in_", []) for model in (network, estimator))
    for theirs, ours in zip(*names, strict=False):
        if theirs != ours:
            raise ValueError(f"the network was fitted with column {theirs!r} where X has {ours!r}")
