"""The few lines at the top of a report, for whoever must sign it."""

import datetime
import hashlib
import math
from typing import Any

import numpy as np
import scipy.stats

from drbm_gp.engine.rows import Rows
from drbm_gp.estimators._reading import outcomes
from drbm_gp.estimators.metrics import too_many_novel
from drbm_gp.reports.page import Html, bullets, table, text
from drbm_gp.reports.targets import Error, Target

# An error is above what was promised if it is so by this many standard errors of the difference.
_STANDARD_ERRORS = 2
# Intervals hold too few labels if right ones would do so this seldom.
_CHANCE = 0.025
# A class is rare with less than this part of an even share.
_RARE = 0.5


def verdict(
    model: Any, held: list[Target], rivals: list[dict[str, Error]], new: list[Target], novelty: Any
) -> list[Html]:
    """The error to expect; whether new labels bear it out; any rare class; and whether the new rows are novel."""
    lines = [_promise(target, others) for target, others in zip(held, rivals, strict=True) if len(target.rows)]
    lines += [_validation(target, held[j] if held else None) for j, target in enumerate(new) if len(target.rows)]
    is_validated = any(len(target.rows) for target in new)
    if hasattr(model, "predict") and not is_validated:
        lines.append("Not validated: this report was given no new rows with labels.")
    lines += filter(None, map(_rarest, new if is_validated else held))
    if novelty is not None and (words := too_many_novel(novelty)):
        lines.append(f"Of the new rows, {words}.")
    return [bullets(lines)] * bool(lines)


def signature(model: Any, X_new: Any, y_new: Any, files: dict[str, str]) -> list[Html]:
    """The date, and the checksums of the command's files; in Python, of the rows as the model read them."""
    sums = dict(getattr(model, "checksums_", None) or {})
    if not sums and getattr(model, "labelled_", None) is not None and model.held_out_ is not None:
        sums["The labelled rows, as they were read"] = _sha256(model.labelled_.digests[:, 0], outcomes(model))
    if not files and X_new is not None:
        sums["The new rows, as they were read"] = _sha256(Rows((model.encode(X_new),)).digests(), y_new)
    date = text(f"Written on {datetime.datetime.now(datetime.UTC):%Y-%m-%d}.")
    return [date, *[table(["Data", "SHA-256"], (sums | files).items())] * bool(sums | files)]


def _sha256(digests: np.ndarray, y: Any) -> str:
    return hashlib.sha256(digests.tobytes() + repr(np.asarray(y).ravel().tolist()).encode()).hexdigest()


def _promise(target: Target, rivals: dict[str, Error]) -> str:
    own, (name, best) = target.error, min(rivals.items(), key=lambda pair: pair[1].value)
    relation = "better than" if own.value < best.value - own.std else "no better than"
    rival = name.partition(",")[0].partition(":")[0].lower()
    return f"{target.name}: the {target.measure} to expect is {own}, which is {relation} that of {rival}, {best}."


def _validation(new: Target, held: Target | None) -> str:
    words, own = f"{new.name}: on {len(new.rows):,} new labels the {new.measure} is {new.error}", new.error
    if held is not None and len(held.rows):
        is_worse = own.value - held.error.value > _STANDARD_ERRORS * math.hypot(own.std, held.error.std)
        words += ", which is WORSE than promised" if is_worse else ", which is within what was promised"
    if new.p is not None:
        return f"{words}."
    are_too_few = scipy.stats.binom.cdf(new.is_covered.sum(), len(new.rows), 0.95) < _CHANCE
    words += f". The 95% intervals hold {new.is_covered.mean():.0%} of them"
    return f"{words}, which is TOO FEW." if are_too_few else f"{words}."


def _rarest(target: Target) -> str | None:
    """Of the rare classes, the one that is found least."""
    if target.p is None or not len(target.rows):
        return None
    each = target.by_class()
    rare = each[each.labels < _RARE * len(target.rows) / target.p.shape[1]].sort_values("recall", kind="stable")
    for label, count, _, recall, area in rare.head(1).itertuples():
        found = f"it finds {round(recall * count)} of the {count:.0f} rows of the rare class {label!r}"
        return f"{target.name}: {found}, and ranks them with an AUROC of {area:.2f}."
    return None
