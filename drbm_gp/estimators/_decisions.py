"""What plain, deep and automatic GPs share after the fit: their labels, and choosing the next ones."""

import numbers
import warnings
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Float, Int, UInt
from sklearn.utils.validation import check_is_fitted

from drbm_gp.engine.compiling import jit
from drbm_gp.engine.memory import padded
from drbm_gp.engine.rows import Rows, thin
from drbm_gp.gp.acquisition import Covariance, to_learn, to_maximize

GOALS = ("learn", "maximize", "minimize")
_REFERENCE_ROWS = 512


class Labelled(NamedTuple):
    """What a fitted model keeps of its labelled rows.

    Attributes:
      y: the labels as it is conditioned on them.
      features: theirs, with inducing points, unless there are too many to keep.
      digests: those of all the rows that it was given, as they were and in float32.
      places: where in y each of those is, or −1 if it was left out.
    """

    y: Float[np.ndarray, "labels *columns"]
    features: Float[np.ndarray, "labels features"] | None
    digests: UInt[np.ndarray, "given 2"]
    places: Int[np.ndarray, " given"]

    @classmethod
    def of(
        cls, x: Rows, given: np.ndarray, used: Int[np.ndarray, " labels"], y: Any, features: Any = None
    ) -> "Labelled":
        """A row that was not `used` takes the place of any copy of it that was."""
        digests = _digests(x)
        keys = (digests[:, 0] ^ Rows((given.reshape(len(x), -1),)).digests()).tolist()
        places = np.array(list(map({keys[row]: i for i, row in enumerate(used)}.get, keys, [-1] * len(x))))
        places[used] = np.arange(len(used))
        return cls(y, features, digests, places)

    def plus(self, x: Rows, y: np.ndarray, features: Any = None) -> "Labelled":
        """With these rows too."""
        return Labelled(
            np.concatenate([self.y, y.astype(self.y.dtype)]),
            None if self.features is None else np.concatenate([self.features, features]),
            np.concatenate([self.digests, _digests(x)]),
            np.concatenate([self.places, len(self.y) + np.arange(len(y))]),
        )

    def as_given(self, values: Any) -> np.ndarray:
        """Something of each label, in the order of the rows that were given, with NaN for any that was left out."""
        values = np.asarray(values, float)[self.places]
        values[self.places < 0] = np.nan
        return values


class Outlook(NamedTuple):
    """A model's view of a pool: the rows, their latent mean and covariance, and the noise of a label."""

    rows: Rows
    mean: Float[np.ndarray, "pool *outputs"]
    covariance: Covariance
    noise: float


class Decisions:
    """`suggest`, for an estimator that has an `_outlook` and `labelled_`."""

    def _outlook(self, X: Any) -> Outlook:
        raise NotImplementedError

    def _computing(self) -> Any:
        """The context for this model's algebra."""
        raise NotImplementedError

    def _labels(self: Any) -> Labelled:
        check_is_fitted(self)
        if self.labelled_ is None:
            raise ValueError("this model was saved by a release that did not keep its labels: fit it again")
        return self.labelled_

    def suggest(
        self: Any, pool: Any, n: int = 10, goal: Literal["learn", "maximize", "minimize"] = "learn"
    ) -> Int[np.ndarray, " n"]:
        """The positions of the n rows of the pool to label next, the best first.

        "learn" picks those that say most about the rest of the pool. "maximize" and "minimize" seek extreme targets;
        of two classes, the second is the higher. No row equals a labelled one, or another in the batch.
        """
        if goal not in GOALS or not isinstance(n, numbers.Integral) or n < 1:
            raise ValueError(f"n must be at least 1 and goal one of {', '.join(GOALS)}, not {n!r} and {goal!r}")
        known, (rows, mean, C, noise) = self._labels().digests, self._outlook(pool)
        if goal != "learn" and mean.ndim > 1:
            raise ValueError(f"goal={goal!r} needs one target or two classes, and this model has {mean.shape[1]}")
        (exact, rounded), doubt = map(pd.Index, _digests(rows).T), np.ones(len(rows))
        allowed = ~(exact.duplicated() | exact.isin(known.ravel()) | rounded.isin(known[:, 0]))
        if allowed.sum() < n:
            warnings.warn(f"only {allowed.sum()} different rows of the pool have no label yet", stacklevel=2)
            if not (n := int(allowed.sum())):
                return np.empty(0, int)
        if goal == "learn" and hasattr(self, "classes_"):
            p = np.sort(self.predict_proba(pool), axis=1)
            doubt = np.maximum(1 - p[:, -1] + p[:, -2], 1e-4)
        # The pool is padded with rows that cannot be chosen and that nothing need be learnt about.
        parts = tuple((w, kernel, padded(f), padded(e, 1)) for w, kernel, f, e in C.parts)
        C = Covariance(parts, None if C.deviations is None else padded(C.deviations, 1))  # type: ignore[arg-type]
        allowed, doubt = (padded(part, mode="constant") for part in (allowed, doubt))
        reference = thin(np.arange(len(rows) if len(rows) > _REFERENCE_ROWS else len(doubt)), _REFERENCE_ROWS)
        with self._computing():
            if goal == "learn":
                return np.array(_to_learn(C, noise, allowed, n, reference, doubt), int)
            return np.array(_to_maximize(C, noise, allowed, n, padded(mean if goal == "maximize" else -mean)), int)


def _digests(x: Rows) -> UInt[np.ndarray, "rows 2"]:
    return np.column_stack([x.digests(), x.digests(np.float32)])


def whole(C: Covariance) -> Float[np.ndarray, "rows rows"]:
    """Every column."""
    found = np.asarray(_whole(C), float)
    return (found + found.T) / 2


_to_learn, _to_maximize = (jit(choose, static_argnums=3) for choose in (to_learn, to_maximize))
_whole = jit(lambda C: C(jnp.arange(len(C.parts[0][2]))))
