"""What the GP regressor and classifier share: their arguments, the network, and the call to `deep_kernel`."""

import contextlib
import copy
import warnings
from typing import Any, ClassVar, Self

import jax
import numpy as np
import threadpoolctl
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.frozen import FrozenEstimator

from drbm_gp import deep_kernel, gp, graph, rbm
from drbm_gp._arguments.gps import GPArguments
from drbm_gp.deep_kernel.conditioning import check_gp_fits, embed
from drbm_gp.deep_kernel.fitting import Outcome, fitting
from drbm_gp.deep_kernel.graphs import graphs_in, with_eigenmap
from drbm_gp.deep_kernel.model import Then
from drbm_gp.deep_kernel.splitting import Labels, arrange, partition
from drbm_gp.deep_kernel.targets import plain
from drbm_gp.engine.job import Plan
from drbm_gp.engine.plans import within
from drbm_gp.engine.rows import Rows, thin
from drbm_gp.estimators._base import Estimator, is_fitted, thawed
from drbm_gp.estimators._data.inputs import check_support, warn_of_ignored_columns
from drbm_gp.estimators._data.rules import Rules
from drbm_gp.estimators._decisions import Labelled
from drbm_gp.estimators._fitted import hyperparameters
from drbm_gp.estimators._posterior import FittedGP, computing_in
from drbm_gp.estimators._settings import random_key, random_rng
from drbm_gp.estimators.dbn import DBN
from drbm_gp.estimators.rbm_classifier import RBMClassifier
from drbm_gp.graph.spectrum import MOST_NODES
from drbm_gp.semi_supervised.fitting import fitting_with_unlabelled
from drbm_gp.semi_supervised.lesson import FOLDS, Verdict, too_few
from drbm_gp.semi_supervised.student import usual_steps

_LARGEST_ON_ONE_THREAD = 3000


