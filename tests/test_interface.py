import itertools

import pytest

from tests.fixtures.interface import RECORD, interface


def accepts(now, then):
    """Whether every call that the arguments `then` took is still taken."""
    names_now, names_then = ([word.rstrip("=") for word in words] for words in (now, then))
    positional = list(itertools.takewhile("*".__ne__, names_then))
    required_now, required_then = ({w for w in words if not w.endswith(("=", "*"))} for words in (now, then))
    kept = set(names_then) - {"*"} <= set(names_now)
    return names_now[: len(positional)] == positional and kept and required_now <= required_then


def test_released_names_arguments_and_flags_are_still_taken():
    released = {name: words for name, *words in map(str.split, RECORD.read_text().splitlines())}
    assert not released.keys() - interface().keys()
    assert not [name for name, then in released.items() if not accepts(interface()[name], then)]


@pytest.mark.parametrize(
    ("now", "compatible"),
    [
        ("a b= c= * k= j=", True),
        ("a= b= k=", True),
        ("a c= b= * k=", False),
        ("a * b= k=", False),
        ("a b * k=", False),
        ("a b=", False),
        ("a b= * k= j", False),
    ],
)
def test_what_counts_as_a_break(now, compatible):
    assert accepts(now.split(), ["a", "b=", "*", "k="]) == compatible
