"""A regression through inducing points on any number of labels, in memory that does not grow with them.

Labels enter its posterior only through the Gram matrix of [Φ y]. So a sample of them stays as it is, to be held out,
and M + 1 rows with the same Gram matrix stand for the others of each fold.
"""

import math
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from drbm_gp import gp
from drbm_gp.deep_kernel.fitting.inducing import low_rank
from drbm_gp.deep_kernel.fitting.labels import Labels
from drbm_gp.deep_kernel.fitting.validation import Validated, validate
from drbm_gp.deep_kernel.inference import Prior, is_held_out, where_rows
from drbm_gp.deep_kernel.model import DeepKernel
from drbm_gp.deep_kernel.networks import Features
from drbm_gp.engine.rows import Rows

# The most numbers of Φ that are held at once: 128 MiB.
_MOST_VALUES = 2**24


def rows_at_once(points: int) -> int:
    return max(_MOST_VALUES // points, points)


def can_stream(likelihood: gp.Likelihood) -> bool:
    """Whether every label has the same normal noise."""
    return type(likelihood) is gp.likelihoods.Gaussian


def is_streamed(likelihood: gp.Likelihood, x: Any, labels: Labels, points: int) -> bool:
    """A trace has its rows on the device already."""
    return can_stream(likelihood) and isinstance(x, Rows) and labels.samples is None and len(x) > rows_at_once(points)


def validate_streamed(
    model: DeepKernel, x: Rows, basis: Features, labels: Labels, held_out: gp.Moments | None, **options: bool
) -> Validated:
    """`validate`, with the same posterior and evidence. Unless it is given, only the sample is held out."""
    is_given = held_out is not None and labels.known & is_held_out(gp.Moments(*held_out))
    sample = labels._replace(rank=np.where(is_given, -1, labels.rank)).sample(rows_at_once(len(basis)))
    others = labels.known.copy()
    others[sample] = False
    K, mean = _prior(model, x.select(sample), basis)
    own = labels.select(sample)._replace(y=labels.y[sample] - mean)
    parts = [(K.features, K.residual, own)]
    for fold in np.unique(labels.fold[others]):
        rows, residual = _summary(model, x, basis, labels.y, np.flatnonzero(others & (labels.fold == fold)))
        same = np.ones(len(rows), own.fold.dtype)
        parts.append((rows[:, :-1], residual, Labels(rows[:, -1], same > 0, fold * same, same)))
    features, residual, short = jax.tree.map(lambda *some: np.concatenate(some), *parts)
    prior = Prior(gp.LowRank(features, residual, K.whitening))

    if held_out is None:
        left_out = validate(model.likelihood, prior, short, None, grouped=options["grouped"]).held_out
        held_out = gp.Moments(*np.full((2, len(labels.y)), np.nan, labels.y.dtype))
        held_out.mean[sample] = left_out.mean[: len(sample)] + mean
        held_out.variance[sample] = left_out.variance[: len(sample)]
    place = np.resize(sample, len(short.y))
    in_sample = gp.Moments(held_out.mean[place] - (labels.y[place] - short.y), held_out.variance[place])
    found = validate(
        model.likelihood, prior, short, where_rows(np.arange(len(place)) < len(sample), in_sample, np.nan), **options
    )
    # Each row of a regression has the normal density's constant, and the short ones are fewer.
    constant = (labels.known.sum() - short.known.sum()) * math.log(2 * math.pi * _noise(model)) / 2
    inference = found.inference._replace(log_evidence=found.inference.log_evidence - constant)
    return found._replace(inference=inference, held_out=where_rows(labels.known, gp.Moments(*held_out), np.nan))


def _prior(model: DeepKernel, x: Rows, basis: Features) -> tuple[Any, Any]:
    """The low-rank covariance of some rows, and their prior mean."""
    K, mean, _ = low_rank(model, x, basis)
    return K, 0.0 if mean is None else mean


def _noise(model: Any) -> float:
    return float(model.likelihood.noise)


def _summary(
    model: DeepKernel, x: Rows, basis: Features, y: np.ndarray, rows: np.ndarray
) -> tuple[Float[np.ndarray, "m+1 m+1"], Float[np.ndarray, " m+1"]]:
    """Rows of [Φ y] with the Gram matrix of these, and residual variances with their sum."""
    gram, residual = np.zeros((len(basis) + 1,) * 2), 0.0
    for block in np.array_split(rows, math.ceil(len(rows) / rows_at_once(len(basis)))):
        K, mean = _prior(model, x.select(block), basis)
        both = np.column_stack([K.features, y[block] - mean]).astype(float, copy=False)
        gram, residual = gram + both.T @ both, residual + float(K.residual.sum(dtype=float))
    values, vectors = np.linalg.eigh(gram)
    return (vectors * np.sqrt(values.clip(min=0))).T.astype(y.dtype), np.full(len(gram), residual / len(gram), y.dtype)
