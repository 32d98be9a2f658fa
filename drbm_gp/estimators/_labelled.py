"""What a GP estimator keeps of the labelled rows that it was given."""

import hashlib
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse
from jaxtyping import Bool, Int, UInt

from drbm_gp.data.dataset import Data
from drbm_gp.data.scaling import CODED_ROWS, Scaling
from drbm_gp.data.tables import stacked
from drbm_gp.engine.rows import Rows, thin

# The most cells of a table that are kept for fitting it again: 8 MiB.
MOST_CELLS = 2**20
# Values that agree to this many bits differ by rounding alone, as a typed 0.6 does from 6 · 0.1.
_BITS = 42
_DIGEST = "blake2b:"


class Labelled(NamedTuple):
    """The rows that a model was given. Each of its parts, which are its separate targets, has labels of its own.

    Attributes:
      digests: those of each row, as it was, in float32, and to 12 digits.
      places: for each row and part, which label it went into; −1 if none.
      groups: a digest of each row's; None if there are none.
      data: the rows themselves, if they are a small table, so that `update` can fit a new column or category.
    """

    digests: UInt[np.ndarray, "given 3"]
    places: Int[np.ndarray, "given parts"]
    groups: np.ndarray | None = None
    data: Data | None = None

    @classmethod
    def of(cls, data: Data, scaling: Scaling, places: np.ndarray, keep_rows: bool) -> "Labelled":
        data = data._replace(groups=anonymous(data.groups))
        return cls(_digests(scaling, data.X), places, data.groups, _if_small(data) if keep_rows else None)

    def plus(self, new: Data, scaling: Scaling, places: np.ndarray) -> "Labelled":
        """With these rows too."""
        digests = np.concatenate([self.digests, _digests(scaling, new.X)])
        data = self.data and _if_small(self.data_with(new))
        return Labelled(digests, np.concatenate([self.places, places]), self._groups_with(new), data)

    def data_with(self, new: Data) -> Data:
        """The kept rows, and then the new ones."""
        assert self.data is not None
        both = self.data, new
        noise = None
        if any(part.noise is not None for part in both):
            noise = np.concatenate([part.noise_of_each for part in both])
        censored = np.concatenate([np.zeros(p.y.shape, int) if p.censored is None else p.censored for p in both])
        return self.data._replace(
            columns=new.columns,
            X=stacked(self.data.X, new.X),
            y=np.concatenate([part.y for part in both]),
            index=np.concatenate([part.index.astype(object) for part in both]),
            groups=self._groups_with(new),
            noise=noise,
            censored=censored if censored.any() else None,
        )

    def as_given(self, values: Any, part: int) -> np.ndarray:
        """Something of each label of a part, for each row that was given, with NaN where it went into none."""
        places = self.places[:, part]
        values = np.asarray(values, float)[places]
        values[places < 0] = np.nan
        return values

    def groups_of(self, part: int) -> Int[np.ndarray, " labels"] | None:
        """The group of each label of a part, as a number."""
        if self.groups is None:
            return None
        places = self.places[:, part]
        labels, first_rows = np.unique(places, return_index=True)
        return pd.factorize(self.groups[first_rows[labels >= 0]])[0]

    def are_new(
        self, scaling: Scaling, pool: Any, others: Any = (), distinct: bool = False
    ) -> Bool[np.ndarray, " pool"]:
        """Which rows equal no labelled one and none of the `others`, to 12 digits or with either in float32.

        To be `distinct`, they must equal no earlier row of the pool either.
        """
        known = np.vstack([self.digests, _digests(scaling, others)]) if len(others) else self.digests
        exact, single, tidy = map(pd.Index, _digests(scaling, pool).T)
        is_known = exact.isin(known.ravel()) | single.isin(known[:, 0]) | tidy.isin(known[:, 2])
        return ~is_known & ~(distinct & tidy.duplicated())

    def _groups_with(self, new: Data) -> np.ndarray | None:
        """A row without a group is its own."""
        if self.groups is None and new.groups is None:
            return None
        own = np.strings.add("row ", np.arange(len(self.places) + len(new.y)).astype(str))
        before = own[: len(self.places)] if self.groups is None else anonymous(self.groups)
        return np.concatenate([before, own[len(self.places) :] if new.groups is None else anonymous(new.groups)])


def anonymous(groups: Any) -> np.ndarray | None:
    """A digest of each name, by which later rows can join their groups. One that is a digest already stays."""

    def digest(name: str) -> str:
        return name if name.startswith(_DIGEST) else _DIGEST + hashlib.blake2b(name.encode(), digest_size=8).hexdigest()

    return None if groups is None else np.array(list(map(digest, groups.astype(str).tolist())))


def _if_small(data: Data) -> Data | None:
    """The data, with no more of its unlabelled rows than there is room for; None if the labelled ones do not fit."""
    room = MOST_CELLS // data.X.shape[1] - data.X.shape[0]
    if room <= 0 or any(map(scipy.sparse.issparse, data.matrices)):
        return None
    unlabelled = data.unlabelled
    if unlabelled is not None:
        unlabelled = data.columns.blanked(unlabelled[thin(np.arange(len(unlabelled)), room)])
    y = data.y if data.target_names is None else pd.DataFrame(data.y).to_numpy(float, na_value=np.nan)
    X = data.columns.blanked(data.X)
    kept = Data(data.columns, X, np.array(y), unlabelled, data.target_names, data.index, data.groups)
    return kept._replace(noise=None if data.noise is None else data.noise_of_each, censored=data.censored)


def _digests(scaling: Scaling, X: Any) -> UInt[np.ndarray, "rows 3"]:
    def of_block(block: np.ndarray) -> np.ndarray:
        block = block if scaling.coding is None else scaling.coding.identifying(block)
        fraction, exponent = np.frexp(block)
        rows, tidy = Rows((block,)), Rows((np.ldexp(np.round(np.ldexp(fraction, _BITS)), exponent - _BITS),))
        return np.column_stack([rows.digests(), rows.digests(np.float32), tidy.digests()])

    return np.vstack([of_block(block) for block in Rows((X,), dtype=np.float64).blocks(CODED_ROWS)])
