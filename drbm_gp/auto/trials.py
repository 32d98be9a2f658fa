"""One candidate as a model for the one fit of a GP."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int, PRNGKeyArray

from drbm_gp import gp
from drbm_gp.auto.candidates import Candidate
from drbm_gp.auto.maps import ByColumn
from drbm_gp.auto.views import Views
from drbm_gp.data.folds import Folds
from drbm_gp.deep_kernel.conditioning import embed
from drbm_gp.deep_kernel.fitting import Fit, fitting
from drbm_gp.deep_kernel.graphs import graphs_in, with_eigenmap
from drbm_gp.deep_kernel.model import DeepKernel
from drbm_gp.deep_kernel.networks import Then, apply
from drbm_gp.deep_kernel.recipes import Recipe
from drbm_gp.engine import plans
from drbm_gp.engine.rows import Rows
from drbm_gp.gp.inference import Targets

# An exact GP of more labels takes over a gigabyte, and gives way to this many inducing points.
_MOST_EXACT, _INDUCING = 4000, 1000
# ARD and fine-tuning have too many parameters for fewer labels, and ARD for more features.
_FEWEST_TO_TUNE, _MOST_ARD_FEATURES = 20, 200
# A `Table` takes time in proportion to its columns, and among more than this no single one matters.
_MOST_TABLE_COLUMNS = 96
# The features of the labelled rows are held whole, in float64: 800 MB.
_MOST_VALUES = 10**8
# ARD is fitted once for each fold, and gains little from more iterations.
_ARD_ITERATIONS = 40


class Contest(NamedTuple):
    """What the candidates are all tried on: labelled rows, and a fold for each, held out as a whole if `grouped`."""

    x: Rows
    y: Targets
    likelihood: gp.likelihoods.LeastSquares
    fold: Int[np.ndarray, " labels"]
    grouped: bool

    def select(self, rows: Int[np.ndarray, " rows"]) -> "Contest":
        return self._replace(x=self.x.select(rows), y=self.y[rows], fold=self.fold[rows])


def attempt(key: PRNGKeyArray, candidate: Candidate, views: Views, contest: Contest, tuning: Recipe) -> Fit | None:
    """The fit of a candidate; None if it does not suit the data. `tuning` is the recipe for one that is fine-tuned."""
    kernel = gp.kernels.named(candidate.kernel) if isinstance(candidate.kernel, str) else candidate.kernel
    view = views[candidate.view]
    if view is None or not _suits(candidate, view, contest):
        return None
    if isinstance(kernel, gp.kernels.Table) and isinstance(view, ByColumn):
        kernel = kernel.replace(categorical=view.categorical)
    if graphs_in(kernel):
        if (eigenmap := views.graph(view, candidate.neighbours)) is None:
            return None
        kernel = with_eigenmap(kernel, eigenmap)

    # What is not fine-tuned is applied once, and put back in front of the fitted model.
    fixed, network = view, None
    recipe = Recipe(ard=candidate.ard, max_iter=_ARD_ITERATIONS, quick=True)
    if candidate.fine_tune:
        fixed, network = (view.network, view.head) if isinstance(view, Then) else (None, view)
        recipe = tuning._replace(ard=candidate.ard)
    dtype = np.float64 if network is None else np.float32
    x = Rows((embed(fixed, contest.x, dtype),), dtype=dtype)
    # Only the mixture is calibrated.
    recipe = recipe._replace(
        validation_fraction=0.0, average=False, n_inducing=_INDUCING if len(x) > _MOST_EXACT else None
    )
    folds = Folds.of(contest.fold, contest.grouped)
    try:
        fit = plans.run(fitting(key, DeepKernel(network, kernel, contest.likelihood), x, contest.y, recipe, folds))
    except FloatingPointError:
        return None
    if not all(np.isfinite(part).all() for part in fit.held_out):
        return None
    return fit._replace(fitted=fit.fitted.replace(members=(fit.fitted.member.preceded_by(fixed),)))


def _suits(candidate: Candidate, view: Any, contest: Contest) -> bool:
    labels, columns = contest.x.shape
    width = jax.eval_shape(apply, view, np.zeros((1, columns))).shape[1]
    if (candidate.ard or candidate.fine_tune) and labels < _FEWEST_TO_TUNE:
        return False
    if candidate.ard:  # Classes say too little for a free length scale on every feature: there a `Table` does better.
        return contest.likelihood.additive and 1 < width <= _MOST_ARD_FEATURES
    return width <= _MOST_TABLE_COLUMNS if candidate.kernel == "table" else labels * width <= _MOST_VALUES