class BaseGP(FittedGP, Estimator, GPArguments):
    """A Gaussian process on raw inputs or on the features of a network."""

    # With scikit-learn's metadata routing on, a search hands these to `fit` unasked.
    __metadata_request__fit: ClassVar = {"groups": True, "X_unlabeled": True}
    _is_clone = False
    _PAPER: ClassVar = {k: v for k, v in deep_kernel.PAPER._asdict().items() if k != "fine_tune_rate"} | {
        "semi_supervised": False
    }

    def _likelihood(self) -> gp.Likelihood:
        raise NotImplementedError

    def _kernel(self) -> gp.Kernel:
        return gp.kernels.named(self.kernel) if isinstance(self.kernel, str) else self.kernel

    def _check_settings(self) -> None:
        super()._check_settings()
        self._kernel()
        if isinstance(self.network, FrozenEstimator):
            if not (isinstance(inner := self.network.estimator, DBN | RBMClassifier) and is_fitted(inner)):
                raise ValueError(f"a frozen network must be a fitted DBN or RBMClassifier, not {inner!r}")
        elif self.network is not None:
            self.network._check_settings()

    def _plan_gp(
        self,
        X: Any,
        rules: Rules,
        y: np.ndarray,
        likelihood: gp.Likelihood,
        classes: Any = None,
        X_unlabeled: Any = None,
        groups: Any = None,
    ) -> Plan[Outcome]:
        """Fits targets as the likelihood takes them; `classes` holds the class indices, if it is classification."""
        recipe, network, dtype = self._recipe(), thawed(self.network), self._dtype
        several = isinstance(likelihood, gp.multitarget.Correlated)
        flat = y.ravel() if several else y if classes is not None else plain(likelihood, y)
        check_gp_fits(flat.astype(dtype), recipe.n_inducing)
        kernel, pretrained = self._kernel(), is_fitted(network)
        recipe.fine_tune = recipe.fine_tune and not graphs_in(kernel)
        if isinstance(network, RBMClassifier) and not recipe.fine_tune:
            recipe.validation_fraction = 0.0  # Its features have seen the labels, so that none can calibrate.
        if groups is not None and len(set(np.ravel(groups))) == 1 and (network is None or not recipe.fine_tune):
            groups = None
        rng, targets = random_rng(self.random_state), np.nan_to_num(y, nan=np.inf) if classes is None else classes
        repeats = rules.repeats(X)
        labels = arrange(rng, targets, classes is not None, recipe.validation_fraction, groups, repeats)
        if network is None:
            scaling, kind = self._survey(rules, "plain" if recipe.standardize else "raw", X, X_unlabeled)
            stack, x = None, scaling.rows(X, dtype=dtype)
        else:
            if isinstance(network, RBMClassifier) and not is_fitted(network):
                # Labels that the network has learnt cannot judge fine-tuning, so one fold is kept from it.
                labels = labels._replace(folds=labels.folds[:1])
            network = yield from self._plan_network(network, rules, X, classes, X_unlabeled, labels)
            stack, scaling, x = network._stack(), network.scaling_, network.scaling_.rows(X)
            kind = network.kind_of_data_ if self.kind_of_data == "auto" else self.kind_of_data
            kind = kind or rules.survey(Rows((X,), dtype=np.float64), scaling.visible, "auto")[1]
        recipe.kind_of_data = kind
        if network is not None and recipe.fine_tune:
            usual = {
                f"fine_tune_{k}": v
                for k, v in rules.tuning_perturbation(kind, x, plain(likelihood, y))._asdict().items()
            }
            if classes is not None:
                usual["fine_tune_gibbs_steps"] = 3 * (isinstance(network, DBN) and kind in ("images", "words"))
            self._settle(recipe, usual | {"fine_tune_steps": deep_kernel.Recipe().steps(len(labels.rows))})

        everything, verdict = scaling.rows(X, X_unlabeled, dtype=x.dtype), None
        if learns_graph := any(part.eigenmap is None for part in graphs_in(kernel)):
            kernel = with_eigenmap(kernel, _eigenmap(stack, everything, kind))
        model, key = deep_kernel.DeepKernel(stack, kernel, likelihood), random_key(self.random_state)
        choices = deep_kernel.Recipe(**{name: recipe[name] for name in deep_kernel.Recipe._fields if name in recipe})
        if teach := rules.teaches and stack and recipe.fine_tune and recipe.semi_supervised and X_unlabeled is not None:
            unjudged = None if labels.folds else Verdict(False, "no labels are held out to judge what they add")
            if classes is None and type(likelihood) is not gp.likelihoods.Gaussian:
                unjudged = Verdict(False, "a student learns one target, from labels of equal quality")
            verdict = too_few(len(y), X_unlabeled.shape[0]) or unjudged
        if teach and verdict is None:
            self._settle(recipe, {"semi_supervised_steps": usual_steps(len(everything))})
            own = (None if a is None else np.asarray(a)[labels.rows] for a in (groups, repeats))
            fold = 1 + partition(rng, (0 * y if classes is None else classes)[labels.rows], FOLDS, *own)
            given = choices, labels, fold, kind, recipe.semi_supervised_steps, self.verbose
            plan: Any = fitting_with_unlabelled(key, model, everything, y, *given)
            outcome, verdict = yield from within(lambda: computing_in(dtype), plan)
            self._say(verdict.reason)
        else:
            plan = fitting(key, model, x, y, choices, labels, self.verbose)
            outcome = yield from within(lambda: computing_in(dtype), plan)
        fitted, report, *_ = outcome
        if network is None and not learns_graph:
            self._warn_unused(X_unlabeled, "only set the scaling: give a network, or kernel='graph+gaussian'")
        elif pretrained and not learns_graph and not (verdict and verdict.used):
            why = verdict.reason if verdict else "the network is fitted, and semi-supervised fine-tuning is off"
            self._warn_unused(X_unlabeled, f"are not used: {why}")
        if not report.converged:
            warnings.warn("expectation propagation did not converge", ConvergenceWarning, stacklevel=2)

        self.network_, self.scaling_, self.kind_of_data_, self.recipe_ = network, scaling, kind, recipe
        parts = fitted.model.network if isinstance(fitted.model.network, Then) else Then(fitted.model.network, None)
        self.stack_, self.head_ = parts.network or rbm.Stack(()), parts.head
        self.hyperparameters_, self.semi_supervised_ = hyperparameters(fitted.model, dtype), verdict
        self.features_, self.posterior_, self.calibration_ = fitted.basis, fitted.posterior, fitted.calibration
        self.log_evidence_, self.jitter_, self.n_iter_ = report.log_evidence, report.jitter, report.evaluations
        self.residuals_, self.likelihood_ = outcome.residuals, fitted.model.likelihood
        self.labelled_ = Labelled.of(x, y, labels.rows, outcome.y, outcome.features)
        self.n_steps_, self.held_out_loss_ = report.steps, report.held_out_loss
        return outcome

    def _plan_network(
        self, network: Any, rules: Rules, X: Any, classes: np.ndarray | None, unlabeled: Any, labels: Labels
    ) -> Plan[DBN | RBMClassifier]:
        if is_fitted(network):
            _check_same_columns(self, network)
            check_support(self, network.scaling_, X)
            warn_of_ignored_columns(self, network.scaling_, X)
            return network
        if network.checkpoint_dir not in (None, self.checkpoint_dir):
            warnings.warn("the network's checkpoint_dir has no effect: give it to the GP", stacklevel=2)
        inherited = {
            name: getattr(self, name) for name in ("kind_of_data", "recipe") if getattr(network, name) == "auto"
        }
        if isinstance(network, RBMClassifier) and not self.semi_supervised:
            inherited["semi_supervised"] = False
        network = clone(network).set_params(verbose=network.verbose or self.verbose, **inherited)._adopt_columns(self)
        vars(network).pop("_original", None)
        if isinstance(network, DBN):
            yield from network._plan(X, rules, X_unlabeled=unlabeled)
        elif classes is None:
            raise ValueError("an RBMClassifier needs classes: fit it before using it as a regressor's network")
        else:
            seen = np.delete(labels.rows, labels.folds[0] if labels.folds else [])
            yield from network._plan(X[seen], rules, self.classes_[classes[seen]], X_unlabeled=unlabeled)
        return network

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
        network: Any = params.get("network", self.network)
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


def _eigenmap(stack: rbm.Stack | None, x: Rows, kind: str) -> gp.graphs.Eigenmap:
    if stack is None:
        return graph.eigenmap(x, kind)
    return graph.eigenmap(embed(stack, x.select(thin(np.arange(len(x)), MOST_NODES)), np.float32))


def _check_same_columns(estimator: BaseGP, network: DBN | RBMClassifier) -> None:
    if network.n_features_in_ != estimator.n_features_in_:
        raise ValueError(
            f"the network was fitted on {network.n_features_in_} columns, but X has {estimator.n_features_in_}"
        )
    names = (getattr(model, "feature_names_in_", []) for model in (network, estimator))
    for theirs, ours in zip(*names, strict=False):
        if theirs != ours:
            raise ValueError(f"the network was fitted with column {theirs!r} where X has {ours!r}")
