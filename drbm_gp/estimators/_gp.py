"""What every GP estimator is: a table's reading around one `deep_kernel.Fitted`."""

import contextlib
import copy
import numbers
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Int
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from drbm_gp import deep_kernel, gp, rbm
from drbm_gp.data import targets
from drbm_gp.data.dataset import Data
from drbm_gp.data.labels import Labels
from drbm_gp.data.novelty import fit_novelty
from drbm_gp.data.rules import Rules
from drbm_gp.data.scaling import Scaling
from drbm_gp.data.tables import as_table
from drbm_gp.deep_kernel import Fitted, Separate
from drbm_gp.deep_kernel.fitted import parts_of
from drbm_gp.deep_kernel.networks import Then, Wrapped, example_shape, flattened
from drbm_gp.deep_kernel.prediction.evaluation import computing, on_scaled
from drbm_gp.deep_kernel.prediction.predicting import predict_warped
from drbm_gp.deep_kernel.prediction.updating import labels_of, of_labels
from drbm_gp.deep_kernel.running.host import kept_rows, of_kept
from drbm_gp.engine.job import Plan
from drbm_gp.engine.threads import threads_for
from drbm_gp.estimators import _campaign, _ranges, _reading, _runs
from drbm_gp.estimators._base import Estimator
from drbm_gp.estimators._hyperparameters import AnyHyperparameters, Hyperparameters, hyperparameters
from drbm_gp.estimators._labelled import Labelled
from drbm_gp.estimators._run import Run, is_trained, unfrozen


class Result(NamedTuple):
    """What a fit gives an estimator: the model, its report, and the attributes to set."""

    fitted: Fitted
    report: Any
    attributes: dict[str, Any]


class Task(NamedTuple):
    """What one `Fitted` is to be fitted to. Of separate targets, all but the `first` get its result.

    `which` ends its warnings, to name the target if there are others. `censored` and `bounds` are of its labels.
    """

    run: Run
    data: Data
    labels: Labels
    likelihood: Any
    first: Result | None
    which: str
    censored: Any
    bounds: tuple | None


