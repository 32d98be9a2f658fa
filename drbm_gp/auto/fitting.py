"""The stages of the automatic fit, in order: a model for each family, its held-out predictions, and their weights."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int, PRNGKeyArray

from drbm_gp import gp
from drbm_gp._pytrees import namespace, stacked
from drbm_gp.auto.hyperparameters import Chosen, choose, with_tuned
from drbm_gp.auto.stacking import RIDGE, stack
from drbm_gp.auto.views import Family, Views
from drbm_gp.auto.weighing import weigh
from drbm_gp.deep_kernel.fitted import Fitted, Member
from drbm_gp.deep_kernel.fitting import inducing
from drbm_gp.deep_kernel.fitting.finishing import MOST_KEPT
from drbm_gp.deep_kernel.fitting.labels import Labels
from drbm_gp.deep_kernel.fitting.recipes import Recipe
from drbm_gp.deep_kernel.fitting.standardising import Masks, standardise
from drbm_gp.deep_kernel.fitting.surroundings import in_own_units, view_of
from drbm_gp.deep_kernel.fitting.validation import Validated, validate
from drbm_gp.deep_kernel.inference import Targets, is_held_out, where_rows
from drbm_gp.deep_kernel.model import DeepKernel, prior_at
from drbm_gp.deep_kernel.networks import Features, Inputs, apply
from drbm_gp.engine.stages import for_each, over_rows, possibly, stage, take

# With more labels, these many choose the candidates that are then given all.
_LABELS_TO_SCREEN_ON = 1024
# An exact GP of more labels takes over a gigabyte, and gives way to this many inducing points.
_MOST_EXACT = 4000
_INDUCING = 1000
# Groups are fewer than labels and of uneven sizes, so a smaller share of them is held out at a time.
FOLDS = 5
FOLDS_OF_GROUPS = 10
# A `Table` averages over many kernels already, and is held back less than the others.
_TABLE_RIDGE = 10.0
# A line gives way to the labels' mean once its own deviation is over twenty times theirs.
_PRIOR_WEIGHT = 0.002


class Report(NamedTuple):
    """How an automatic fit went, as arrays. The candidates are in the order of `Views.names`.

    Attributes:
      weights: of the candidates.
      log_evidence: log p(y | x) of each, for the labels that it was given.
      each: the held-out moments of each, along a last axis; NaN for a label that it was not given.
      held_out: the mixture's standardised latent moments of each label, with weights that were chosen without it.
      loss: the mean squared error of those.
      has_skill: whether that beats a constant's.
      outliers: which rows were taken for outliers.
    """

    weights: Float[Any, " candidates"]
    log_evidence: Float[Any, " candidates"]
    each: gp.Moments
    held_out: gp.Moments
    loss: Any
    has_skill: Any
    outliers: Bool[Any, " rows"]


def inducing_for(labels: int, n_inducing: int | None = None) -> int | None:
    """The number of inducing points for this many labels, and None for an exact GP."""
    count = n_inducing or (_INDUCING if labels > _MOST_EXACT else labels)
    return count if count < labels else None


def solve(
    key: PRNGKeyArray,
    views: Views,
    likelihood: gp.likelihoods.LeastSquares,
    x: Any,
    y: Targets,
    masks: Masks,
    recipe: Recipe,
) -> tuple[Fitted, Report]:
    """The fit to the scaled rows x: an array, or on the host `Rows`.

    Of the recipe, only `n_inducing`, `adapt_targets` and `bounds` count.
    """
    grouped, n_inducing, first = masks.groups is not None, recipe.n_inducing, views.maps[0]
    recipe = recipe._replace(validation_fraction=1 / (FOLDS_OF_GROUPS if grouped else FOLDS))
    targets = standardise(
        key, DeepKernel(likelihood=likelihood), functools.partial(view_of, first, x), y, masks, recipe
    )
    views, chosen = with_tuned(key, views, likelihood, x, targets, grouped)
    labels, families = targets.labels, dict(enumerate(views.families))
    ridges = np.array([_ridge(family, likelihood) for family in views.families])

    few = labels.sample(_LABELS_TO_SCREEN_ON)
    features = _features(views, families, take(x, few), y.dtype)
    untuned = {number: family for number, family in families.items() if number not in chosen}
    found = choose(key, untuned, likelihood, features, targets._replace(labels=labels.select(few)), grouped)
    chosen |= {number: own._replace(held_out=_at_rows(own.held_out, few, len(y))) for number, own in found.items()}
    bases, results = features, _conditioned(families, chosen, features, None, labels, few, grouped)

    if len(few) < len(y) or n_inducing:
        screened = stack(stacked([result.held_out.mean for result in results.values()]), labels.y, ridges)
        families = {number: family for number, family in families.items() if possibly(screened[number] > 0)}
        features = _features(views, families, x, y.dtype)
        points = jax.tree.map(lambda f: _inducing_points(key, f, labels, n_inducing), features) if n_inducing else None
        bases = points or features
        results |= _conditioned(families, chosen, features, points, labels, labels.sample(len(y)), grouped)

    each = stacked([result.held_out for result in results.values()])
    noises, log_evidence = stacked([(r.calibration.noise, r.inference.log_evidence) for r in results.values()])
    competing = where_rows(np.isin(list(results), list(families)), each, np.nan)
    link = {} if likelihood.additive else {"mean": targets.mean}
    weighed = weigh(
        likelihood.replace(**link), competing, noises, ridges, labels, grouped=grouped, exact=not n_inducing
    )
    log_evidence += targets.log_jacobian

    def member(number: int, family: Family) -> Member:
        model, f, result = chosen[number].model, features[family.view], results[number]
        model = DeepKernel(views.maps[family.view], model.kernel, model.likelihood.replace(**link))
        kept = f if n_inducing and f.size <= MOST_KEPT else None
        conditioned = bases[family.view], result.posterior, kept, result.inference.jitter, log_evidence[number]
        return Member(model, *conditioned, samples=labels.samples)

    members = tuple(member(number, family) for number, family in families.items())
    fitted = Fitted.of(members[0], labels.y, calibration=weighed.calibration, usual_error=weighed.usual_error)
    fitted = fitted.replace(members=members, weights=weighed.weights[np.array(list(families))], scaling=views.scaling)
    fitted = fitted.replace(prior_weight=_PRIOR_WEIGHT if likelihood.additive else None)
    report = Report(
        weights=weighed.weights,
        log_evidence=log_evidence,
        each=gp.Moments._make(namespace(part).moveaxis(part, 0, -1) for part in each),
        held_out=targets.of_measured(weighed.held_out),
        loss=weighed.score.loss,
        has_skill=weighed.score.has_skill,
        outliers=targets.outlier_sizes != 0,
    )
    return in_own_units(fitted, targets, weighed.held_out, x, first, first), report


def _ridge(family: Family, likelihood: gp.Likelihood) -> float:
    ridge = _TABLE_RIDGE if isinstance(family.kernel, gp.kernels.Table) else RIDGE
    return ridge if likelihood.additive else ridge / family.favour


def _features(views: Views, families: dict[int, Family], x: Any, dtype: Any) -> tuple[Any, ...]:
    """Those under each view that these families use, and None for any other."""
    used = {family.view for family in families.values()}
    found = over_rows(_under_each, {number: views.maps[number] for number in used}, x)
    return tuple(found[number].astype(dtype) if number in used else None for number in range(len(views.maps)))


def _under_each(maps: dict[int, Any], x: Inputs) -> dict[int, Features]:
    return {number: apply(view, x) for number, view in maps.items()}


def _inducing_points(key: PRNGKeyArray, f: Features, labels: Labels, count: int) -> Features:
    """Rows, and not centres, since a feature may be the code of a category."""
    rows = labels.sample(2 * inducing.ROWS_PER_INDUCING_POINT * count)
    return f[rows[inducing.spread_out(key, f[rows], labels.known[rows], count=count)]]


def _conditioned(
    families: dict[int, Family],
    chosen: dict[int, Chosen],
    features: tuple[Any, ...],
    points: tuple[Any, ...] | None,
    labels: Labels,
    rows: Int[Any, " some"],
    grouped: bool,
) -> dict[int, Validated]:
    """Each family's GP given the labels of these rows, whose features those are. Its `held_out` is for all the rows."""
    models = [chosen[number].model for number in families]
    views = tuple(family.view for family in families.values())
    given = models, features, points, labels.select(rows)
    results = for_each(_condition, len(models), *given, views=views, grouped=grouped)

    def with_held_out(result: Validated, own: Any) -> Validated:
        held_out = _at_rows(result.held_out, rows, len(labels.y))
        if own is not None:
            held_out = where_rows(is_held_out(held_out) & is_held_out(gp.Moments(*own)), gp.Moments(*own), held_out)
        return result._replace(held_out=held_out)

    return {n: with_held_out(result, chosen[n].held_out) for n, result in zip(families, results, strict=True)}


@stage
def _condition(
    i: Any, models: Sequence[DeepKernel], features: Any, points: Any, labels: Labels, *, views: Any, grouped: bool
) -> Validated:
    """That of the i-th model. They are all one program, which is compiled once."""

    def prior(model: DeepKernel, view: int) -> Any:
        return model.likelihood, prior_at(model, features[view], None if points is None else points[view])

    branches = [functools.partial(prior, model, view) for model, view in zip(models, views, strict=True)]
    likelihood, chosen = jax.lax.switch(i, branches)
    return validate(likelihood, chosen, labels, None, grouped=grouped)


def _at_rows(moments: Any, rows: Int[Any, " some"], count: int) -> Any:
    """The moments of some rows as those of all, with NaN for the others."""
    if moments is None or len(rows) == count:
        return moments
    xp = namespace(moments, rows)
    order = xp.argsort(rows)
    place = order[xp.searchsorted(rows[order], xp.arange(count)).clip(max=len(rows) - 1)]
    return where_rows(rows[place] == xp.arange(count), gp.Moments._make(part[place] for part in moments), np.nan)
