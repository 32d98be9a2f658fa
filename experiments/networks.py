"""Trained models, cached outside the repository by their settings and data."""

import hashlib
import json
import time
from typing import Any

from drbm_gp import __version__, load, save
from drbm_gp.io.datasets import cache_dir
from drbm_gp.training.fingerprints import Fingerprints
from experiments.program import plain


def cached_fit(estimator: Any, *data: Any, **named: Any) -> Any:
    """`estimator.fit(...)`, or an earlier result of the same call. Its `fit_seconds_` is how long that took."""
    fingerprint = Fingerprints()
    identity = [
        __version__,
        plain(estimator),
        list(map(fingerprint, data)),
        {k: fingerprint(v) for k, v in named.items()},
    ]
    path = cache_dir() / "networks" / f"{hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:20]}.safetensors"
    if path.exists():
        return load(path)
    start = time.perf_counter()
    estimator.fit(*data, **named)
    estimator.fit_seconds_ = time.perf_counter() - start
    path.parent.mkdir(parents=True, exist_ok=True)
    save(estimator, path)
    return estimator
