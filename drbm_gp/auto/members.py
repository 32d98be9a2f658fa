"""One candidate, fitted by least squares to a column for each target or class, and its held-out predictions."""

import itertools
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from drbm_gp import gp, graph
from drbm_gp._pytrees import leaves_named, map_named
from drbm_gp.auto.candidates import Candidate
from drbm_gp.auto.views import Views
from drbm_gp.deep_kernel import padding
from drbm_gp.deep_kernel.conditioning import choose_inducing, embed
from drbm_gp.deep_kernel.fine_tuning import fine_tune
from drbm_gp.deep_kernel.graphs import graphs_in, tabulated, with_eigenmap
from drbm_gp.deep_kernel.hyperparameters import fit_hyperparameters
from drbm_gp.deep_kernel.model import DeepKernel, Features, Inputs, Then
from drbm_gp.deep_kernel.recipes import Recipe
from drbm_gp.deep_kernel.scanning import started
from drbm_gp.engine import plans
from drbm_gp.engine.compiling import jit
from drbm_gp.engine.memory import padded, real_rows
from drbm_gp.engine.rows import Rows, thin
from drbm_gp.gp.likelihoods import LeastSquares
from drbm_gp.gp.profile import profile_evidence

Targets = Float[np.ndarray, "labels outputs"]

_MOST_EXACT, _INDUCING, _LABELS_TO_CHOOSE_ON, _GRAPH_ROWS = 4000, 1000, 400, 20_000
_MOST_ARD_FEATURES, _FEWEST_TO_REFIT, _FEWEST_NODES, _MOST_VALUES = 200, 20, 100, 10**8
_WIDTHS, _KAPPAS, _RATIOS = np.geomspace(0.01, 100, 11), np.geomspace(1e-3, 1, 5), np.geomspace(1e-6, 30, 31)
# A label with this much noise says nothing, and so is held out without changing a shape.
_UNHEARD = 1e7


class Problem(NamedTuple):
    """Labelled rows and their standardised targets. If `grouped`, each `fold` is held out together."""

    x: Rows
    y: Targets
    fold: Int[np.ndarray, " labels"]
    grouped: bool

    def select(self, rows: Int[np.ndarray, " rows"]) -> "Problem":
        return Problem(self.x.select(rows), self.y[rows], self.fold[rows], self.grouped)


class Member(NamedTuple):
    """The GP α · (k(view(x), view(x′)) + noise), given the labels."""

    view: Any
    kernel: gp.Kernel
    noise: float
    alpha: float
    basis: Features
    posterior: gp.Posterior

    def __call__(self, x: Inputs) -> tuple[Float[Array, "rows outputs"], Float[Array, " rows"]]:
        """The mean of each output, and the latent variance that they share."""
        f = self.view(x).astype(self.basis.dtype)
        k_star, prior = self.kernel(self.basis, f), self.kernel.diagonal(f)
        predict = jax.vmap(
            lambda weights: gp.predict(self.posterior._replace(weights=weights), k_star, prior), 0, (1, None)
        )
        mean, variance = predict(self.posterior.weights)
        return mean, self.alpha * variance

    def widened(self) -> "Member":
        """The same, from programs that nearby numbers of labels share."""
        return Member(*self[:4], *padding.widened(self.basis, self.posterior))


class Trial(NamedTuple):
    """A member, its predictions for held-out labels, and its log evidence."""

    member: Member
    held_out: gp.Moments
    log_evidence: float


def attempt(key: PRNGKeyArray, candidate: Candidate, views: Views, problem: Problem, recipe: Recipe) -> Trial | None:
    """None if the candidate does not suit the data."""
    kernel = gp.kernels.named(candidate.kernel) if isinstance(candidate.kernel, str) else candidate.kernel
    refit, (n, columns) = candidate.ard or candidate.fine_tune, problem.x.shape
    if (refit and n < _FEWEST_TO_REFIT) or (view := views[candidate.view]) is None:
        return None
    model, width = DeepKernel(view, kernel, LeastSquares()), jax.eval_shape(view, np.zeros((1, columns))).shape[1]
    if n * width > _MOST_VALUES or (candidate.ard and not 1 < width <= _MOST_ARD_FEATURES):
        return None
    if graphs_in(kernel):
        if len(views.rows) < _FEWEST_NODES:
            return None
        nodes = embed(view, views.rows.select(thin(np.arange(len(views.rows)), _GRAPH_ROWS)), np.float32)
        model = tabulated(model._replace(kernel=with_eigenmap(kernel, graph.eigenmap(nodes))))
    return (_refitted if refit else _scanned)(key, candidate, model, problem, recipe)


def _scanned(key: PRNGKeyArray, candidate: Candidate, model: DeepKernel, problem: Problem, recipe: Recipe) -> Trial:
    """A length scale and a noise are too few to learn the labels by heart, so they are chosen once, on all of them."""
    f = embed(model.network, problem.x, np.float64)
    few = thin(np.arange(len(f)), _LABELS_TO_CHOOSE_ON)
    return _conditioned(
        *_scan(model, f[few], problem.y[few]), f, problem, problem.grouped * np.unique(problem.fold).tolist()
    )