class GPEstimator(Estimator):
    """A regressor or a classifier says what its targets are, and its subclass how they are fitted."""

    # With scikit-learn's metadata routing on, a search hands these to `fit` unasked.
    __metadata_request__fit: ClassVar = {"groups": True, "X_unlabeled": True}
    network: Any = None
    n_inducing: Any = None
    _is_clone = False
    fitted_: Any
    held_out_: Any
    held_out_moments_: Any = None
    unfinished_: Any = None
    failed_: Any = None
    running_: Any = None
    run_categories_: Any = None
    target_name_: str | None = None
    labelled_: Labelled | None

    # What a subclass defines.

    def _fit_target(self, task: Task) -> Plan[Result]:
        """`_deep.fit_deep` or `automatic.fit_automatic`."""
        raise NotImplementedError

    def _learn_targets(self, data: Data) -> list[gp.Likelihood]:
        """Takes note of the targets' names or classes. Gives one likelihood, or one for each separate target."""
        raise NotImplementedError

    def _laid_out(self, data: Data, sets: int) -> list[np.ndarray]:
        """The targets for each of so many likelihoods, with NaN in a row that one of them lacks."""
        raise NotImplementedError

    def _checked_targets(self, new: Data, is_declared: bool) -> Data:
        """The data of an update, if its targets go with the model's."""
        raise NotImplementedError

    def _limits(self, data: Data, labels: Labels, target: int | None) -> tuple[Any, tuple | None]:
        """The censoring of these labels, and their bounds: of one separate target, or else of all."""
        return None, None

    def _why_refit(self, new: Data) -> str | None:
        """What it is about these labels, if anything, that would make a new fit differ from conditioning on them."""
        return None

    def _making_room(self, new: Data) -> Self:
        """A copy that can take these targets: with any new class, or with a known noise for each label."""
        raise NotImplementedError

    def _table(self, y: np.ndarray, moments: gp.Moments) -> pd.DataFrame:
        """Targets beside what `predict_warped` gave for their rows."""
        raise NotImplementedError

    # Fitting.

    def _read(self, rules: Rules, X: Any, y: Any, X_unlabeled: Any, **more: Any) -> Data:
        X, network, columns = as_table(X), unfrozen(self.network), None
        self.input_shape_ = shape = example_shape(network, X)
        X, X_unlabeled = flattened(X, shape), None if X_unlabeled is None else flattened(X_unlabeled, shape)
        if is_trained(network):
            X, X_unlabeled = (_reading.with_left_out_columns(network, table) for table in (X, X_unlabeled))
            _check_same_columns(network, X)
            columns = network.columns_
        data = _reading.read(self, rules, X, y, X_unlabeled, columns, **more)
        self.__dict__.update(_runs.of_table(self, rules, X, y, data), run_categories_=None)
        self.target_name_ = name if isinstance(name := getattr(y, "name", None), str) and name else None
        return data

    def _plan(self, data: Data, rules: Rules) -> Plan[None]:
        likelihoods = self._learn_targets(data)
        results: list[Result] = []
        places = np.full((len(data.y), len(likelihoods)), -1)
        together = len(data.y) + np.arange(len(data.y))
        for part, y in enumerate(self._laid_out(data, len(likelihoods))):
            known = targets.has_target(likelihoods[part].values(y))
            self._check_size(likelihoods[part], y)
            own = data.labelled_where(known)
            labels = rules.labels(own.features, y[known], own.groups, likelihoods[part].additive)
            first = results[0] if results else None
            which = f" (target {data.target_names[part]!r})" if data.target_names and len(likelihoods) > 1 else ""
            limits = self._limits(own, labels, part if len(likelihoods) > 1 else None)
            task = Task(Run(self, rules, part), own, labels, likelihoods[part], first, which, *limits)
            result = yield from self._fit_target(task)
            places[known, part] = labels.places(kept_rows(result.report))
            results.append(result)
            if labels.groups is not None:
                together[known] = labels.groups[labels.place]

        self.__dict__.update(_merged([result.attributes for result in results], data.target_names))
        self._keep([result.fitted for result in results])
        self.novelty_ = fit_novelty(self._complete(*data.matrices), together)
        can_refit = self.kind_of_data_ in ("table", "signals") and not _has_fixed_inputs(self.network)
        self.labelled_ = Labelled.of(data, self.scaling_, places, keep_rows=can_refit)
        held_out = self._as_given([of_labels(fitted, of_kept(report)) for fitted, report, _ in results])
        if len(unseen := np.flatnonzero((places < 0).any(axis=1) & any(part.outliers for part in self._parts))):
            for values, found in zip(held_out, predict_warped(self.fitted_, data.X[unseen]), strict=True):
                values[unseen] = np.where(np.isnan(values[unseen]), found, values[unseen])  # The model never saw them.
        self.held_out_moments_ = tuple(held_out) if likelihoods[0].additive else None
        self.held_out_ = self._table(data.y, held_out).set_axis(data.index.tolist())

    def _check_size(self, likelihood: gp.Likelihood, y: np.ndarray) -> None:
        """Refuses, before any work, a GP that would not fit in memory."""
        raise NotImplementedError

    def _threads(self, rows: int) -> contextlib.AbstractContextManager:
        return threads_for(min(rows, self.n_inducing or rows))

    # After the fit.

    def novelty(self, X: Any) -> np.ndarray:
        """How unlike the rows of training each row is, from 0 to 1: the share of those with a lower novelty score.

        About 5% of ordinary rows exceed 0.95. If the unlabelled rows have shown classes that no label reaches, a row
        gets at least the chance that it is of those.
        """
        found = super().novelty(X)
        for part in self._parts:
            if part.doubt is not None and part.doubt.unreached is not None:
                with computing(part):
                    found = np.maximum(found, on_scaled(part.doubt.unreached, part, self.encode(X)))
        return found

    def suggest(self, pool: Any, n: int = 10, goal: Any = "learn", pending: Any = None) -> Int[np.ndarray, " n"]:
        """The positions of the n rows of the pool to label next, the best first.

        No row equals a labelled one, a pending one, another in the batch, or a run that came without a value.

        Args:
          pool: the rows that could be measured.
          n: how many to choose. Fewer come back only if there are no more.
          goal: "learn" picks the rows that say most about the rest of the pool. "maximize" and "minimize" seek extreme
            targets; of two classes, the second is the higher. "screen_high" and "screen_low" seek many of the best 2%.
            For several targets, a dict gives each that counts one of those, or a bound: ("<", 2), (">", 2) or (1, 2).
          pending: a table of the runs that have no result yet.
        """
        return _campaign.suggest(self, pool, n, goal, pending)

    def propose(
        self,
        space: Any,
        n: int = 4,
        goal: Any = "maximize",
        where: Any = None,
        pending: Any = None,
        random_state: int | None = None,
    ) -> pd.DataFrame:
        """The conditions of the next n runs, the best first. Before any fit, they fill the space.

        Args:
          space: a dict that gives each column a range (low, high), (low, high, step) or (low, high, "log"), a list of
            values, or one value. Between two integers lie whole numbers, unless the labelled rows have others. A tuple
            of columns takes the total of their shares, or (total, step).
          n, goal, pending: as for `suggest`.
          where: a function from a table of conditions to whether each can be run.
          random_state: seeds the points from which the search starts, in place of the estimator's own seed.
        """
        seed = self.random_state if random_state is None else random_state
        return _campaign.propose(self, space, n, goal, where, pending, seed)

    def _left_out(self) -> gp.Moments:
        """`deep_kernel.left_out`, for the rows as they were given."""
        groups = self._labelled.groups_of
        return self._as_given([deep_kernel.left_out(fitted, groups(part)) for part, fitted in enumerate(self._parts)])

    def _as_given(self, each: list[gp.Moments]) -> gp.Moments:
        """The moments of each part's labels, for the rows as they were given."""
        given = [[self._labelled.as_given(values, part) for values in moments] for part, moments in enumerate(each)]
        return gp.Moments._make(given[0] if len(given) == 1 else np.stack(given, axis=-1))

    def _rows(self, X: Any) -> Any:
        rows = self.encode(X)
        self._check(rows)
        return rows

    def _check(self, rows: Any) -> None:
        for_units = hasattr(getattr(self, "network_", None), "_stack")
        _ranges.check_rows(self, self.scaling_, rows, for_units, needs_all=True)

    def _keep(self, parts: list[Fitted]) -> None:
        self.fitted_ = parts[0] if len(parts) == 1 else Separate(tuple(parts))

    @property
    def _parts(self) -> tuple[Fitted, ...]:
        return parts_of(self.fitted_)

    @property
    def _target_names(self) -> list[Any] | None:
        raise NotImplementedError

    @property
    def _labelled(self) -> Labelled:
        check_is_fitted(self)
        labels_of(self._parts[0])
        assert self.labelled_ is not None
        return self.labelled_

    # The parts of `fitted_`, under the names of the manual. Of a mixture, they are those of its first GP.

    @property
    def scaling_(self) -> Scaling:
        assert self._parts[0].scaling is not None
        return self._parts[0].scaling

    @property
    def calibration_(self) -> deep_kernel.Calibration:
        return self.fitted_.calibration

    @property
    def y_mean_(self) -> Any:
        return self.fitted_.y_mean

    @property
    def y_scale_(self) -> Any:
        return self.fitted_.y_scale

    @property
    def residuals_(self) -> np.ndarray | None:
        return self.fitted_.residuals

    @property
    def likelihood_(self) -> gp.Likelihood:
        return self.fitted_.likelihood

    @property
    def stack_(self) -> Any:
        network = self.fitted_.model.network
        network = network.network if isinstance(network, Then) else network
        return network.module if isinstance(network, Wrapped) else rbm.Stack(()) if network is None else network

    @property
    def head_(self) -> Any:
        network = self.fitted_.model.network
        return network.head if isinstance(network, Then) else None

    @property
    def hyperparameters_(self) -> Hyperparameters | AnyHyperparameters:
        return hyperparameters(self.fitted_.model, self.fitted_.precision)

    @property
    def features_(self) -> np.ndarray:
        return self.fitted_.basis

    @property
    def posterior_(self) -> gp.Posterior:
        return self.fitted_.posterior

    @property
    def log_evidence_(self) -> float:
        return sum(fitted.member.log_evidence for fitted in self._parts)

    @property
    def jitter_(self) -> float:
        return max(fitted.member.jitter for fitted in self._parts)

    # scikit-learn's searches, and a network that is already trained.

    def set_params(self, **params: Any) -> Self:
        """Sets arguments. Changing those of a fitted network replaces it with an unfitted copy.

        A search clones both the GP and the values of its grid. So a cloned GP that is given the clone of a fitted
        network takes the fitted one.
        """
        network = params.get("network", self.network)
        original = getattr(params.get("network"), "_original", None)
        if any(name.startswith("network__") for name in params):
            params["network"] = clone(unfrozen(network)) if is_trained(unfrozen(network)) else network
        elif self._is_clone and original and repr(original.get_params()) == repr(network.get_params()):
            params["network"] = original
        return super().set_params(**params)

    def __sklearn_clone__(self) -> Self:
        """An unfitted copy that keeps a pretrained network, so that cross-validation does not discard it."""
        twin = super().__sklearn_clone__()
        twin._is_clone = True
        if is_trained(self.network):
            twin.network = copy.copy(self.network)
        return twin


