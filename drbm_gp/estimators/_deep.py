"""The fit of a `GPRegressor` or `GPClassifier`: its network, its GP on the labels, and then any student."""

from typing import Any, NamedTuple

import jax
import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.frozen import FrozenEstimator

from drbm_gp import deep_kernel, gp, graph, rbm
from drbm_gp._warnings import warn
from drbm_gp.data.dataset import Data
from drbm_gp.data.folds import Folds, is_grouped, partition
from drbm_gp.data.kinds import Kind
from drbm_gp.data.labels import Labels
from drbm_gp.data.scaling import Scaling
from drbm_gp.data.survey import survey, with_gaps_filled
from drbm_gp.deep_kernel.fitting.streaming import can_stream
from drbm_gp.deep_kernel.graphs import graphs_in, with_eigenmap
from drbm_gp.deep_kernel.networks import as_network, embed
from drbm_gp.deep_kernel.running import host, long_runs
from drbm_gp.deep_kernel.running.diagnostics import warn_of
from drbm_gp.engine.job import Plan
from drbm_gp.engine.plans import within
from drbm_gp.engine.precision import computing_in, dtype_of
from drbm_gp.engine.rows import Rows, thin
from drbm_gp.estimators._base import Network
from drbm_gp.estimators._gp import Result, Task
from drbm_gp.estimators._ranges import check_rows
from drbm_gp.estimators._resolved import Settings
from drbm_gp.estimators._run import Run, is_trained, unfrozen
from drbm_gp.estimators._settings import random_key, random_rng
from drbm_gp.estimators.dbn import DBN
from drbm_gp.estimators.rbm_classifier import RBMClassifier
from drbm_gp.graph.spectrum import MOST_NODES
from drbm_gp.semi_supervised.fitting import ruled_out, with_unlabelled
from drbm_gp.semi_supervised.report import Report
from drbm_gp.semi_supervised.training_set import FOLDS, PartlyLabelled

# A few Gibbs steps vary an image or a document, and seldom change its class.
_GIBBS_STEPS = 3


class Inputs(NamedTuple):
    """What lies under the kernel: the `scaling` of rows of this `kind`, and any network, as given and as a pytree."""

    scaling: Scaling
    kind: Kind
    network: Any
    feature_map: Any


def check_arguments(estimator: Any) -> None:
    """What their annotations cannot say."""
    kernel_of(estimator.kernel)
    network = unfrozen(estimator.network)
    if isinstance(estimator.network, FrozenEstimator) and not is_trained(network):
        raise ValueError(f"a frozen network must be a fitted DBN or RBMClassifier, not {network!r}")
    if isinstance(network, Network):
        network._check_settings()


def check_size(estimator: Any, likelihood: gp.Likelihood, y: np.ndarray) -> None:
    """Raises a `MemoryError` if its GP would not fit."""
    layout = likelihood.latent_layout(y).astype(dtype_of(estimator.precision))
    host.check_gp_fits(kernel_of(estimator.kernel), layout, estimator.n_inducing, can_stream(likelihood))


def kernel_of(kernel: str | gp.Kernel) -> gp.Kernel:
    return gp.kernels.named(kernel) if isinstance(kernel, str) else kernel


