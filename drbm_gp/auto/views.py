"""Views of the inputs, learnt from all the rows and from no label."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jaxtyping import Array, Float, Int
from sklearn.utils.extmath import randomized_svd

from drbm_gp._pytrees import Module, static
from drbm_gp.data.scaling import Scaling
from drbm_gp.data.survey import INDICATOR_SCALE
from drbm_gp.deep_kernel.networks import Features, Inputs, Then
from drbm_gp.engine.rows import Rows, call_on_rows
from drbm_gp.gp.graphs import Projection, unit_length

Columns = Float[Array | np.ndarray, " columns"] | float

# The rows that views are learnt from; the components that they keep, all and leading; and the knots of a rank.
_SAMPLE_ROWS, _COMPONENTS, _LEADING, _QUANTILES = 5000, 30, 12, 33


class Rescale(Module):
    """(u − shift) / scale, at unit length if `unit`. u is x, or for `counts` log(1 + 1000 x / Σx)."""

    shift: Columns
    scale: Columns
    counts: bool = static(default=False)
    unit: bool = static(default=False)

    def __call__(self, x: Inputs) -> Features:
        if self.counts:
            x = jnp.maximum(x, 0)
            x = jnp.log1p(1000 * x / jnp.maximum(x.sum(axis=1, keepdims=True), 1))
        x = (x - self.shift) / self.scale
        return unit_length(x) if self.unit else x


class Ranks(Module):
    """Each column's rank in [−½, ½], ties at their middle, plus x/50 so that rows beyond the data stay beyond it."""

    quantiles: Float[Array | np.ndarray, "levels columns"]

    def __call__(self, x: Inputs) -> Features:
        levels = jnp.linspace(-0.5, 0.5, len(self.quantiles))
        rank = jax.vmap(lambda x, q: jnp.interp(x, q, levels), 1, 1)
        return (rank(x, self.quantiles) - rank(-x, -self.quantiles[::-1])) / 2 + x / 50


class Logs(Module):
    """asinh(x / knee): a logarithm that passes smoothly through 0."""

    knee: Columns

    def __call__(self, x: Inputs) -> Features:
        return jnp.arcsinh(x / self.knee)


class Profiles(Module):
    """Each row less its own mean, at unit length: a spectrum without its baseline and its gain."""

    used: Float[Array | np.ndarray, " columns"]

    def __call__(self, x: Inputs) -> Features:
        return unit_length((x - jnp.sum(x * self.used, axis=1, keepdims=True) / self.used.sum()) * self.used)


class ByColumn(Module):
    """One feature for each column of a table: first the `numbers`, and then the code of each block of indicators.

    A number is the mean of its z-score and its normal score, so that a long tail neither dominates nor is lost.
    """

    numbers: Int[Any, " numbers"]
    standard: Rescale
    quantiles: Float[Any, "levels numbers"]
    scores: Float[Any, "levels numbers"]
    blocks: tuple[tuple[int, int], ...] = static()

    def __call__(self, x: Inputs) -> Features:
        values = x[:, self.numbers]
        scores = jax.vmap(jnp.interp, 1, 1)(values, self.quantiles, self.scores)
        codes = [jnp.argmax(x[:, start:stop], axis=1, keepdims=True) for start, stop in self.blocks]
        return jnp.hstack([(self.standard(values) + scores) / 2, *codes])

    @property
    def categorical(self) -> tuple[int, ...]:
        """The features that are codes."""
        return tuple(range(len(self.numbers), len(self.numbers) + len(self.blocks)))


