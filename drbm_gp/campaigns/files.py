"""The TOML file that describes a space of conditions."""

import ast
import os
import re
import tomllib
from pathlib import Path
from typing import Any

import pandas as pd

from drbm_gp._names import suggest
from drbm_gp.campaigns.space import Rule, is_number

# A rule compares columns and values, and does arithmetic on them. It can call nothing, since a file may be anyone's.
_IN_A_RULE = (
    *(ast.Expression, ast.Name, ast.Load, ast.Constant, ast.List, ast.Tuple),
    *(ast.Compare, ast.cmpop, ast.BoolOp, ast.boolop, ast.UnaryOp, ast.unaryop),
    *(ast.BinOp, ast.Add, ast.Sub, ast.Mult, ast.Div, ast.BitAnd, ast.BitOr),
)
_FORMS = "{from = 20, to = 120}, with `step = 5` or `log = true` if need be; a list of values; or one value"


def read_space(path: str | os.PathLike[str]) -> tuple[dict[Any, Any], Rule | None]:
    """The `space` and the `where` of `propose`."""
    try:
        entries = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except (UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise ValueError(f"{path} is not TOML in UTF-8: {error}. Each line is NAME = {_FORMS}") from None
    rule = entries.pop("where", None)
    space = dict(_entry(name, value, path) for name, value in entries.items())
    names = [name for key in space for name in (key if isinstance(key, tuple) else [key])]
    return space, None if rule is None else _rule(rule, names, path)


def _entry(name: str, value: Any, path: object) -> tuple[Any, Any]:
    match value:
        case {"from": low, "to": high, **rest} if rest in ({}, {"log": False}, {"log": True}):
            return name, (low, high, "log") if rest.get("log") else (low, high)
        case {"from": low, "to": high, "step": step, **rest} if not rest:
            return name, (low, high, step)
        case {"shares": [_, _, *_] as columns, **rest} if set(rest) <= {"total", "step"}:
            return tuple(map(str, columns)), (rest.get("total", 1.0), rest.get("step"))
        case {"values": list() as values, **rest} if not rest:
            return name, values
        case dict():
            raise ValueError(f"{path}: {name!r} has the keys {', '.join(value)}, and should be {_FORMS}")
        case [low, high] if is_number(low) and is_number(high):
            raise ValueError(
                f"{path}: {name!r} could be a range or two values: write {{from = {low}, to = {high}}} or "
                f"{{values = [{low}, {high}]}}"
            )
    return name, value


def _rule(text: Any, names: list[str], path: object) -> Rule:
    """A name with spaces stands between backticks, as for `DataFrame.query`."""
    used = re.findall("`(.*?)`", text := str(text).strip())
    try:
        nodes = list(ast.walk(ast.parse(re.sub("`.*?`", "0", text), mode="eval")))
    except SyntaxError as error:
        raise ValueError(f"{path}: the rule {text!r} cannot be read: {error.msg}") from None
    if not all(isinstance(node, _IN_A_RULE) for node in nodes):
        raise ValueError(f"{path}: a rule may only compare columns and values, with + - * /, `and`, `or` and `not`")
    for name in used + [node.id for node in nodes if isinstance(node, ast.Name)]:
        if name not in names:
            raise ValueError(f"{path}: the rule names {name!r}, which is not in the space; {suggest(name, names)}")

    def holds(table: pd.DataFrame) -> Any:
        try:
            return table.eval(text, engine="python")
        except (TypeError, NotImplementedError) as error:
            raise ValueError(f"{path}: the rule {text!r} does not suit these columns: {error}") from None

    return holds
