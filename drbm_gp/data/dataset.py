"""The data of one fit, once its table has been read."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from drbm_gp.data.columns import Columns
from drbm_gp.data.tables import stacked


class Data(NamedTuple):
    """Encoded rows, and what is known of them. Each matrix is an array or a CSR matrix.

    Attributes:
      columns: how the table was read.
      X: the labelled rows, or all the rows if there are no targets.
      y: their targets, with a column for each of several: numbers as floats, and classes as they were given.
      unlabelled: the rows without a target; None if there are none.
      target_names: those of several targets.
      index: what the user calls each row of X.
      groups, noise, sample_weight: one for each row of X. `noise` may also be one for all.
      X_val, y_val: validation rows, and their targets.
      positions: where each row of X was in the user's table.
      censored: for a regression, −1 for a target that is below its y and 1 for one above; None if there are none.
      given_y: a regression's targets before they were read, by which a checkpoint knows them.
    """

    columns: Columns
    X: Any
    y: Any = None
    unlabelled: Any = None
    target_names: list[Any] | None = None
    index: Any = None
    groups: Any = None
    noise: Any = None
    sample_weight: Any = None
    X_val: Any = None
    y_val: Any = None
    positions: Any = None
    censored: Any = None
    given_y: Any = None

    @property
    def matrices(self) -> tuple[Any, ...]:
        """X, and any unlabelled rows: all that a scaling, a network or a view learns from."""
        return (self.X,) if self.unlabelled is None else (self.X, self.unlabelled)

    @property
    def features(self) -> Any:
        """X without the columns that are left out."""
        if not self.columns.left_out:
            return self.X
        return self.X[:, np.delete(np.arange(self.X.shape[1]), list(self.columns.left_out))]

    @property
    def noise_of_each(self) -> np.ndarray:
        """The known variances in the shape of y; 0 if there are none."""
        noise = np.asarray(0.0 if self.noise is None else self.noise, float)
        return np.broadcast_to(noise.T, self.y.T.shape).T

    def select(self, rows: Int[np.ndarray, " some"]) -> "Data":
        """With only these rows of X."""
        return self._replace(X=self.X[rows], **{name: values[rows] for name, values in self._per_row().items()})

    def labelled_where(self, known: Bool[np.ndarray, " rows"]) -> "Data":
        """With the other rows of X among the unlabelled ones."""
        if known.all():
            return self
        unlabelled = stacked(self.X[np.flatnonzero(~known)], self.unlabelled)
        return self.select(np.flatnonzero(known))._replace(unlabelled=unlabelled)

    def _per_row(self) -> dict[str, Any]:
        names = "y", "index", "positions", "groups", "noise", "sample_weight", "censored", "given_y"
        return {name: getattr(self, name) for name in names if np.ndim(getattr(self, name))}