class Views:
    """Our views of some rows, by name. Each is learnt when it is first asked for, and is None if it does not suit.

    The rows are what `scaling` gives. Whoever wants the view `network` sets it: a scaling, and then a pretrained DBN.
    """

    NAMES = (
        "scaled", "half whitened", "whitened", "leading", "bits", "ranks", "logs", "shapes", "profiles", "directions",
        "leading directions", "columns", "network",
    )  # fmt: skip

    def __init__(self, rows: Rows, kind: str, scaling: Scaling) -> None:
        self.rows = rows
        self.sample = x = rows.spread(_SAMPLE_ROWS)
        self.network: Then | None = None
        self.kind = kind
        # A measurement that varies only outside the sample has no scale. Words and pixels share theirs.
        has_no_scale = (np.ptp(x, axis=0) == 0) & (kind not in ("words", "images"))
        self._constant = constant = np.isinf(scaling.scale) | has_no_scale
        self._blocks = () if scaling.coding is None else scaling.coding.blocks
        # An indicator is a fraction where its category was missing.
        self._bits = np.all((x == 0) | (x == 1), axis=0) | constant | scaling.is_indicator
        self._counts = bool(kind == "words" and not self._bits.all() and x.min() >= 0 and not np.any(x % 1))
        self._wide = np.sum(~constant) > 3

    def __getitem__(self, view: str | Callable[[Any], Any]) -> Any:
        return getattr(self, view.replace(" ", "_")) if isinstance(view, str) else view(self.sample)

    @functools.cached_property
    def scaled(self) -> Rescale:
        """Standardised columns. Words and pixels keep their sizes, and a rare category is no further than others."""
        x = self._of(Rescale(0.0, 1.0, True)) if self._counts else self.sample
        scale = np.where(self._bits, INDICATOR_SCALE, x.std(axis=0))
        if self.kind in ("words", "images"):
            scale = np.full_like(scale, np.sqrt(x.var(axis=0).mean()))
        return Rescale(x.mean(axis=0), self._ignoring(scale), self._counts)

    @functools.cached_property
    def half_whitened(self) -> Then | None:
        """The 30 leading principal components, each divided by the root of its standard deviation."""
        return self._components(self.scaled, self._axes, _COMPONENTS, 0.5)

    @functools.cached_property
    def whitened(self) -> Then | None:
        """The same at unit variance."""
        return self._components(self.scaled, self._axes, _COMPONENTS, 1.0)

    @functools.cached_property
    def leading(self) -> Then | None:
        """The first 12 of those."""
        return self._components(self.scaled, self._axes, _LEADING, 1.0) if len(self._axes[1]) > _LEADING else None

    @property
    def bits(self) -> Rescale | None:
        """The values as they are, if all are 0 or 1."""
        return Rescale(0 * self._bits, self._ignoring(np.ones(len(self._bits)))) if self._bits.all() else None

    @functools.cached_property
    def ranks(self) -> Then | None:
        """For measurements."""
        if self._bits.all() or self.kind in ("words", "images"):
            return None
        return Then(self.scaled, Ranks(np.quantile(self._of(self.scaled), np.linspace(0, 1, _QUANTILES), axis=0)))

    @functools.cached_property
    def columns(self) -> ByColumn | None:
        """For tables and signals."""
        is_number = ~self._constant
        for start, stop in self._blocks:
            is_number[start:stop] = False
        if self.kind in ("words", "images") or not (is_number.any() or self._blocks):
            return None
        x = self.sample[:, is_number]
        quantiles = np.quantile(x, np.linspace(0, 1, _QUANTILES), axis=0)
        # Ties take the middle of their ranks.
        ranks = (np.mean(x[:, None] < quantiles, axis=0) + np.mean(x[:, None] <= quantiles, axis=0)) / 2
        standard = Rescale(x.mean(axis=0), np.where(self._bits[is_number], INDICATOR_SCALE, x.std(axis=0)))
        scores = np.where(
            self._bits[is_number],
            (quantiles - standard.shift) / standard.scale,
            scipy.special.ndtri(ranks.clip(0.005, 0.995)),
        )
        return ByColumn(np.flatnonzero(is_number), standard, quantiles, scores, self._blocks)

    @functools.cached_property
    def logs(self) -> Then | None:
        """For measurements: half-whitened components of their standardised logarithms."""
        if self.ranks is None:
            return None
        logs = Logs(np.median(np.abs(self.sample), axis=0) / 10 + self.sample.std(axis=0) / 1000 + self._constant)
        x = self._of(logs)
        view = Then(logs, Rescale(x.mean(axis=0), self._ignoring(x.std(axis=0))))
        return self._components(view, _principal(self._of(view)), _COMPONENTS, 0.5)

    @functools.cached_property
    def profiles(self) -> Then | None:
        """For signals: half-whitened components of their `Profiles`."""
        if self.kind != "signals":
            return None
        view = Profiles(1.0 * ~self._constant)
        return self._components(view, _principal(self._of(view)), _COMPONENTS, 0.5)

    @functools.cached_property
    def shapes(self) -> Rescale | None:
        """Each row at unit length, without centring: what is left of it apart from its strength. For words, tf-idf."""
        if self.kind == "words":
            scale = 1 / (1 + np.log((len(self.sample) + 1) / (np.count_nonzero(self.sample, axis=0) + 1)))
        else:
            scale = np.abs(self.sample).mean(axis=0)
        return Rescale(0 * scale, self._ignoring(scale), self._counts, unit=True) if self._wide else None

    @functools.cached_property
    def directions(self) -> Then | None:
        """For words and images, half-whitened components of their shapes, at unit length."""
        if self.shapes is None or self.kind not in ("words", "images"):
            return None
        return self._components(self.shapes, _principal(self._of(self.shapes)), _COMPONENTS, 0.5, unit=True)

    @functools.cached_property
    def leading_directions(self) -> Then | None:
        """The first 12 half-whitened components, where clusters show: at unit length, unless there are no more."""
        if not self._wide:
            return Then(self.scaled, None)
        return self._components(self.scaled, self._axes, _LEADING, 0.5, unit=self.leading is not None)

    @functools.cached_property
    def _axes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return _principal(self._of(self.scaled))

    def _components(self, under: Any, found: Any, count: int, power: float, unit: bool = False) -> Then | None:
        mean, deviations, axes = found
        if len(deviations) < 2:
            return None
        return Then(under, Projection(mean, axes[:, :count] / deviations[:count] ** power, unit=unit))

    def _of(self, view: Any) -> np.ndarray:
        return call_on_rows(view, Rows((self.sample,), dtype=np.float64))

    def _ignoring(self, scale: np.ndarray) -> np.ndarray:
        return np.where(self._constant, np.inf, np.where(scale > 0, scale, 1))


def _principal(x: Float[np.ndarray, "rows columns"]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean, and the deviations and axes of the leading components that are more than rounding."""
    _, values, axes = randomized_svd(x - x.mean(axis=0), min(_COMPONENTS, *x.shape), random_state=0)
    real = values > 1e-6 * values[0]
    return x.mean(axis=0), values[real] / np.sqrt(len(x)), axes[real].T
