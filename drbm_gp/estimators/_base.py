"""What all the estimators share: carrying out a fit, with checkpoints if they are asked for."""

import contextlib
import copy
import itertools
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, Self, cast

import jax
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Bunch, Tags

from drbm_gp import rbm
from drbm_gp._arguments.annotations import check_settings, parameters
from drbm_gp.engine import plans
from drbm_gp.engine.job import Plan
from drbm_gp.engine.rows import Rows
from drbm_gp.estimators._data.coding import coding, is_coded
from drbm_gp.estimators._data.gaps import stand_in
from drbm_gp.estimators._data.inputs import check_extra, check_known, check_matrix, check_support, checked_rows
from drbm_gp.estimators._data.kinds import Kind
from drbm_gp.estimators._data.rules import Rules
from drbm_gp.estimators._data.scaling import ranges, standard
from drbm_gp.estimators._data.versions import FirstRules, SecondRules
from drbm_gp.storage.checkpoints import Stage, format_version

_NO_EFFECT_ON_RESULTS = ("verbose", "checkpoint_dir", "data_parallel")


class Estimator(BaseEstimator):
    """A subclass writes its fit once, as `_plan`; `fit` runs it alone and a sweep runs it beside others."""

    # The checkpoint folder that this clone shares with others, such as the folds of a cross-validation.
    _shared_folder: Any = None
    # What `recipe="paper"` makes of the arguments, and what turns a stage of version 1 into one of today.
    _PAPER: ClassVar[Mapping[str, Any]] = {}
    _migrate: ClassVar[Callable | None] = None

    def _plan(self, X: Any, rules: Rules, **data: Any) -> Plan[None]:
        """Fits matrices that `_check_data` has checked."""
        raise NotImplementedError

    def _fit(self, X: Any, **data: Any) -> Self:
        self._check_settings()
        data = self._check_data(X, **data)
        stages, folder = open_checkpoints(self, data), None
        if stages:  # A clone's run may lie in a folder of its own.
            stages, ahead = itertools.tee(stages)
            folder = next(ahead).path.parent
        with self._threads(data["X"].shape[0]):
            plans.run(self._plan(rules=rules_of(folder), **data), stages)
        return self

    def _check_settings(self) -> None:
        check_settings(self)

    def _recipe(self) -> Bunch:
        """The arguments that shape the fit, with those that stand at their defaults taken from `recipe`."""
        chosen = Bunch()
        for name, (_, default) in parameters(cast(type, type(self))).items():
            value = getattr(self, name)
            if self.recipe == "paper" and np.array_equal(value, default):
                value = self._PAPER.get(name, value)
            if name not in ("network", "recipe", *_NO_EFFECT_ON_RESULTS):
                chosen[name] = value
        return chosen

    def _settle(self, recipe: Bunch, usual: Mapping[str, Any]) -> None:
        """Gives these values to the choices that are None, and shows them."""
        settled = {name: value for name, value in usual.items() if recipe[name] is None}
        recipe.update(settled)
        self._say(*(f"{name}={value}" for name, value in settled.items()))

    def _survey(self, rules: Rules, visible: Any, *parts: Any) -> tuple[Any, Kind]:
        """`rules.survey` of the matrices that are not None."""
        parts = tuple(part for part in parts if part is not None)
        kind: Any = self.kind_of_data
        rows = Rows(parts, dtype=np.float64)
        if gaps := rows.has_gaps():
            check_known(self, *parts)
        if is_coded(visible):
            coded, kind = coding(rows, visible), "table" if kind == "auto" else kind
            check_support(self, coded, *parts, slack=1e-6)
            self._say(f"kind_of_data={kind}", *(f"{n} {name} columns" for name, n in Counter(coded.families).items()))
            return coded, kind
        scaling, kind = rules.survey(stand_in(rows) if gaps else rows, visible, kind)
        if gaps and scaling.visible != "bernoulli":
            if visible == "poisson":
                raise ValueError("counts are modelled given their total, which a row with gaps lacks: see `visible`")
            low, high = ranges(*parts)
            scaling = standard(rows, ~(fixed := np.isinf(scaling.scale) | (low == high))).ignoring(fixed, low)
        if visible in ("bernoulli", "poisson"):
            check_support(self, scaling, *parts, slack=1e-6)
        ignored = int(np.isinf(scaling.scale).sum())
        scales = np.unique(scaling.scale[np.isfinite(scaling.scale)])
        self._say(
            f"kind_of_data={kind}",
            *[f"visible={scaling.visible}"] * (visible not in ("plain", "raw")),
            "each column standardised" if len(scales) > 1 else f"inputs divided by {scales.max(initial=1e-300):g}",
            *[f"{ignored} constant columns ignored"] * bool(ignored),
        )
        return scaling, kind

    def _say(self, *findings: str) -> None:
        """Shows what was decided about the data."""
        if self.verbose and findings and jax.process_index() == 0:
            print(f"{type(self).__name__}: {', '.join(findings)}", file=sys.stderr)

    def _warn_unused(self, X_unlabeled: Any, why: str) -> None:
        """Says that the unlabelled rows, if there are any, did not shape the model."""
        if X_unlabeled is not None:
            warnings.warn(f"the {X_unlabeled.shape[0]:,} unlabelled rows {why}", stacklevel=2)

    def _threads(self, rows: int) -> contextlib.AbstractContextManager:
        """The context in which to fit this many rows."""
        return contextlib.nullcontext()

    def _check_data(self, X: Any, **data: Any) -> dict[str, Any]:
        """Takes the estimator's columns from X, and checks every matrix against them."""
        checked = {"X": check_matrix(self, X, reset=True)}
        return checked | {k: check_extra(self, v, k) if k.startswith("X_") else v for k, v in data.items()}

    def _adopt_columns(self, other: BaseEstimator) -> Self:
        """Prepares for matrices that `other` has checked."""
        for name in ("n_features_in_", "feature_names_in_", "numbered_columns_"):
            if hasattr(other, name):
                setattr(self, name, getattr(other, name))
        return self

    def __sklearn_clone__(self) -> Self:
        twin = super().__sklearn_clone__()
        if self.checkpoint_dir is not None:
            twin._shared_folder = self.checkpoint_dir
        return twin

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "scaling_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class Network(Estimator):
    """An estimator that can lie under a GP's kernel."""

    # scikit-learn's searches clone the values of their grids. So a clone knows the fitted network that it came from.
    _original: "Network | None" = None

    def _stack(self) -> rbm.Stack:
        """The fitted feature map."""
        raise NotImplementedError

    def _rows(self, X: Any) -> Rows:
        X = checked_rows(self, X)
        return self.scaling_.rows(X)

    def _fit(self, X: Any, **data: Any) -> Self:
        self.__dict__.pop("_original", None)
        return super()._fit(X, **data)

    def __sklearn_clone__(self) -> Self:
        twin = super().__sklearn_clone__()
        if is_fitted(self):
            twin._original = copy.copy(self)
        return twin