def _refitted(key: PRNGKeyArray, candidate: Candidate, model: DeepKernel, problem: Problem, recipe: Recipe) -> Trial:
    """ARD and fine-tuning would flatter themselves, so each fold is predicted by a fit that never saw it."""
    x, y, fold, _ = problem
    size, folds = int(len(y) - np.bincount(fold).max()), np.unique(fold).tolist()

    def learn(rows: np.ndarray) -> tuple[DeepKernel, float]:
        few = thin(rows, _LABELS_TO_CHOOSE_ON)
        f = embed(model.network, x.select(few), np.float64)
        if not candidate.fine_tune:
            found = fit_hyperparameters(model._replace(network=None), f, y[few], None, Recipe(ard=True, max_iter=40))[0]
            return found._replace(network=model.network), 1.0
        scale, network = (
            (model.network.network, model.network.head) if isinstance(model.network, Then) else (None, model.network)
        )
        start, inputs = (
            _scan(model, f, y[few])[0]._replace(network=network),
            Rows((embed(scale, x.select(rows), np.float32),)),
        )
        start = start._replace(likelihood=LeastSquares(np.maximum(start.likelihood.log_noise, np.log(0.01))))  # type: ignore[attr-defined]
        tuned = plans.run(fine_tune(key, start, inputs, y[rows], recipe, [], None, False)).model
        return tuned._replace(network=Then(scale, tuned.network)), 1.0

    def conditioned(learnt: tuple[DeepKernel, float], held: list[int]) -> Trial:
        return _conditioned(*learnt, embed(learnt[0].network, x, np.float64), problem, held)

    # Folds of one size share their compiled programs.
    fits = [learn(thin(np.flatnonzero(fold != k), size)) for k in folds]
    each = [conditioned(learnt, [k]).held_out for learnt, k in zip(fits, folds, strict=True)]
    held_out = jax.tree.map(lambda *parts: np.stack(parts)[np.searchsorted(folds, fold), np.arange(len(y))], *each)
    if candidate.fine_tune:
        final = learn(np.arange(len(y)))
    else:
        mean = jax.tree.map(lambda *leaves: np.mean(leaves, axis=0), *(fit[0]._replace(network=None) for fit in fits))
        final = mean._replace(network=model.network), 1.0
    return conditioned(final, [])._replace(held_out=held_out)


def _scan(model: DeepKernel, f: Float[np.ndarray, "labels features"], y: Targets) -> tuple[DeepKernel, float]:
    """The model with the most evidence on a grid of length scales and noises, and its α."""
    start = started(model._replace(network=None), f, y).kernel
    scales = (
        _WIDTHS
        if leaves_named(start, "log_beta") and not isinstance(start, gp.kernels.Linear | gp.kernels.Tanimoto)
        else [1]
    )

    def price(width: float, kappa: float) -> tuple[float, gp.Kernel, float, float]:
        kernel = map_named(start, log_beta=lambda b: b + np.log(width), log_kappa=lambda _: np.log(kappa))
        K = np.asarray(_prior(DeepKernel(kernel=kernel), padded(f), None))
        ratios = _RATIOS * max(np.mean(np.diag(K)[: len(f)]), 1e-12)
        evidence, alpha = map(np.asarray, _profile(K, padded(y), ratios, real_rows(len(y))))
        best = np.argmax(evidence := np.nan_to_num(evidence, nan=-np.inf))
        return evidence[best], kernel, ratios[best], alpha[best]

    grid = itertools.product(scales, _KAPPAS if graphs_in(start) else [1])
    _, kernel, noise, alpha = max(itertools.starmap(price, grid), key=lambda priced: priced[0])
    return DeepKernel(model.network, kernel, LeastSquares(np.log(noise))), max(float(alpha), 1e-12)


def _conditioned(model: DeepKernel, alpha: float, f: np.ndarray, problem: Problem, folds: list[int]) -> Trial:
    """Labels are held out one at a time, apart from those of these `folds`, which are held out together."""
    (n, outputs), noise, z = problem.y.shape, float(np.exp(model.likelihood.log_noise)), None  # type: ignore[attr-defined]
    if n > _MOST_EXACT:
        z = choose_inducing(np.random.default_rng(0), None, Rows((f,), dtype=np.float64), _INDUCING).dense()
    pad: Any = padded if z is None else np.asarray
    K, y = _prior(DeepKernel(kernel=model.kernel), pad(f), z), pad(problem.y / alpha**0.5)

    def infer(held: np.ndarray) -> Any:
        likelihood = LeastSquares(np.log(np.where(pad(held), _UNHEARD, noise)))  # type: ignore[arg-type]
        if z is not None:
            return jax.device_get(_condition(likelihood, K, y, None))
        return padding.trimmed(_condition(likelihood, K, y, real_rows(n)), n)

    posterior, inference = infer(np.zeros(n, bool))
    mean, variance = map(np.array, inference.left_out)
    for held in (problem.fold == k for k in folds):
        mean[held], variance[held] = (part[held] for part in infer(held)[1].left_out)
    posterior = posterior._replace(weights=alpha**0.5 * posterior.weights)
    member = Member(model.network, model.kernel, noise, alpha, f if z is None else z, posterior)  # type: ignore[arg-type]
    log_evidence = float(inference.log_evidence) - n * outputs * float(np.log(alpha)) / 2
    return Trial(member, gp.Moments(alpha**0.5 * mean, alpha * variance[:, 0]), log_evidence)


_prior, _profile, _condition = jit(DeepKernel.prior), jit(profile_evidence), jit(padding.condition)