def fit_deep(task: Task) -> Plan[Result]:
    """Separate targets share the DBN that was pretrained for the first."""
    run, data, labels, likelihood, first, which, censored, bounds = task
    network = unfrozen(run.estimator.network)
    if first is not None and isinstance(network, DBN):
        network = first.attributes["network_"]
    recipe = _possible(run.recipe(), network)
    kernel, dtype, verbose = kernel_of(recipe.kernel), dtype_of(recipe.precision), run.estimator.verbose
    is_tuned = network is not None and recipe.fine_tune
    if labels.groups is not None and not labels.groups.any() and not is_tuned:
        labels = labels._replace(groups=None)  # One group can be no fold, and a plain GP needs none.

    rng, classes = random_rng(recipe.random_state), likelihood.classes(labels.y)
    folds = run.rules.folds(rng, labels, classes, recipe.validation_fraction)
    if isinstance(network, RBMClassifier) and not is_trained(network):
        # Labels that the network has learnt cannot judge fine-tuning, so one fold is kept from it.
        folds = folds._replace(held=folds.held[:1])
    inputs = yield from _scale_and_pretrain(run, recipe, network, data, _seen_by_network(data, labels, classes, folds))
    recipe = recipe | {"kind_of_data": inputs.kind}
    if is_tuned:
        recipe = run.settled(recipe, _usual_tuning(run, inputs, data, labels, likelihood))
    x = labels.inputs(inputs.scaling.rows(data.X))
    learns_graph = any(part.eigenmap is None for part in graphs_in(kernel))
    if learns_graph:
        kernel = with_eigenmap(kernel, _eigenmap(inputs, inputs.scaling.rows(*data.matrices)))

    model = deep_kernel.DeepKernel(inputs.feature_map, kernel, likelihood)
    key = random_key(recipe.random_state)
    method = deep_kernel.Recipe(**{name: recipe[name] for name in deep_kernel.Recipe._fields if name in recipe})
    method = method._replace(bounds=bounds)
    with computing_in(dtype):
        problem = host.posed(key, model, x, labels.y, method, folds, censored=censored)
    wants_student = network is not None and _wants_student(recipe, data)
    taught = ruled_out(likelihood, labels.y, folds, data.unlabelled.shape[0], censored) if wants_student else None
    if wants_student and taught is None:
        unlabelled = inputs.scaling.rows(data.unlabelled)
        weights = sum(map(np.size, jax.tree.leaves(inputs.feature_map)))
        steps = run.rules.student_steps(len(data.y) + len(unlabelled), weights)
        recipe = run.settled(recipe, {"semi_supervised_steps": steps})
        # `folds` may leave labels out, but each label needs a head of the student that never saw it.
        fold_of_label = partition(rng, labels, classes, FOLDS)
        grouped = is_grouped(labels.together)
        both = PartlyLabelled(x, labels.y, fold_of_label, grouped, unlabelled, inputs.kind, inputs.scaling)
        both = both._replace(samples=labels.samples)
        plan = with_unlabelled(problem, both, recipe.semi_supervised_steps, verbose)
        fitted, report, taught = yield from within(lambda: computing_in(dtype), plan)
    else:
        fitted, report = yield from within(lambda: computing_in(dtype), long_runs.solve(problem, len(x), verbose))
    if taught is not None:
        run.say(taught.reason)

    warn_of(fitted, report, method, labels.y, labels.first, ConvergenceWarning, which)
    if data.unlabelled is not None and data.target_names is None and not learns_graph:
        _warn_if_unused(data.unlabelled.shape[0], network, taught)
    attributes = {
        "network_": inputs.network,
        "kind_of_data_": inputs.kind,
        "recipe_": recipe,
        "semi_supervised_": taught,
        "n_iter_": report.evaluations,
        "n_steps_": report.steps,
        "held_out_loss_": report.held_out_loss,
    }
    return Result(fitted.replace(scaling=inputs.scaling), report, attributes)


def _possible(recipe: Settings, network: Any) -> Settings:
    """A graph is of the features as they are. And an RBMClassifier's have seen the labels, so none can calibrate."""
    fine_tune = recipe.fine_tune and not graphs_in(kernel_of(recipe.kernel))
    if isinstance(network, RBMClassifier) and not fine_tune:
        recipe = recipe | {"validation_fraction": 0.0}
    return recipe | {"fine_tune": fine_tune}


def _wants_student(recipe: Settings, data: Data) -> bool:
    return bool(recipe.fine_tune and recipe.semi_supervised) and data.unlabelled is not None


def _seen_by_network(data: Data, labels: Labels, classes: np.ndarray | None, folds: Folds) -> Data | None:
    """The data of an RBMClassifier that is yet to be trained: one row for each label outside the first fold."""
    if classes is None:
        return None
    seen = np.delete(np.arange(len(classes)), folds.held[0] if folds.held else [])
    y = data.y[labels.first[seen]] if data.target_names is None else classes[seen]
    return Data(data.columns, data.X[labels.first[seen]], y, data.unlabelled)


