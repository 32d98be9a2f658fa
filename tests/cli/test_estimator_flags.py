from collections.abc import Callable, Sequence
from typing import Literal

import pytest
from absl import flags

from drbm_gp.cli.estimator_flags import arguments, define_estimator_flags, given, parse_settings
from drbm_gp.cli.parsing import UsageError, help_text, parse


class Toy:
    """A toy.

    Args:
        sizes: Units in
            each layer: any number.
        rate: The step.

    Attributes:
        shuffle: Not an argument's help.
    """

    def __init__(
        self,
        sizes: Sequence[int] = (3, 4),
        rate: float | Sequence[float] | None = None,
        epochs: int | Sequence[int] = 5,
        noise: float | Literal["auto"] = "auto",
        kind: Literal["a", "b"] = "a",
        shuffle: bool = True,
        tune: bool | Literal["auto"] = "auto",
        batch: int | float = 1,
        folder: str | None = None,
        callback: Callable[[], None] | None = None,
    ): ...


class Other:
    def __init__(self, epochs: float = 0.5): ...


def settings(*args, estimator=Toy):
    values = flags.FlagValues()
    define_estimator_flags(values, [Toy, Other])
    parse(values, "toy", args)
    return parse_settings(estimator, given(values, arguments(estimator)))


@pytest.mark.parametrize(
    ("arg", "value"),
    [
        ("--sizes=8", (8,)),
        ("--sizes=(8, 9)", (8, 9)),
        ("--rate=1", 1.0),
        ("--rate=0.1,1e-3", (0.1, 0.001)),
        ("--rate=None", None),
        ("--epochs=2", 2),
        ("--epochs=2,3", (2, 3)),
        ("--noise=auto", "auto"),
        ("--noise=0.5", 0.5),
        ("--kind=b", "b"),
        ("--shuffle", True),
        ("--noshuffle", False),
        ("--shuffle=false", False),
        ("--tune", True),
        ("--tune=auto", "auto"),
        ("--batch=2", 2),
        ("--batch=0.5", 0.5),
        ("--folder=runs/1", "runs/1"),
    ],
)
def test_values_follow_the_annotation(arg, value):
    (parsed,) = settings(arg).values()
    assert repr(parsed) == repr(value)


def test_only_given_flags_are_passed_on():
    assert settings() == {}


def test_a_shared_name_takes_the_chosen_estimators_type():
    assert settings("--epochs=1.5", estimator=Other) == {"epochs": 1.5}


@pytest.mark.parametrize(
    ("arg", "message"),
    [
        ("--epochs=1.5", "--epochs=1.5 must be a whole number or a list with each item a whole number"),
        ("--kind=c", "--kind=c must be 'a' or 'b'"),
        ("--noise=nan", "must be a number or 'auto'"),
        ("--size=3", "did you mean --sizes?"),
        ("--callback=f", "no flag --callback"),
        ("stray", "unexpected argument 'stray'"),
    ],
)
def test_mistakes(arg, message):
    with pytest.raises(UsageError) as caught:
        settings(arg)
    assert message in str(caught.value)


def test_help_comes_from_the_docstring():
    values = flags.FlagValues()
    define_estimator_flags(values, [Toy])
    text = help_text("toy", values)
    assert (
        "--sizes\n      Units in each layer: any number. (a list with each item a whole number; default: 3,4)" in text
    )
    assert "--[no]shuffle\n      (default: true)" in text
