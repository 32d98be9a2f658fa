"""The table of `experiments.intervals`."""

from collections.abc import Callable

import numpy as np

from experiments.common.problems import FAMILIES
from experiments.report.cells import cells, table

_METHODS = {"scikit-learn": "scikit-learn's GP", "plain": "`GPRegressor`", "automatic": "`AutoGPRegressor`"}
# A problem has failed if less than this share of its targets is covered.
_FAILED = {"inside": 0.8, "beyond": 0.5}


def intervals() -> str:
    def row(family: str, method: str) -> list[str]:
        own, peer = (cells("intervals")[f"{family}/{name}"] for name in (method, "scikit-learn"))
        is_clean, found = np.logical_not(own["has_outliers"]), []
        for place, least in _FAILED.items():
            coverage = np.array(own[f"{place}_coverages"])
            ratios = np.divide(own[f"{place}_scores"], peer[f"{place}_scores"])[is_clean]
            found += [
                f"{coverage.mean():.1%}",
                f"{np.mean(coverage < least):.1%}",
                f"{np.exp(np.log(ratios).mean()):.2f}",
            ]
        return [f"`{family}`", _METHODS[method], *found]

    header = ["Family", "Model", "Inside: coverage", "Under 80%", "Score", "Beyond: coverage", "Under 50%", "Score"]
    return table(header, [row(f, m) for f in FAMILIES for m in _METHODS if f"{f}/{m}" in cells("intervals")])


TABLES: dict[str, Callable[[], str]] = {"intervals": intervals}