def _scale_and_pretrain(
    run: Run, recipe: Settings, network: Any, data: Data, for_classifier: Data | None
) -> Plan[Inputs]:
    """Trains one of our networks, unless it is fitted. Any other, or none, gets the scaling that suits a kernel."""
    if not isinstance(network, Network):
        scaling, kind = run.survey(data, "plain" if recipe.standardize else "raw", recipe.kind_of_data)
        scaling = with_gaps_filled(scaling, data.matrices, mark=network is None)
        if network is None:
            return Inputs(scaling.replace(dtype=np.dtype(dtype_of(recipe.precision)).name), kind, None, None)
        return Inputs(scaling, kind, network, as_network(network, recipe.fine_tune, run.estimator.input_shape_))

    if is_trained(network):
        check_rows(run.estimator, network.scaling_, data.X, for_units=True)
    elif isinstance(network, DBN):
        network = _copy_to_train(run.estimator, recipe, network)
        yield from network._plan(data, run.rules, fill_gaps=True, for_student=_wants_student(recipe, data))
    elif for_classifier is None:
        raise ValueError("an RBMClassifier needs classes: fit it before using it as a regressor's network")
    else:
        network = _copy_to_train(run.estimator, recipe, network)
        yield from network._plan(for_classifier, run.rules)
    scaling = network.scaling_
    kind = network.kind_of_data_ if recipe.kind_of_data == "auto" else recipe.kind_of_data
    kind = kind or survey([data.X], data.columns, run.rules, scaling.visible)[1]  # Files of format 1 have none.
    if scaling.gaps is None:
        scaling = with_gaps_filled(scaling, data.matrices, mark=False)
    return Inputs(scaling, kind, network, network._stack())


def _copy_to_train(estimator: Any, recipe: Settings, network: Network) -> Any:
    """It takes from the GP the arguments that it leaves open."""
    if network.checkpoint_dir not in (None, estimator.checkpoint_dir):
        warn("the network's checkpoint_dir has no effect: give it to the GP")
    inherited = {
        name: getattr(estimator, name) for name in ("kind_of_data", "recipe") if getattr(network, name) == "auto"
    }
    if isinstance(network, RBMClassifier) and not recipe.semi_supervised:
        inherited["semi_supervised"] = False
    twin = clone(network).set_params(verbose=network.verbose or estimator.verbose, **inherited)
    vars(twin).pop("_original", None)
    return twin._adopt_columns(estimator)


def _usual_tuning(run: Run, inputs: Inputs, data: Data, labels: Labels, likelihood: gp.Likelihood) -> dict[str, Any]:
    y = likelihood.plain(labels.y[labels.place])
    dropout = adversarial = 0.0  # A pretrained RBM withstands them. In a user's network they can drown the signal.
    if isinstance(inputs.network, Network):
        dropout, adversarial = run.rules.tuning_perturbation(inputs.kind, inputs.scaling.rows(data.X), y)
    usual = {"fine_tune_dropout": dropout, "fine_tune_adversarial": adversarial}
    if likelihood.classes(labels.y) is not None:
        can_redraw = _is_tied_and_binary(inputs.network) and inputs.kind in ("images", "words")
        usual["fine_tune_gibbs_steps"] = _GIBBS_STEPS if can_redraw else 0
    return usual | {"fine_tune_steps": int(deep_kernel.Recipe().steps(len(labels.y)))}


def _is_tied_and_binary(network: Any) -> bool:
    """Whether it is a DBN whose features' weights also serve to draw from it, by chains that cannot run away."""
    return isinstance(network, DBN) and network.belief_net_ is None and isinstance(network.stack_.hidden, rbm.Bernoulli)


def _eigenmap(inputs: Inputs, x: Rows) -> gp.graphs.Eigenmap:
    if inputs.feature_map is None:
        return graph.eigenmap(x, inputs.kind)
    return graph.eigenmap(embed(inputs.feature_map, x.select(thin(np.arange(len(x)), MOST_NODES)), np.float32))


def _warn_if_unused(rows: int, network: Any, taught: Report | None) -> None:
    is_pretrained_on_them = isinstance(network, Network) and not is_trained(network)
    if is_pretrained_on_them or (taught and taught.used):
        return
    if network is None:
        why = "only set the scaling: give a network, or kernel='graph+gaussian'"
    elif taught is None:
        why = "are not used: the network is not pretrained on them, and semi-supervised fine-tuning is off"
    else:
        why = f"are not used: {taught.reason}"
    warn(f"the {rows:,} unlabelled rows {why}")
