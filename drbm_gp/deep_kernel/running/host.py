"""A fit outside a trace. The host checks the labels and pads them, and afterwards trims the result and raises."""

from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.sparse
from jaxtyping import Bool, PRNGKeyArray

from drbm_gp import gp
from drbm_gp._pytrees import leaves_of_type
from drbm_gp.data.folds import Folds
from drbm_gp.data.labels import number_groups
from drbm_gp.deep_kernel.fitted import Fitted, compact
from drbm_gp.deep_kernel.fitting.bounds import check_within
from drbm_gp.deep_kernel.fitting.finishing import Report
from drbm_gp.deep_kernel.fitting.problem import Custom, Problem, pose
from drbm_gp.deep_kernel.fitting.recipes import Recipe
from drbm_gp.deep_kernel.fitting.standardising import Masks
from drbm_gp.deep_kernel.fitting.streaming import can_stream, rows_at_once
from drbm_gp.deep_kernel.inference import where_rows
from drbm_gp.deep_kernel.model import DeepKernel
from drbm_gp.engine.compiling import make_room
from drbm_gp.engine.memory import padded, real_rows, require_bytes
from drbm_gp.engine.precision import check_spread, current_dtype
from drbm_gp.engine.rows import Rows
from drbm_gp.gp.inference import Targets

# The N×N arrays that are alive at once while the evidence is differentiated, besides those of the kernel's parts.
_SQUARE_ARRAYS = 6
# The N×M ones with inducing points.
_TALL_ARRAYS = 3


class Checked(NamedTuple):
    """The rows that are `known`, their targets and censoring, and their groups as numbers and as they were given."""

    x: Any
    y: Targets
    groups: Any
    given_groups: Any
    known: Bool[np.ndarray, " rows"]
    censored: Any

    def rows_for(self, model: DeepKernel, recipe: Recipe) -> Rows:
        """The rows in the dtype of the model's first part. Raises if the targets or the memory do not suit it."""
        model.likelihood.check_targets(self.y)
        check_within(model.likelihood.values(self.y), recipe.bounds)
        layout = model.likelihood.latent_layout(self.y).astype(current_dtype())
        check_gp_fits(model.kernel, layout, recipe.n_inducing, can_stream(model.likelihood))
        return Rows((self.x,), dtype=current_dtype() if model.network is None else np.float32)


def checked(x: Any, y: Any, known: Any, groups: Any, censored: Any, has_gaps: bool = False) -> Checked:
    """The arguments of a fit. Raises a `ValueError` if they do not go together. x may hold NaN if it `has_gaps`."""
    x, y = x.tocsr() if scipy.sparse.issparse(x) else np.asarray(x), np.asarray(y, float)
    known = np.ones(y.shape[:1], bool) if known is None else np.asarray(known)
    groups, censored = (None if part is None else np.asarray(part) for part in (groups, censored))
    check_shapes(x, y, known, groups, censored)
    if not known.any():
        raise ValueError("no row is known: a fit needs at least one label")
    if not known.all():
        x, y, groups, censored = jax.tree.map(lambda part: part[np.flatnonzero(known)], (x, y, groups, censored))
    if censored is not None and not np.isin(censored, (-1, 0, 1)).all():
        raise ValueError("censored must hold −1 for a target below its value, 1 for one above it, and else 0")
    if np.isinf(x.data if scipy.sparse.issparse(x) else x).any() if has_gaps else not np.isfinite(x.sum()):
        raise ValueError("x must be finite in every row that is known")
    numbers = None if groups is None else number_groups(groups, len(y))
    if numbers is not None and not numbers.any():
        raise ValueError("groups must hold at least two different values, so that one can be held out")
    return Checked(x, y, numbers, groups, known, censored)


def check_shapes(x: Any, y: Any, known: Any, groups: Any, censored: Any) -> None:
    """Raises a `ValueError` unless each has an entry for each row of the matrix x."""
    if x.ndim != 2 or y.shape[:1] != x.shape[:1]:
        raise ValueError(f"x must be a matrix with a y for each row; the shapes are {x.shape}, {y.shape}")
    if known.dtype != bool or known.shape != y.shape[:1]:
        raise ValueError(f"known must hold True or False for each of the {len(y)} rows, not {known.dtype}{known.shape}")
    if groups is not None and groups.shape != y.shape[:1]:
        raise ValueError(f"groups must have one value for each of the {len(y)} labels, not shape {groups.shape}")
    if censored is not None and (censored.shape not in (y.shape, y.shape[:1]) or censored.dtype == bool):
        raise ValueError(f"censored must hold −1, 0 or 1 for each target, not {censored.dtype}{censored.shape}")