def _merged(each: list[dict[str, Any]], names: list[Any] | None) -> dict[str, Any]:
    """The attributes of separate targets: what they share, one table, their mean importances, and else one each."""
    if len(each) == 1:
        return each[0]
    merged = {}
    for name, first in each[0].items():
        values = [attributes[name] for attributes in each]
        if name in ("network_", "kind_of_data_", "recipe_"):
            merged[name] = first
        elif name == "candidates_":
            merged[name] = pd.concat(values, keys=names, names=["target"]).reset_index("target").reset_index(drop=True)
        elif name == "feature_importances_":
            merged[name] = np.mean(values, axis=0)
        else:
            merged[name] = np.array(values) if isinstance(first, numbers.Real) else values
    return merged


def _has_fixed_inputs(network: Any) -> bool:
    return is_trained(unfrozen(network)) or callable(network)


def _check_same_columns(network: Any, table: Any) -> None:
    if table.ndim == 2 and network.n_features_in_ != table.shape[1]:
        raise ValueError(f"the network was fitted on {network.n_features_in_} columns, but X has {table.shape[1]}")
    names = [name for name in getattr(table, "columns", ()) if isinstance(name, str)]
    for theirs, ours in zip(getattr(network, "feature_names_in_", ()), names, strict=False):
        if theirs != ours:
            raise ValueError(f"the network was fitted with column {theirs!r} where X has {ours!r}")
