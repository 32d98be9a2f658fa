"""From flags to an estimator and its training data, for every command that trains on labels."""

import dataclasses
import inspect
from dataclasses import dataclass
from typing import Any

import numpy as np
from absl import flags
from sklearn.base import is_classifier

from drbm_gp import load, save
from drbm_gp.cli import console, runtime
from drbm_gp.cli.data_flags import define_reader_flags, define_target_flags, make_reader, target
from drbm_gp.cli.estimator_flags import arguments, define_estimator_flags, given, parse_settings
from drbm_gp.cli.parsing import UsageError, require, section
from drbm_gp.estimators import DBN, AutoGPClassifier, AutoGPRegressor, GPClassifier, GPRegressor, RBMClassifier
from drbm_gp.io.examples import Examples
from drbm_gp.io.names import suggest
from drbm_gp.io.schema import Schema
from drbm_gp.io.targets import as_classes

MODELS: dict[str, Any] = {"gp_regressor": GPRegressor, "gp_classifier": GPClassifier, "rbm_classifier": RBMClassifier}
AUTOMATIC: dict[str, Any] = {"auto_regressor": AutoGPRegressor, "auto_classifier": AutoGPClassifier}
ESTIMATORS = (*MODELS.values(), DBN, *AUTOMATIC.values())
DEFAULTS = {"verbose": True}
_WITHOUT_MODEL = " Without it, the automatic GP that suits the target."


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


def define_training_flags(values: flags.FlagValues, title: str, models: dict[str, Any] = MODELS) -> None:
    """Defines the flags of `Task.from_flags`, those of every estimator included."""
    here = section(values, title)
    flags.DEFINE_string(
        "model", None, f"One of {', '.join(models)}.{_WITHOUT_MODEL * ('auto_regressor' in models)}", **here
    )
    flags.DEFINE_string("train", None, "The training data. Rows with an empty target are unlabelled.", **here)
    define_target_flags(values, title)
    flags.DEFINE_string("unlabeled", None, "More rows without targets, to pretrain and fine-tune on.", **here)
    flags.DEFINE_string("network", None, "For a GP: a saved DBN or RBM classifier to build on.", **here)
    flags.DEFINE_string(
        "groups", None, "For a GP: a column whose equal values are held out together, such as a subject.", **here
    )
    flags.DEFINE_string("noise", None, "For gp_regressor: a column with each target's known variance.", **here)
    flags.DEFINE_string(
        "validation", None, "Labelled data for rbm_classifier to stop on, and for a sweep to score on.", **here
    )
    define_reader_flags(values, training=True)
    define_estimator_flags(values, ESTIMATORS, DEFAULTS)
    runtime.define_host_flags(values)