def posed(
    key: PRNGKeyArray,
    model: DeepKernel,
    x: Rows,
    y: Targets,
    recipe: Recipe,
    folds: Folds | None = None,
    groups: Any = None,
    custom: Custom = Custom(),  # noqa: B008
    censored: Any = None,
) -> Problem:
    """`pose` for padded rows, all of which have a label. Without `folds` they are drawn, from whole `groups`."""
    make_room()
    if (recipe.n_inducing or 0) >= len(y):
        recipe = recipe._replace(n_inducing=None)
    if folds is not None and folds.samples is not None:  # Scans are not streamed.
        check_gp_fits(model.kernel, model.likelihood.latent_layout(y).astype(current_dtype()), recipe.n_inducing)
    problem = pose(key, model, *with_masks(model.likelihood, x, y, folds, groups, censored), recipe, custom)
    if problem.labels.fold.max() >= 0:
        return problem
    # Without held-out labels to stop it, only the paper's procedure fine-tunes.
    fine_tune = problem.recipe.fine_tune and not recipe.validation_fraction
    return problem._replace(grouped=False, recipe=problem.recipe._replace(fine_tune=fine_tune))


def with_masks(
    likelihood: gp.Likelihood, x: Rows, y: Targets, folds: Folds | None, groups: Any, censored: Any
) -> tuple[Rows, Targets, Masks]:
    """The rows and their targets, padded so that nearby numbers of labels share their programs."""
    check_spread(likelihood.location(y)[1])
    fold = samples = None
    if folds is not None:
        fold = padded(folds.numbers(len(y)) + 1, mode="constant") - 1
        groups = fold if folds.grouped else None
        samples = folds.samples
    groups, censored, samples = jax.tree.map(padded, (groups, censored if np.any(censored) else None, samples))
    masks = Masks(real_rows(len(y)), groups, fold, censored, samples)
    return x.select(padded(np.arange(len(y)))), padded(y).astype(current_dtype()), masks


def trimmed(fitted: Fitted, report: Report, rows: int) -> tuple[Fitted, Report]:
    """The result for the first rows, on the host. Raises a `FloatingPointError` if the fit failed."""
    if report.diverged:
        raise FloatingPointError("fine-tuning diverged: lower fine_tune_rate")
    check_evidence(report.log_evidence)
    report = jax.tree.map(lambda leaf: np.asarray(leaf).item() if np.ndim(leaf) == 0 else leaf, report)
    return compact(fitted), at_rows(report, np.ones(rows, bool))


def at_rows(report: Any, known: Bool[np.ndarray, " rows"]) -> Any:
    """A report on some labels, and on any padding after them, as one on all the rows, of which these are known."""
    place = np.cumsum(known) - 1
    held_out = where_rows(known, jax.tree.map(lambda part: part[place], report.held_out), np.nan)
    return report._replace(held_out=held_out, outliers=where_rows(known, report.outliers[place], False))


def kept_rows(report: Any) -> Bool[np.ndarray, " rows"]:
    """The labels that the GPs have: all but the outliers. One of several targets leaves a gap in its row."""
    return ~report.outliers if report.outliers.ndim == 1 else np.ones(len(report.outliers), bool)


def of_kept(report: Any) -> gp.Moments:
    """The held-out moments of those."""
    return gp.Moments._make(part[kept_rows(report)] for part in report.held_out)


def check_evidence(log_evidence: Any) -> None:
    """Raises a `FloatingPointError` unless it is finite."""
    if not np.isfinite(log_evidence):
        raise FloatingPointError(
            "the kernel matrix is not positive definite: use precision='float64', or a lower fine_tune_rate"
        )


def gp_bytes(kernel: gp.Kernel, y: np.ndarray, n_inducing: int | None = None) -> int:
    """About what a GP on these targets needs; they have a column for each latent function, if there are several."""
    n, functions = len(y), y.size // len(y)
    m = min(n_inducing or n, n)
    squares = _SQUARE_ARRAYS + _arrays_of(kernel) + 2 * (functions - 1)
    return y.itemsize * m * (squares * m + (_TALL_ARRAYS * n if n_inducing else 0))


def check_gp_fits(kernel: gp.Kernel, y: np.ndarray, n_inducing: int | None, streams: bool = False) -> None:
    """Raises `MemoryError` with the estimate and the alternative. A fit that `streams` holds only some of the rows."""
    held = y[: rows_at_once(n_inducing)] if streams and n_inducing else y
    model = f"a GP with {n_inducing:,} inducing points" if n_inducing else "an exact GP"
    remedy = "lower n_inducing" if n_inducing else "set n_inducing=1000"
    require_bytes(gp_bytes(kernel, held, n_inducing), f"{model} on {len(y):,} labels", f"{remedy}, or use fewer labels")


def _arrays_of(kernel: Any) -> int:
    """The matrices that a kernel and its parts hold for their gradient."""
    fields = [value for value in vars(kernel).values() if isinstance(value, gp.Kernel)]
    return sum(map(_arrays_of, leaves_of_type(fields, gp.Kernel))) or kernel.square_arrays
