"""One run of a fit: its rules, its checkpoints, and what it says on the way."""

import hashlib
import itertools
import pathlib
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from sklearn.frozen import FrozenEstimator

from drbm_gp.data.coding import is_coded
from drbm_gp.data.dataset import Data
from drbm_gp.data.kinds import Kind
from drbm_gp.data.rules import Rules
from drbm_gp.data.scaling import Scaling, ranges
from drbm_gp.data.survey import survey
from drbm_gp.engine import plans
from drbm_gp.engine.fingerprints import digest
from drbm_gp.estimators._ranges import check_support
from drbm_gp.estimators._reading import column_name
from drbm_gp.estimators._resolved import NO_EFFECT_ON_RESULTS, Settings, recipe_of
from drbm_gp.storage.checkpoints import Stage
from drbm_gp.storage.old_runs import rules_of

_NO_BEARING_ON_DEFAULTS = "bounds", "features"
# A checkpoint knows its decisions by the arguments. At these values, ones that it did not have change nothing.
_ADDED_LATER = {"hidden": "binary", "up_down_epochs": None}


class Run(NamedTuple):
    """The fit of an `estimator` under some `rules`. `part` tells its fits of separate targets apart."""

    estimator: Any
    rules: Rules
    part: int = 0

    def recipe(self) -> Settings:
        return Settings(self.rules.settings(recipe_of(self.estimator)))

    def settled(self, recipe: Settings, usual: Mapping[str, Any]) -> Settings:
        """The recipe with these values for the choices that are None. A resumed run keeps those that it began with."""
        decided = {name: value for name, value in usual.items() if recipe[name] is None}
        asked = {name: value for name, value in recipe.items() if name not in _NO_BEARING_ON_DEFAULTS}
        asked = {name: value for name, value in asked.items() if (name, value) not in _ADDED_LATER.items()}
        question = re.sub(r"0x\w+", "", repr((type(self.estimator).__name__, self.part, asked, list(decided))))
        decided = self.rules.remember(hashlib.sha256(question.encode()).hexdigest(), decided)
        self.say(*(f"{name}={value}" for name, value in decided.items()))
        return recipe | decided

    def survey(self, data: Data, visible: Any, kind: str) -> tuple[Scaling, Kind]:
        """`data.survey`, checked and shown."""
        empty = set(np.flatnonzero(np.isnan(ranges(*data.matrices)[0]))) - set(data.columns.left_out)
        if empty:
            raise ValueError(f"{column_name(self.estimator, min(empty))} has no known value: leave it out")
        scaling, found = survey(data.matrices, data.columns, self.rules, visible, kind)
        if is_coded(visible) or visible in ("bernoulli", "poisson"):
            check_support(self.estimator, scaling, *data.matrices, slack=1e-6)
        self.say(f"kind_of_data={found}", *_described(scaling, visible))
        return scaling, found

    def say(self, *findings: str) -> None:
        """Shows what was decided about the data."""
        if self.estimator.verbose and findings and jax.process_index() == 0:
            print(f"{type(self.estimator).__name__}: {', '.join(findings)}", file=sys.stderr)


def _described(scaling: Scaling, visible: Any) -> list[str]:
    if scaling.coding is not None and scaling.coding.by_family:
        return [f"{count} {family} columns" for family, count in Counter(scaling.families).items()]
    scales = np.unique(scaling.scale[np.isfinite(scaling.scale)])
    words = [] if visible in ("plain", "raw") else [f"visible={scaling.visible}"]
    if visible != "raw":
        words.append(
            "each column standardised" if len(scales) > 1 else f"inputs divided by {scales.max(initial=1e-300):g}"
        )
    if ignored := int(np.isinf(scaling.scale).sum()):
        words.append(f"{ignored} constant columns ignored")
    return words


def open_run(
    estimator: Any, read: Callable[[Rules], Data], **settings: Any
) -> tuple[Data, Rules, Iterator[Stage] | None]:
    """Reads the data under the rules of the run in the estimator's `checkpoint_dir`, and opens its checkpoints."""
    rules = rules_of(estimator.checkpoint_dir)
    data = read(rules)
    if estimator.checkpoint_dir is None:
        return data, rules, None
    stages, folder = _checkpoints(estimator, data, rules, settings)
    if type(rules_of(folder)) is not type(rules):  # A clone's run lies in a folder of its own, of any age.
        data = read(rules := rules_of(folder))
        stages, folder = _checkpoints(estimator, data, rules, settings)
    return data, rules_of(folder), stages


def unfrozen(network: Any) -> Any:
    """The network itself, if it is in a `FrozenEstimator`."""
    return network.estimator if isinstance(network, FrozenEstimator) else network


def is_trained(network: Any) -> bool:
    """Whether this is a fitted `DBN` or `RBMClassifier`."""
    return hasattr(network, "_stack") and network.__sklearn_is_fitted__()


def _checkpoints(estimator: Any, data: Data, rules: Rules, more: dict) -> tuple[Iterator[Stage], pathlib.Path]:
    arrays = {name: getattr(data, name) for name in ("X", "y", "groups", "noise", "sample_weight", "X_val", "y_val")}
    arrays |= {"censored": data.censored} if data.given_y is None else {"y": data.given_y}
    arrays["X_unlabeled"] = data.unlabelled
    settings = {"model": type(estimator).__name__} | _spelt_out(estimator) | more
    network = unfrozen(settings.pop("network", None))
    if is_trained(network):
        settings = {name: value for name, value in settings.items() if not name.startswith("network__estimator")}
        arrays["the network"] = np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(network._stack())])
    elif callable(network):
        arrays["the network"] = digest(jax.tree.map(lambda leaf: getattr(leaf, "__name__", leaf), network))
    for name, value in settings.items():
        if name.endswith("random_state") and not isinstance(value, int | np.integer):
            raise ValueError(f"a run can resume only with the same seed: give {name} a number")
    settings = {name: value for name, value in settings.items() if not name.endswith(NO_EFFECT_ON_RESULTS)}
    settings, arrays = rules.identity(settings | {"network": type(network).__name__}, arrays, data.columns)
    shared = estimator._shared_folder == estimator.checkpoint_dir
    stages, ahead = itertools.tee(plans.checkpoints(estimator.checkpoint_dir, settings, arrays, shared=shared) or ())
    return stages, next(ahead).path.parent


def _spelt_out(estimator: Any) -> dict[str, Any]:
    """The arguments, with "auto" spelt as its usual value. Under the paper's recipe, typing that value differs."""
    settings = estimator.get_params()
    is_paper = "paper" in (settings.get("recipe"), settings.get("network__recipe"))
    for prefix, owner in (("", estimator), ("network__", settings.get("network"))):
        for name, usual in getattr(owner, "USUAL", {}).items():
            if (value := settings.get(prefix + name)) == "auto":
                settings[prefix + name] = usual
            elif is_paper and value == usual:
                settings[prefix + name] = f"{usual} (typed)"
    return settings
