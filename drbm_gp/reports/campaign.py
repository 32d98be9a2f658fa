"""Where a campaign stands, and its runs without a result."""

from typing import Any

import pandas as pd

from drbm_gp.campaigns import Standing
from drbm_gp.estimators._standing import without_result
from drbm_gp.reports.page import Html, bullets, table, text

_MOST_LISTED = 100
# More columns than this are a spectrum or a fingerprint, and no conditions that anyone reads.
_MOST_COLUMNS = 30


def campaign(model: Any, standing: Standing | None) -> list[Html]:
    """Without a standing, it lists the runs that the model was told had failed or were running."""
    if standing is not None:
        parts = [bullets(standing.lines()), *_listed("The best so far", standing.best)]
        failed, running = standing.failed, standing.running
    elif any(len(runs) for name in ("failed_", "running_") if (runs := getattr(model, name, None)) is not None):
        parts, (failed, running) = [], without_result(model)
    else:
        return []
    return parts + _listed("Failed, or without a result", failed) + _listed("Running", running)


def _listed(title: str, runs: pd.DataFrame) -> list[Html]:
    if not len(runs):
        return []
    shown = runs.iloc[-_MOST_LISTED:, -_MOST_COLUMNS:]
    count = f"{len(runs):,}" if shown.shape == runs.shape else f"{len(runs):,}, in part"
    return [text(f"{title} ({count})", "h3"), table(list(shown), shown.itertuples(index=False))]