def rules_of(folder: Any) -> Rules:
    """Those under which the run in this folder began."""
    return Rules() if folder is None else {1: FirstRules, 2: SecondRules}.get(format_version(folder), Rules)()


def is_fitted(estimator: Any) -> bool:
    """Whether this is one of our estimators, and fitted."""
    return isinstance(estimator, Estimator) and estimator.__sklearn_is_fitted__()


def thawed(network: Any) -> Any:
    """The network itself, if it is in a `FrozenEstimator`."""
    return network.estimator if isinstance(network, FrozenEstimator) else network


def open_checkpoints(estimator: Estimator, data: Mapping[str, Any], **settings: Any) -> Iterator[Stage] | None:
    """The checkpoints of fitting `estimator` to `data`, with any further `settings`."""
    if (folder := estimator.checkpoint_dir) is None:
        return None
    settings = {"model": type(estimator).__name__} | estimator.get_params() | settings
    if is_fitted(network := thawed(settings.pop("network", None))):
        settings = {k: v for k, v in settings.items() if not k.startswith("network__estimator")}
        leaves = jax.tree.leaves(network._stack())
        data = {**data, "the network": np.concatenate([np.ravel(leaf) for leaf in leaves])}
    for name, value in settings.items():
        if name.endswith("random_state") and not isinstance(value, int | np.integer):
            raise ValueError(f"a run can resume only with the same seed: give {name} a number")
    settings["network"] = type(network).__name__
    settings = {name: value for name, value in settings.items() if not name.endswith(_NO_EFFECT_ON_RESULTS)}
    shared = estimator._shared_folder == folder
    return plans.checkpoints(folder, settings, data, shared=shared, migrate=type(estimator)._migrate)
