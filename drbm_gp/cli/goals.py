"""`--goal`, as the estimators take it."""

import re
from typing import Any

from drbm_gp.cli.parsing import UsageError

_WAYS = "(?:max|min)imi[sz]e|screen_(?:high|low)"
_WORDS = "learn, maximize, minimize, screen_high, screen_low"
_NUMBER = r"[-+]?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?"
# The name may hold a colon or a comma itself, as in "time (h:min)".
_ONE = re.compile(rf"\s*(.+?)\s*(?::\s*({_WAYS})|:?\s*([<>])=?\s*({_NUMBER})|:\s*({_NUMBER})\.\.({_NUMBER}))\s*(?:,|$)")


def parse_goal(text: str) -> Any:
    """A word, or a dict from the targets' names.

    >>> from drbm_gp.cli.goals import parse_goal
    >>> parse_goal("yield:maximize,impurity:<2,pH:6..8")
    {'yield': 'maximize', 'impurity': ('<', 2.0), 'pH': (6.0, 8.0)}
    """
    if re.fullmatch(f"learn|{_WAYS}", text):
        return text
    goal, rest = {}, text
    while found := _ONE.match(rest):
        name, way, side, bound, low, high = found.groups()
        if re.search(r":\s*\w+\s*,", name):  # It has run on past a misspelt goal.
            break
        if name in goal:
            raise UsageError(f"--goal names {name!r} twice")
        goal[name] = way or ((side, float(bound)) if side else (float(low), float(high)))
        rest = rest[found.end() :]
    if rest or not goal:
        raise UsageError(f"--goal={text} should be {_WORDS}, or like yield:maximize,cost:<2,pH:6..8")
    return goal