@dataclass(frozen=True)
class Task:
    """A model to train, with its settings as they were typed and its data."""

    estimator: Any
    texts: dict[str, str]
    examples: Examples
    network: Any = None
    validation: Examples | None = None

    @classmethod
    def from_flags(cls, values: flags.FlagValues, models: dict[str, Any] = MODELS, validated: bool = False) -> "Task":
        """Checks the flags against the chosen model, and then reads the files. A sweep is `validated`."""
        estimator = models.get(values.model or "auto_regressor")
        if estimator is None:
            raise UsageError(f"no model {values.model!r}; {suggest(values.model, list(models), '{}')}")
        texts = given(values, [name for known in ESTIMATORS for name in arguments(known)])
        _check_flags(values, estimator, texts, validated)
        if estimator is DBN:
            return cls._for_pretraining(values, texts)
        require(values, "train")

        network, schema = load_model(values.network) if values.network else (None, None)
        if network is not None and not isinstance(network, DBN | RBMClassifier):
            raise ValueError(f"{values.network} holds a {type(network).__name__}, not a DBN or RBMClassifier")
        reader, numeric = make_reader(values, estimator()), values.model.endswith("regressor") if values.model else None
        examples = reader.training(
            values.train,
            target(values),
            numeric=numeric,
            labels=values.labels,
            groups=values.groups,
            unlabeled=values.unlabeled,
            schema=schema,
            noise=values.noise,
        )
        if numeric is None:
            numeric = examples.y.dtype.kind == "f"
            estimator, other = (AutoGPRegressor, "classifier") if numeric else (AutoGPClassifier, "regressor")
            taken = "numbers" if numeric else f"{len(np.unique(examples.y)):,} classes"
            console.say(f"took the target for {taken}; if that is wrong, give --model=auto_{other}")
        if (
            not numeric
            and not values.targets
            and (classes := len(np.unique(examples.y))) > max(20, len(examples.y) / 2)
        ):
            raise ValueError(
                f"the target has {classes:,} different values in {len(examples.y):,} rows, too many to be "
                "classes; check --target, or use --model=gp_regressor"
            )
        validation = None
        if values.validation:
            validation = reader.test(values.validation, examples.schema, numeric=numeric)
        return cls(estimator, texts, examples, network, validation)

    @classmethod
    def _for_pretraining(cls, values: flags.FlagValues, texts: dict[str, str]) -> "Task":
        """A DBN has no target, so a column that is named as one is just left out."""
        if bool(values.train) == bool(values.unlabeled):
            raise UsageError("--model=dbn takes its data from either --unlabeled or --train")
        reader = make_reader(values)
        reader = dataclasses.replace(reader, ignore=[*reader.ignore, *filter(None, [values.target])])
        X, schema = reader.unlabeled(values.train or values.unlabeled)
        validation = Examples(schema, reader.features(values.validation, schema), None) if values.validation else None
        return cls(DBN, texts, Examples(schema, X, None), None, validation)

    @property
    def may_pretrain(self) -> bool:
        """Whether the flags of a DBN apply, to a network under the model."""
        return _takes_network(self.estimator) and self.network is None

    def build(self, pretrain: bool = False) -> Any:
        """The unfitted estimator. A GP gets a new DBN if the flags or the data call for one, or if `pretrain`."""
        settings = {**DEFAULTS, **parse_settings(self.estimator, self.texts)}
        if self.network is not None:
            settings["network"] = self.network
        elif self.may_pretrain and (
            pretrain or self.examples.X_unlabeled is not None or set(self.texts) - set(settings)
        ):
            settings["network"] = build_dbn(self.texts)
        elif self.may_pretrain:
            for name in [name for name, value in settings.items() if name.startswith("fine_tune") and value]:
                raise UsageError(f"--{name} needs a network: give --unlabeled, --network or --hidden_sizes")
        return self.estimator(**settings)

    def describe(self, model: Any) -> str:
        """Which model `build` made, on what, and why."""
        (X, U), network = (self.examples.X, self.examples.X_unlabeled), getattr(model, "network", None)
        flagged = [f"--{name}" for name in self.texts if name not in arguments(self.estimator)]
        if self.estimator in AUTOMATIC.values():
            built, why = "that chooses its own kernels", "the default unless --model names another"
        elif self.estimator is RBMClassifier:
            built, why = f"with {model.n_hidden} hidden units", "as --model asks"
        elif network is None:
            built, why = "with no network", "as there is no DBN flag, --network or unlabelled row"
        elif self.network is not None:
            built, why = f"on a trained {type(network).__name__}", "as --network gives one"
        else:
            built = f"on a new DBN of {'-'.join(map(str, network.hidden_sizes))} units"
            why = f"because of the DBN flag {', '.join(flagged)}" if flagged else "because there are unlabelled rows"
        rows = (
            f"{X.shape[0]:,} labelled and {0 if U is None else U.shape[0]:,} unlabelled rows of {X.shape[1]:,} columns"
        )
        return f"model: {type(model).__name__} {built}, on {rows}, {why}"

    def data(self) -> dict[str, Any]:
        """What there is to pass to `fit` besides X and y."""
        extra: dict[str, Any] = {}
        if self.examples.X_unlabeled is not None:
            extra["X_unlabeled"] = self.examples.X_unlabeled
        if self.examples.groups is not None:
            extra["groups"] = self.examples.groups
        if self.examples.noise is not None:
            extra["noise"] = self.examples.noise
        if self.validation is not None:
            y_val = self.validation.y
            if is_classifier(self.estimator()) and y_val.ndim == 1:
                y_val = as_classes(y_val, np.unique(self.examples.y), "--validation")
            extra |= {"X_val": self.validation.X, "y_val": y_val}
        return extra


def build_dbn(texts: dict[str, str]) -> DBN:
    """An unfitted DBN from those of the settings that it takes."""
    return DBN(**{**DEFAULTS, **parse_settings(DBN, texts)})


def _takes_network(estimator: type) -> bool:
    return "network" in inspect.signature(estimator).parameters


def _check_flags(values: flags.FlagValues, estimator: Any, texts: dict[str, str], validated: bool) -> None:
    """Refuses a value of the wrong type, and any flag that would have no effect."""
    fit_takes = inspect.signature(estimator.fit).parameters
    applies = {
        "network": _takes_network(estimator),
        "groups": "groups" in fit_takes,
        "validation": validated or "X_val" in fit_takes,
        "targets": estimator in (RBMClassifier, GPRegressor),
        "noise": "noise" in fit_takes and not validated,
        "labels": estimator is not DBN,
    }
    own = parse_settings(estimator, texts)
    rest = {name: text for name, text in texts.items() if name not in own}
    pretraining = parse_settings(DBN, rest) if applies["network"] else {}
    foreign = [name for name in rest if name not in pretraining]
    for name in foreign + [name for name in applies if values[name].value and not applies[name]]:
        remedy = "; gp_regressor takes it" * (
            name in ("noise", "targets", "likelihood") and estimator is not GPRegressor
        )
        where = f"to --model={values.model}" if values.model else "without --model"
        raise UsageError(f"--{name} does not apply {where}{remedy}")
    if values.network:
        for name in [*pretraining, *given(values, ["categorical"])]:
            raise UsageError(f"--{name} does not apply with --network, which is already trained")
