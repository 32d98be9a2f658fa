"""What a campaign's runs say beyond their outcomes: where nothing has been tried, and where runs fail."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from drbm_gp import deep_kernel, gp
from drbm_gp._pytrees import leaves_of_type, namespace
from drbm_gp.campaigns.coordinates import Coordinates
from drbm_gp.campaigns.failures import fit_success
from drbm_gp.data.columns import Encoded
from drbm_gp.data.goals import Goals
from drbm_gp.deep_kernel import Aim, Fitted, Separate
from drbm_gp.deep_kernel.acquisition.misfit import Misfit
from drbm_gp.deep_kernel.fitted import parts_of
from drbm_gp.deep_kernel.inference import Known
from drbm_gp.deep_kernel.prediction.evaluation import computing
from drbm_gp.engine.stages import possibly

# A gain under this share of the best outcome's lead over the median is not worth another run.
_LEAST_GAIN = 0.05


class Runs(NamedTuple):
    """Encoded `rows`, of which the `known` are no padding, some `worked` and some `failed`; and their `coordinates`.

    In a space, each category may have its best in another part of the ranges. In a pool, seeking that found fewer of
    the best rows, so there the misfit is not `by_category`.
    """

    rows: Encoded
    known: Known
    worked: Known
    failed: Known
    coordinates: Coordinates
    by_category: bool = True


def without_lines(fitted: Fitted | Separate) -> Fitted | Separate:
    """A mixture without the GPs whose kernel has a linear term, if it has others.

    A line's best is always in a corner of a space. With them, the first batches were spent there.
    """
    if isinstance(fitted, Separate):
        return jax.tree.map(without_lines, fitted, is_leaf=lambda part: isinstance(part, Fitted))
    is_line = np.array([bool(leaves_of_type(member.model.kernel, gp.kernels.Linear)) for member in fitted.members])
    weights = namespace(fitted.weights).where(is_line & (fitted.weights @ ~is_line > 0), 0, fitted.weights)
    kept = np.flatnonzero([possibly(weight > 0) for weight in weights])
    return fitted.replace(members=tuple(fitted.members[i] for i in kept), weights=weights[kept] / weights.sum())


def aim_after(
    fitted: Fitted | Separate,
    goals: Goals,
    values: Float[Any, "labels targets"],
    errors: Any = None,
    runs: Runs | None = None,
) -> Aim:
    """For a model with these `values` at its labels, and held-out squared `errors` over the labels' variances."""
    xp, gains = namespace(values), goals.signs * goals.objectives(values)
    margin = _LEAST_GAIN * (xp.nanmax(gains, axis=0) - xp.nanmedian(gains, axis=0))
    aim, first = deep_kernel.aim(fitted, goals, values).replace(margin=margin), parts_of(fitted)[0]
    if runs is None:
        return aim
    if runs.coordinates.width and possibly(runs.failed.any()):
        aim = aim.replace(success=fit_success(runs.coordinates, runs.rows, runs.worked, runs.failed))
    coordinates = runs.coordinates if runs.by_category else runs.coordinates.of_numbers()
    if not (first.likelihood.additive and coordinates.width):
        return aim
    with computing(first, runs.rows):
        return aim.replace(misfit=Misfit.of(coordinates, runs.rows, runs.known, errors))
