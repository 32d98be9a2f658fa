"""Trained models, cached outside the repository by their settings, data, source and environment."""

import hashlib
import json
import time
from typing import Any

from drbm_gp import load, save
from drbm_gp.engine.fingerprints import Fingerprints
from drbm_gp.io.datasets import cache_dir
from experiments.common import program


def cached_fit(estimator: Any, *data: Any, **named: Any) -> Any:
    """`estimator.fit(...)`, or an earlier result of the same call. Its `fit_seconds_` is how long that took."""
    fingerprint = Fingerprints()
    identity = [
        program.LIBRARY_SOURCE,
        program.environment(),
        program.plain(estimator),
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
