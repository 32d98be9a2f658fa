"""What `suggest` and `report` share: a pool with its marks, and a campaign's standing."""

from typing import Any, NamedTuple

import numpy as np
from absl import flags
from sklearn.base import is_regressor
from sklearn.utils import _safe_indexing

from drbm_gp.campaigns import Standing
from drbm_gp.cli import console
from drbm_gp.cli.models import make_reader
from drbm_gp.io.runs import marks_among
from drbm_gp.io.schema import Schema


class Pool(NamedTuple):
    """The features; which rows of the file those are; its cells as they were typed; and any rows with a mark."""

    X: Any
    kept: np.ndarray
    copies: dict[str, np.ndarray]
    marked: Any


def read_pool(values: flags.FlagValues, model: Any, schema: Schema) -> Pool:
    """That of `--data`. The model is told of the runs that are marked there."""
    with console.unless_it_fails():
        X, kept, copies = make_reader(values).rows_to_predict(values.data, schema, identify=True)
    marks = marks_among([cells for name, cells in copies.items() if name not in (schema.names or ())], len(kept))[kept]
    if not len(rows := np.flatnonzero(marks != "")):
        return Pool(X, kept, copies, None)
    marked = _safe_indexing(X, rows)
    if is_regressor(model):
        tell_marks(model, marked, marks[rows])
    return Pool(X, kept, copies, marked)


def tell_marks(model: Any, runs: Any, marks: np.ndarray) -> None:
    """Gives a model runs without a result. To a classifier a mark would be a class, so it gets blanks."""
    y = np.where((marks != "") & is_regressor(model), marks, None)  # type: ignore[call-overload]
    model.update(runs, y if model._target_names is None else np.repeat(y[:, None], len(model._target_names), axis=1))


def standing(values: flags.FlagValues, model: Any, schema: Schema, options: Any, goal: Any, **more: Any) -> Standing:
    """Among several objectives, `--margin` is the first one's."""
    model.target_name_ = model.target_name_ or schema.target
    objectives = [name for name, way in goal.items() if isinstance(way, str)] if isinstance(goal, dict) else []
    margin = {objectives[0]: values.margin} if values.margin is not None and len(objectives) > 1 else values.margin
    return model.standing(options, goal, margin=margin, **more)
