"""Views of the inputs, learnt from all the rows and from no label."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.special
import sklearn
from jaxtyping import Float
from sklearn.utils.extmath import randomized_svd

from drbm_gp.auto.maps import ByColumn, Clusters, Logs, Profiles, Ranks, Rescale, Topics
from drbm_gp.data.scaling import Scaling
from drbm_gp.data.survey import INDICATOR_SCALE
from drbm_gp.deep_kernel.networks import Then, apply
from drbm_gp.engine.rows import Rows, thin
from drbm_gp.gp.graphs import Eigenmap, Projection
from drbm_gp.graph import projecting, spectrum
from drbm_gp.graph.smoothness import smooth_axes

# The rows that views are learnt from, and the knots of a rank.
_SAMPLE_ROWS, _QUANTILES = 5000, 33
# A network's activations are held for this many rows at a time.
_BLOCK_ROWS = 5000
# The principal components that views keep: the most, the usual number, and the leading ones.
_ALL_COMPONENTS, _COMPONENTS, _LEADING = 100, 30, 12
# Smooth axes are sought among this many components. With 100, a pretrained network's features did no better.
_SMOOTH_COMPONENTS = 64
# A row is far longer than usual beyond this many times the length that this share of the rows keep within.
_MARGIN = 1.25
_USUAL_SHARE = 0.99
# The sizes of the mixtures. Overlapping clusters need rows to be found, and more than the second number add little.
_CLUSTERS, _FEWEST_TO_CLUSTER, _MOST_TO_CLUSTER = (2, 3, 5, 8), 200, 2000
# A graph needs this many different rows to show clusters. Among more than the second number, a row's nearest are its
# near copies, and the graph no longer joins what is alike. Images and words vary in so many ways that they use more.
_FEWEST_NODES, _MOST_NODES = 100, 3000


class ViewLearner:
    """Our views of some rows, by name. Each is learnt when it is first asked for, and is None if it does not suit.

    The rows are what `scaling` gives. Whoever has a pretrained `network` for them sets it. `most_nodes` bounds the
    graph of images or words.
    """

    NAMES = (
        "scaled", "half whitened", "whitened", "leading", "bits", "ranks", "logs", "shapes", "profiles", "directions",
        "leading directions", "columns", "all whitened", "strongest", "clusters", "own units", "neighbourhood",
        "topics", "network", "network directions", "smooth", "locally whitened",
    )  # fmt: skip

    def __init__(self, rows: Rows, kind: str, scaling: Scaling, most_nodes: int = 20_000) -> None:
        self.rows = rows
        self.sample = x = rows.spread(_SAMPLE_ROWS)
        self.network: Any = None
        self._most_nodes, self._units = most_nodes, np.where(np.isinf(scaling.scale), 1, scaling.scale)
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
        if not isinstance(view, str):
            return view(self.sample)
        if view not in self.NAMES:
            raise ValueError(f"no view {view!r}: the names are {', '.join(self.NAMES)}")
        return getattr(self, view.replace(" ", "_"))

    def graph(self, view: Any, neighbours: int) -> Eigenmap | None:
        """That of the rows' features under a view."""
        rows = self._distinct
        if len(rows) < _FEWEST_NODES:
            return None
        most = self._most_nodes if view is self.neighbourhood else _MOST_NODES
        blocks = rows.select(thin(np.arange(len(rows)), most)).blocks(_BLOCK_ROWS)
        nodes = np.vstack([np.asarray(apply(view, block), np.float32) for block in blocks])
        return spectrum.joined(projecting.centring(nodes), nodes, neighbours, spectrum.EIGENVECTORS)

    def coordinates(self, graph: Eigenmap) -> Rows | None:
        """Those of all the rows on a `graph` of these views, if each is one of its nodes."""
        nodes, places = self._copies
        has_all = len(graph.nodes) == len(nodes) and len(places) == len(self.rows)
        return Rows((graph.eigenvectors,), subset=places, dtype=np.float64) if has_all else None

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

    @functools.cached_property
    def all_whitened(self) -> Then | None:
        """Up to 100 of them, for a target that lies in the weak ones."""
        if self.kind in ("words", "images") or len(self._axes[1]) <= _COMPONENTS:
            return None
        return self._components(self.scaled, self._axes, _ALL_COMPONENTS, 1.0)

    @functools.cached_property
    def strongest(self) -> Then | None:
        """For wide rows of low rank: the leading components as they are, up to the widest gap in their deviations."""
        deviations = self._axes[1][: _LEADING + 1]
        if self.leading is None:
            return None
        return self._components(self.scaled, self._axes, 1 + int(np.argmax(deviations[:-1] / deviations[1:])), 0.0)

    @functools.cached_property
    def clusters(self) -> Then | None:
        """For clusters that overlap: their probabilities under mixtures of round Gaussians on 30 components."""
        under = self._components(self.scaled, self._axes, _COMPONENTS, 0.0)
        if under is None or len(self._distinct) < _FEWEST_TO_CLUSTER:
            return None
        x = self._of(under)[thin(np.arange(len(self.sample)), _MOST_TO_CLUSTER)]
        mixture = functools.partial(sklearn.mixture.GaussianMixture, covariance_type="spherical", random_state=0)
        with warnings.catch_warnings(action="ignore"):  # A rough mixture will do.
            each = [mixture(size, reg_covar=x.var() / 100, max_iter=30).fit(x) for size in _CLUSTERS]
        parts = zip(*((found.means_, found.covariances_, found.weights_) for found in each), strict=True)
        means, variances, shares = map(np.concatenate, parts)
        return Then(under, Clusters(means, variances, shares, _CLUSTERS))

    @functools.cached_property
    def own_units(self) -> Then | None:
        """For many measurements of one kind: 15 components of the unscaled columns, where faint noise stays faint."""
        if self._unscaled is None:
            return None
        return self._components(self._unscaled, self._axes_in_own_units, _COMPONENTS // 2, 0.0)

    @functools.cached_property
    def locally_whitened(self) -> Then | None:
        """For wide rows in clusters: `smooth_axes`, along each of which neighbours differ alike, at unit length."""
        return self._on_smooth_axes(0.0)

    @functools.cached_property
    def smooth(self) -> Then | None:
        """The same, with each axis stretched by how much more all the rows differ along it than neighbours do."""
        return self._on_smooth_axes(0.5)

    @functools.cached_property
    def neighbourhood(self) -> Projection | None:
        """For words and images, the space of `graph.eigenmap`."""
        if self.directions is None or len(self._distinct) < _FEWEST_NODES:
            return None
        return projecting.projection(self._distinct, self.kind)

    @property
    def topics(self) -> Topics | None:
        """For words: the rare ones, which a label or two may teach, beside the components, which all the rows do."""
        return Topics(self.neighbourhood) if self.kind == "words" and self.neighbourhood is not None else None

    @functools.cached_property
    def network_directions(self) -> Then | None:
        """The first 12 half-whitened components of the network's features, at unit length."""
        if self.network is None:
            return None
        found = _principal(self._of(self.network), _LEADING)
        return self._components(self.network, found, _LEADING, 0.5, unit=len(found[1]) == _LEADING)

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
        view = self._components(self.scaled, self._axes, _LEADING, 0.5)
        return view if view is None or self.leading is None else self._on_a_sphere(view)

    @functools.cached_property
    def _axes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return _principal(self._of(self.scaled), _COMPONENTS if self.kind == "words" else _ALL_COMPONENTS)

    @functools.cached_property
    def _unscaled(self) -> Rescale | None:
        if self.ranks is None or np.sum(~self._bits) <= _COMPONENTS:
            return None
        return Rescale(self.sample.mean(axis=0), self._ignoring(1 / self._units))

    @functools.cached_property
    def _axes_in_own_units(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return _principal(self._of(self._unscaled), _SMOOTH_COMPONENTS)

    @functools.cached_property
    def _smooth_axes(self) -> tuple[Then, Any, Any, Any] | None:
        """The half-whitened components among which they are sought, the mean of those, and what was found."""
        if self.leading is None or self.kind == "words" or len(self._distinct) < _FEWEST_TO_CLUSTER:
            return None
        view, axes = (self.scaled, self._axes) if self._unscaled is None else (self._unscaled, self._axes_in_own_units)
        if (under := self._components(view, axes, _SMOOTH_COMPONENTS, 0.5)) is None:
            return None
        under = self._on_a_sphere(under)
        z = np.asarray(apply(under, self._distinct.spread(_SAMPLE_ROWS).astype(np.float64)))
        return under, z.mean(axis=0), *smooth_axes(z)

    def _on_smooth_axes(self, power: float) -> Then | None:
        if self._smooth_axes is None:
            return None
        under, mean, ratios, axes = self._smooth_axes
        return self._on_a_sphere(Then(under, Projection(mean, axes * ratios**power)))

    def _on_a_sphere(self, view: Then) -> Then:
        """The view at unit length, apart from rows that are far longer than usual."""
        longest = np.quantile(np.linalg.norm(self._of(view), axis=1), _USUAL_SHARE)
        return Then(view.network, view.head.replace(unit=True, longest=_MARGIN * longest))

    @functools.cached_property
    def _copies(self) -> tuple[Rows, np.ndarray]:
        return spectrum.distinct(self.rows.select(thin(np.arange(len(self.rows)), spectrum.MOST_NODES)))

    @property
    def _distinct(self) -> Rows:
        return self._copies[0]

    def _components(self, under: Any, found: Any, count: int, power: float, unit: bool = False) -> Then | None:
        mean, deviations, axes = found
        if len(deviations) < 2:
            return None
        return Then(under, Projection(mean, axes[:, :count] / deviations[:count] ** power, unit=unit))

    def _of(self, view: Any) -> np.ndarray:
        return np.asarray(apply(view, self.sample.astype(np.float64)))

    def _ignoring(self, scale: np.ndarray) -> np.ndarray:
        return np.where(self._constant, np.inf, np.where(scale > 0, scale, 1))


def _principal(
    x: Float[np.ndarray, "rows columns"], most: int = _COMPONENTS
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean, and the deviations and axes of the leading components that are more than rounding."""
    _, values, axes = randomized_svd(x - x.mean(axis=0), min(most, *x.shape), random_state=0)
    real = values > 1e-6 * values[0]
    return x.mean(axis=0), values[real] / np.sqrt(len(x)), axes[real].T
