"""From flags to an estimator and its training data, for every command that trains on labels."""

import dataclasses
import hashlib
import inspect
import os
import shlex
from dataclasses import dataclass
from typing import Any

import numpy as np
from absl import flags
from sklearn.base import is_classifier

from drbm_gp import estimators, load, save, versions
from drbm_gp.cli import console
from drbm_gp.cli.data_flags import target
from drbm_gp.cli.estimator_flags import arguments, parse_settings, title
from drbm_gp.cli.parsing import UsageError
from drbm_gp.cli.training_flags import DEFAULTS, chosen, settings_given
from drbm_gp.data.coding import is_coded
from drbm_gp.data.targets import as_classes
from drbm_gp.estimators import DBN, AutoGPClassifier, AutoGPRegressor, RBMClassifier
from drbm_gp.io.delimited import Dialect
from drbm_gp.io.examples import Examples, Reader
from drbm_gp.io.schema import Schema

# These say where to write, so that the same fit gives the same file wherever it is saved.
_NOT_RECORDED = "out", "figure", "checkpoint_dir"


def make_reader(values: flags.FlagValues, coded: bool = False) -> Reader:
    """The reader that the flags describe."""
    dialect = Dialect(**{field.name: getattr(values, field.name) for field in dataclasses.fields(Dialect)})
    return Reader(
        dialect,
        ignore=values.ignore,
        keep=values.keep,
        categorical=getattr(values, "categorical", ()),
        inputs=getattr(values, "features", ()),
        array=values.array,
        transpose=values.transpose,
        drop_incomplete=values.drop_incomplete,
        coded=coded,
    )


def wants_codes(texts: dict[str, str]) -> bool:
    """`Reader.coded` for an RBM with these settings."""
    visible = parse_settings(DBN, {"visible": texts.get("visible", "auto")})["visible"]
    return visible == "auto" or is_coded(visible)


def _for_schema(settings: dict[str, Any], schema: Schema, is_rbm: bool) -> dict[str, Any]:
    """The reader has picked any `features` already. An RBM gets categorical units for the codes of an alignment."""
    if "features" in settings:
        settings = settings | {"features": [*(schema.names or range(len(schema.positions)))]}
    return settings | {"visible": "categorical"} if is_rbm and schema.coded else settings


def load_model(path: str) -> tuple[Any, Schema]:
    """A saved estimator and its schema, which for one fitted in Python is just its inputs."""
    model = load(path)
    if getattr(model, "schema_", None) is not None:
        return model, Schema.from_json(model.schema_)
    if not hasattr(model, "n_features_in_"):
        raise ValueError(f"{path} holds a {type(model).__name__}, which knows no columns: save the estimator instead")
    names = list(map(str, model.feature_names_in_)) if hasattr(model, "feature_names_in_") else None
    width, text = model.n_features_in_, sorted(model.columns_.categories)
    schema = Schema(width, list(range(width)), names, text, getattr(model, "target_name_", None))
    return model, schema.without(model.columns_.left_out)


def load_dbn(path: str) -> tuple[DBN, Schema]:
    """`load_model`, for the commands that need a model of the data."""
    model, schema = load_model(path)
    if not isinstance(model, DBN):
        raise UsageError(f"{path} holds a {type(model).__name__}, and this takes a DBN, as `drbm-gp pretrain` saves")
    return model, schema


def save_model(model: Any, schema: Schema, path: Any, command: str, values: flags.FlagValues) -> None:
    """Saves an estimator with the schema by which its data are read, and what its report says of this command."""
    given = [values[name] for name in values if values[name].present and name not in _NOT_RECORDED]
    # An estimator's flags hold text, and absl would take the text "false" for true.
    texts = (f"--{flag.name}={flag.value}" if isinstance(flag.value, str) else flag.serialize() for flag in given)
    typed = [line for text in texts for line in text.splitlines()]
    model.command_ = shlex.join(["drbm-gp", command, *dict.fromkeys(typed), "--out=OUT"])
    model.notes_, model.versions_ = list(console.notes), versions()
    model.checksums_ = checksums(values, "train", "labels", "unlabeled", "validation", "network")
    model.schema_ = schema.without(model.columns_.left_out if _has_all(model, schema) else ()).to_json()
    save(model, path)
    console.say(f"saved {path}")


def checksums(values: flags.FlagValues, *names: str) -> dict[str, str]:
    """The SHA-256 of each file that these flags name. A pipe cannot be read again."""

    def of_file(path: str) -> str:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    paths = [values[name].value for name in names if name in values]
    return {path: of_file(path) for path in paths if path and os.path.isfile(path)}


def _has_all(model: Any, schema: Schema) -> bool:
    """A trained network's schema lacks already the columns that it leaves out."""
    return len(schema.positions) == model.n_features_in_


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
        """Reads the files that checked flags name."""
        estimator, texts = getattr(estimators, title(chosen(values))), settings_given(values)
        if estimator is DBN:
            return cls._for_pretraining(values, texts)

        network, schema = load_model(values.network) if values.network else (None, None)
        if network is not None and not isinstance(network, DBN | RBMClassifier):
            raise ValueError(f"{values.network} holds a {type(network).__name__}, not a DBN or RBMClassifier")
        deep = _takes_network(estimator) and (values.unlabeled or set(texts) - set(arguments(estimator)))
        reader = make_reader(values, bool(deep or estimator is RBMClassifier) and wants_codes(texts))
        numeric = values.model.endswith("regressor") if values.model else None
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
            numeric = examples.are_numbers
            estimator, other = (AutoGPRegressor, "classifier") if numeric else (AutoGPClassifier, "regressor")
            taken = "numbers" if numeric else "labels" if values.targets else f"{len(np.unique(examples.y)):,} classes"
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
        reader = make_reader(values, wants_codes(texts))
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
        settings = _for_schema(settings, self.examples.schema, self.estimator in (DBN, RBMClassifier))
        if self.network is not None:
            settings["network"] = self.network
        elif self.may_pretrain and (
            pretrain or self.examples.X_unlabeled is not None or set(self.texts) - set(settings)
        ):
            settings["network"] = build_dbn(self.texts, self.examples.schema)
        elif self.may_pretrain:
            for name in [name for name, value in settings.items() if name.startswith("fine_tune") and value]:
                raise UsageError(f"--{name} needs a network: give --unlabeled, --network or --hidden_sizes")
        return self.estimator(**settings)

    def describe(self, model: Any) -> str:
        """Which model `build` made, on what, and why."""
        (X, U), network = (self.examples.X, self.examples.X_unlabeled), getattr(model, "network", None)
        flagged = [f"--{name}" for name in self.texts if name not in arguments(self.estimator)]
        if self.estimator in (AutoGPRegressor, AutoGPClassifier):
            built, why = "that chooses its own kernels", "the default unless --model names another"
        elif self.estimator is RBMClassifier:
            built, why = "with one hidden layer", "as --model asks"
        elif network is None:
            built, why = "with no network", "as there is no DBN flag, --network or unlabelled row"
        elif self.network is not None:
            built, why = f"on a trained {type(network).__name__}", "as --network gives one"
        else:
            sizes = network.hidden_sizes
            built = "on a new DBN" + (f" of {'-'.join(map(str, sizes))} units" if sizes else "")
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


def build_dbn(texts: dict[str, str], schema: Schema) -> DBN:
    """An unfitted DBN from those of the settings that it takes."""
    return DBN(**_for_schema(DEFAULTS | parse_settings(DBN, texts), schema, is_rbm=True))


def _takes_network(estimator: type) -> bool:
    return "network" in inspect.signature(estimator).parameters
