"""From flags to an estimator and its training data, for every command that trains on labels."""

import inspect
from dataclasses import dataclass
from typing import Any

import numpy as np
from absl import flags

from drbm_gp import load, save
from drbm_gp.cli import console
from drbm_gp.cli.data_flags import define_reader_flags, define_target_flags, make_reader
from drbm_gp.cli.estimator_flags import arguments, define_estimator_flags, given, parse_settings
from drbm_gp.cli.parsing import UsageError, require, section
from drbm_gp.estimators import DBN, GPClassifier, GPRegressor, RBMClassifier
from drbm_gp.io.examples import Examples
from drbm_gp.io.names import suggest
from drbm_gp.io.schema import Schema
from drbm_gp.io.targets import as_classes

MODELS = {"gp_regressor": GPRegressor, "gp_classifier": GPClassifier, "rbm_classifier": RBMClassifier}
ESTIMATORS = (*MODELS.values(), DBN)
DEFAULTS = {"verbose": True}


def load_model(path: str) -> tuple[Any, Schema]:
    """A saved estimator and its schema, which for one fitted in Python is just its inputs."""
    model = load(path)
    if getattr(model, "schema_", None) is not None:
        return model, Schema.from_json(model.schema_)
    if not hasattr(model, "n_features_in_"):
        raise ValueError(f"{path} does not hold a fitted estimator")
    names = list(map(str, model.feature_names_in_)) if hasattr(model, "feature_names_in_") else None
    return model, Schema(model.n_features_in_, list(range(model.n_features_in_)), names)


def save_model(model: Any, schema: Schema, path: Any) -> None:
    """Saves an estimator with the schema by which its data are read."""
    model.schema_ = schema.to_json()
    save(model, path)
    console.say(f"saved {path}")


def define_training_flags(values: flags.FlagValues, title: str) -> None:
    """Defines the flags of `Task.from_flags`, those of every estimator included."""
    here = section(values, title)
    flags.DEFINE_string("model", None, f"One of {', '.join(MODELS)}.", **here)
    flags.DEFINE_string("train", None, "The training data. Rows with an empty target are unlabelled.", **here)
    define_target_flags(values, title)
    flags.DEFINE_string("unlabeled", None, "More rows without targets. A GP pretrains a DBN on them.", **here)
    flags.DEFINE_string("network", None, "For a GP: a saved DBN or RBM classifier to build on.", **here)
    flags.DEFINE_string(
        "groups",
        None,
        "For a GP: a column whose equal values are held out together, such as a subject.",
        **here,
    )
    flags.DEFINE_string("validation", None, "For rbm_classifier: labelled data to stop early on.", **here)
    define_reader_flags(values, training=True)
    define_estimator_flags(values, ESTIMATORS, DEFAULTS)


@dataclass(frozen=True)
class Task:
    """A model to train, with its settings as they were typed and its data."""

    estimator: Any
    texts: dict[str, str]
    examples: Examples
    network: Any = None
    validation: Examples | None = None

    @classmethod
    def from_flags(cls, values: flags.FlagValues) -> "Task":
        """Checks the flags against the chosen model, and then reads the files."""
        require(values, "model", "train")
        estimator = MODELS.get(values.model)
        if estimator is None:
            raise UsageError(f"no model {values.model!r}; {suggest(values.model, list(MODELS), '{}')}")
        texts = given(values, [name for known in ESTIMATORS for name in arguments(known)])
        _check_flags(values, estimator, texts)

        network, schema = load_model(values.network) if values.network else (None, None)
        if network is not None and not isinstance(network, DBN | RBMClassifier):
            raise ValueError(f"{values.network} holds a {type(network).__name__}, not a DBN or RBMClassifier")
        reader, numeric = make_reader(values), values.model.endswith("regressor")
        examples = reader.training(
            values.train,
            values.target,
            numeric=numeric,
            labels=values.labels,
            groups=values.groups,
            unlabeled=values.unlabeled,
            schema=schema,
        )
        if not numeric and (classes := len(np.unique(examples.y))) > max(20, len(examples.y) / 2):
            raise ValueError(
                f"the target has {classes:,} different values in {len(examples.y):,} rows, too many to be "
                "classes; check --target, or use --model=gp_regressor"
            )
        if network is not None and examples.X_unlabeled is not None:
            console.say("the unlabelled rows are not used, as --network is already trained")
        validation = None
        if values.validation:
            validation = reader.test(values.validation, examples.schema, numeric=numeric)
        return cls(estimator, texts, examples, network, validation)

    def build(self, **texts: str) -> Any:
        """The unfitted estimator, with these settings in place of the command line's."""
        texts = {**self.texts, **texts}
        settings = {**DEFAULTS, **parse_settings(self.estimator, texts)}
        if self.network is not None:
            settings["network"] = self.network
        elif _takes_network(self.estimator) and (self.examples.X_unlabeled is not None or set(texts) - set(settings)):
            settings["network"] = build_dbn(texts)
        elif _takes_network(self.estimator):
            for name in [name for name, value in settings.items() if name.startswith("fine_tune") and value]:
                raise UsageError(f"--{name} needs a network: give --unlabeled, --network or --hidden_sizes")
        return self.estimator(**settings)

    def fit(self, model: Any) -> Any:
        """Fits an estimator from `build` on the data."""
        extra: dict[str, Any] = {}
        if self.examples.X_unlabeled is not None and self.network is None:
            extra["X_unlabeled"] = self.examples.X_unlabeled
        if self.examples.groups is not None:
            extra["groups"] = self.examples.groups
        if self.validation is not None:
            y_val = as_classes(self.validation.y, np.unique(self.examples.y), "--validation")
            extra |= {"X_val": self.validation.X, "y_val": y_val}
        return model.fit(self.examples.X, self.examples.y, **extra)


def build_dbn(texts: dict[str, str]) -> DBN:
    """An unfitted DBN from those of the settings that it takes."""
    return DBN(**{**DEFAULTS, **parse_settings(DBN, texts)})


def _takes_network(estimator: type) -> bool:
    return "network" in inspect.signature(estimator).parameters


def _check_flags(values: flags.FlagValues, estimator: Any, texts: dict[str, str]) -> None:
    """Refuses a value of the wrong type, and any flag that would have no effect."""
    fit_takes = inspect.signature(estimator.fit).parameters
    applies = {
        "network": _takes_network(estimator),
        "groups": "groups" in fit_takes,
        "validation": "X_val" in fit_takes,
    }
    own = parse_settings(estimator, texts)
    rest = {name: text for name, text in texts.items() if name not in own}
    pretraining = parse_settings(DBN, rest) if applies["network"] else {}
    foreign = [name for name in rest if name not in pretraining]
    for name in foreign + [name for name in applies if values[name].value and not applies[name]]:
        raise UsageError(f"--{name} does not apply to --model={values.model}")
    if values.network:
        for name in [*pretraining, *given(values, ["unlabeled", "categorical"])]:
            raise UsageError(f"--{name} does not apply with --network, which is already trained")
