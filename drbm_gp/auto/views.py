"""What a fit needs of the unlabelled rows, as one pytree: the views that suit them, and the kernels to try on each."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import scipy.sparse

from drbm_gp import gp
from drbm_gp._pytrees import Module, static
from drbm_gp.auto.candidates import Candidate, Effort, at_effort
from drbm_gp.auto.learning import ViewLearner
from drbm_gp.auto.maps import ByColumn
from drbm_gp.data.columns import Columns
from drbm_gp.data.rules import Rules
from drbm_gp.data.scaling import Scaling
from drbm_gp.data.survey import survey, with_gaps_filled
from drbm_gp.deep_kernel.fitting.recipes import Recipe
from drbm_gp.deep_kernel.graphs import graphs_in, tabulated, with_eigenmap
from drbm_gp.deep_kernel.model import DeepKernel
from drbm_gp.deep_kernel.networks import as_network, width_of
from drbm_gp.engine.rows import as_dense

# Among more features than this, a few labels cannot give each a length scale.
_MOST_ARD_FEATURES = 200
# A `Table` takes time in proportion to its columns, and among more than this no single one matters.
_MOST_TABLE_COLUMNS = 96
# A view's features of the labelled rows are held whole, in float64: 800 MB.
_MOST_VALUES = 10**8


class Family(Module):
    """A `Candidate` that suits the rows: the GPs with this kernel on the view with this number."""

    kernel: gp.Kernel
    view: int = static()
    name: str = static()
    ard: bool = static()
    fine_tune: bool = static()
    needs_structure: bool = static()
    favour: float = static()


class Views(Module):
    """What `fit` tries.

    Attributes:
      maps: the views, each from scaled rows to features. The first is for the pilot GP, which chooses the warp.
      families: the candidates that suit the rows.
      tuning: the recipe for those that are fine-tuned.
      scaling: from rows to what the maps take; None takes them as they are.
    """

    maps: tuple[Any, ...]
    families: tuple[Family, ...]
    tuning: Recipe = Recipe()
    scaling: Scaling | None = None

    @property
    def names(self) -> list[str]:
        """Those of the candidates, in the order in which a `Report` has them."""
        return [family.name for family in self.families]


def learn_views(
    rows: Any,
    effort: Effort = "medium",
    candidates: Sequence[Candidate] | None = None,
    categorical: Collection[int] = (),
) -> Views:
    """Learns, on the host and from no label, the views of a matrix of numbers. It may be sparse, and NaN is a gap.

    `effort` and `candidates` are as for `AutoGPRegressor`. No network is trained: give your own as a candidate's view.
    The `categorical` columns hold codes: 0, 1, and so on.

    >>> from drbm_gp import auto
    >>> auto.learn_views(np.linspace(0, 6, 30)[:, None], "low").names
    ['linear on scaled', 'gaussian on scaled']
    """
    rows = rows.tocsr() if scipy.sparse.issparse(rows) else np.asarray(rows)
    if rows.ndim != 2 or not min(rows.shape) or rows.dtype.kind not in "biuf":
        raise ValueError(f"the rows must be a matrix of numbers, not {rows.dtype}{rows.shape}: see `data.Columns`")
    if np.isinf(rows.data if scipy.sparse.issparse(rows) else rows).any():
        raise ValueError("the rows must be finite, or NaN where a value is missing")
    scaling, kind = survey([rows], Columns({int(j): _levels(rows, j) for j in categorical}, [], {}), Rules(), "raw")
    scaling = with_gaps_filled(scaling, [rows]).replace(dtype="float64")
    learner = ViewLearner(scaling.rows(rows), kind, scaling)
    return views_for(learner, at_effort(effort, candidates), n_labels=1).replace(scaling=scaling)


def _levels(rows: Any, column: int) -> list[str]:
    if not 0 <= column < rows.shape[1]:
        raise ValueError(f"categorical names column {column}, and the rows have {rows.shape[1]}")
    codes = as_dense(rows[:, [column]])
    codes = np.unique(codes[~np.isnan(codes)])
    if not np.array_equal(codes, np.arange(len(codes))):
        raise ValueError(f"categorical column {column} must hold the codes 0, 1, and so on, with none left out")
    return list(map(str, range(len(codes))))


def views_for(learner: ViewLearner, candidates: Sequence[Candidate], n_labels: int) -> Views:
    """Those that these candidates need. Raises a `ValueError` if none of them suits the rows."""
    # Spectra are nearly linear in their weaker components, which a kernel sees only once they are whitened.
    maps = [(learner.whitened if learner.kind == "signals" else None) or learner.scaled]
    families = []
    for candidate in candidates:
        if (model := _model_of(candidate, learner, n_labels)) is None:
            continue
        if not any(model.network is view for view in maps):
            maps.append(model.network)
        number = [model.network is view for view in maps].index(True)
        traits = candidate.name, candidate.ard, candidate.fine_tune, candidate.needs_structure, candidate.favour
        families.append(Family(model.kernel, number, *traits))
    if not families:
        raise ValueError("none of the candidates suits this data")
    return Views(tuple(maps), tuple(families))


def _model_of(candidate: Candidate, learner: ViewLearner, n_labels: int) -> DeepKernel | None:
    """A candidate's view and kernel; None if it does not suit the rows."""
    if not 0 < candidate.favour < np.inf:
        raise ValueError(f"a candidate's favour must be above 0, not {candidate.favour!r}")
    kernel = gp.kernels.named(candidate.kernel) if isinstance(candidate.kernel, str) else candidate.kernel
    if (view := as_network(learner[candidate.view], candidate.fine_tune)) is None:
        return None
    width = width_of(view, learner.rows.shape[1])
    is_table = isinstance(kernel, gp.kernels.Table)
    if n_labels * width > _MOST_VALUES or (is_table and width > _MOST_TABLE_COLUMNS):
        return None
    if candidate.ard and not 1 < width <= _MOST_ARD_FEATURES:
        return None
    if is_table and isinstance(view, ByColumn):
        kernel = kernel.replace(categorical=view.categorical)
    if not graphs_in(kernel):
        return DeepKernel(view, kernel)
    eigenmap = learner.graph(view, candidate.neighbours)
    return None if eigenmap is None else tabulated(DeepKernel(view, with_eigenmap(kernel, eigenmap)))
