"""What all the estimators share: reading their data, and carrying out a fit."""

import contextlib
import copy
from typing import Any, Self

import numpy as np
from jaxtyping import Float
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from drbm_gp import rbm
from drbm_gp._arguments.annotations import check_settings
from drbm_gp.data.dataset import Data
from drbm_gp.data.rules import Rules
from drbm_gp.engine import plans
from drbm_gp.engine.compiling import make_room
from drbm_gp.engine.job import Plan
from drbm_gp.engine.rows import Rows
from drbm_gp.estimators import _ranges, _reading
from drbm_gp.estimators._run import is_trained, open_run

_COLUMNS = "n_features_in_", "feature_names_in_", "numbered_columns_", "columns_"
# Each row of a block has a distance to a thousand known rows.
_BLOCK_ROWS = 2048


class Estimator(BaseEstimator):
    """A subclass writes its fit once, as `_plan`; `fit` runs it alone and a sweep runs it beside others."""

    checkpoint_dir: Any = None
    features: Any = None
    input_shape_: tuple[int, ...] | None = None
    # The checkpoint folder that this clone shares with others, such as the folds of a cross-validation.
    _shared_folder: Any = None

    def encode(self, X: Any) -> Any:
        """A table as rows of numbers, for the functions: a category is its code, a date its day, and a gap NaN."""
        check_is_fitted(self)
        return _reading.encode(self, X)

    def novelty(self, X: Any) -> Float[np.ndarray, " rows"]:
        """How unlike the rows of training each row is, from 0 to 1: the share of rows like those that are less strange.

        About 5% of ordinary rows exceed 0.95. An unseen category, or a new value in a constant column, gives 1.
        """
        rows = self.encode(X)
        if self.novelty_ is None:
            raise ValueError("this model had under 5 rows, or is from a release without `novelty`: fit it again")
        found = np.concatenate([self.novelty_(block) for block in self._complete(rows).blocks(_BLOCK_ROWS)])
        has_rare_units = self.kind_of_data_ in ("words", "images")
        return np.where(self.scaling_.never_seen(rows, constants=not has_rare_units), 1.0, found)

    def _complete(self, *matrices: Any) -> Rows:
        """Encoded rows, scaled and without gaps."""
        return self.scaling_.rows(*matrices)

    def _plan(self, data: Data, rules: Rules) -> Plan[None]:
        """Fits the data, and sets the fitted attributes."""
        raise NotImplementedError

    def _fit(self, X: Any, y: Any = None, X_unlabeled: Any = None, **more: Any) -> Self:
        self._check_settings()
        make_room()
        model = copy.copy(self)  # A fit that fails leaves the last one whole.
        data, rules, checkpoints = open_run(model, lambda rules: model._read(rules, X, y, X_unlabeled, **more))
        with self._threads(data.X.shape[0]):
            plans.run(model._plan(data, rules), checkpoints)
        self.__dict__ = model.__dict__
        return self

    def _check_settings(self) -> None:
        check_settings(self)

    def _read(self, rules: Rules, X: Any, y: Any, X_unlabeled: Any, **more: Any) -> Data:
        return _reading.read(self, rules, X, y, X_unlabeled, **more)

    def _threads(self, rows: int) -> contextlib.AbstractContextManager:
        """The context in which to fit this many rows."""
        return contextlib.nullcontext()

    def _adopt_columns(self, other: BaseEstimator) -> Self:
        """Prepares for data that `other` has read."""
        self.__dict__.update({name: getattr(other, name) for name in _COLUMNS if hasattr(other, name)})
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
        tags.input_tags.allow_nan = True
        return tags


class Network(Estimator):
    """An RBM or a stack of them, which can lie under a GP's kernel."""

    # scikit-learn's searches clone the values of their grids. So a clone knows the fitted network that it came from.
    _original: "Network | None" = None
    # Whether it cannot take a gap that its scaling leaves.
    _needs_all_values = False

    def _stack(self) -> rbm.Stack:
        """The fitted feature map."""
        raise NotImplementedError

    def _checked(self, X: Any) -> Any:
        """`encode`, for rows that the units can take."""
        rows = self.encode(X)
        _ranges.check_rows(self, self.scaling_, rows, for_units=True, needs_all=self._needs_all_values)
        return rows

    def _rows(self, X: Any) -> Rows:
        rows = self._checked(X)
        return self.scaling_.rows(rows)

    def _as_inputs(self, x: Any) -> Any:
        """States of the visible units as raw inputs: an array, or a DataFrame if they have categories."""
        rows = self.scaling_.invert(np.asarray(x))
        return (
            self.columns_.decode(rows, getattr(self, "feature_names_in_", None)) if self.columns_.categories else rows
        )

    def _fit(self, X: Any, y: Any = None, X_unlabeled: Any = None, **more: Any) -> Self:
        self.__dict__.pop("_original", None)
        return super()._fit(X, y, X_unlabeled, **more)

    def __sklearn_clone__(self) -> Self:
        twin = super().__sklearn_clone__()
        if is_trained(self):
            twin._original = copy.copy(self)
        return twin
