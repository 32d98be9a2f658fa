"""Learning from few labels with restricted Boltzmann machines and Gaussian processes.

Submodules load on first use, so importing the package is instant and pulls in nothing.
"""

import importlib
import os
import pathlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from drbm_gp import classrbm, gp, rbm

__all__ = ["classrbm", "gp", "load", "rbm", "report", "save", "use_cache"]
__version__ = "0.1.0"
_SUBMODULES = (
    "auto", "classrbm", "data", "deep_kernel", "engine", "estimators", "gp", "graph", "plots", "rbm", "training"
)  # fmt: skip


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Writes a fitted estimator, or a `deep_kernel.Fitted`, to one versioned safetensors file, atomically."""
    from drbm_gp.storage import models

    models.save(model, path)


def load(path: str | os.PathLike[str], network: Any = None) -> Any:
    """Reads what `save` wrote. No code in the file is ever run.

    If the model has a network of your own, give one that is built alike as `network`. A copy of it gets the weights.
    """
    from drbm_gp.storage import models

    return models.load(path, network)


def use_cache() -> pathlib.Path | None:
    """Keeps compiled programs on disk from now on, so that a later process that calls this need not compile them.

    The folder is `compiled` in `DRBM_GP_CACHE`, or in the user's cache. Each call makes it private, removes damaged
    entries, and trims it to 256 MiB. A folder that JAX has been given already is left as it is.

    Returns:
      The folder; None if JAX's cache is turned off, or if the folder is read-only or another user's.
    """
    from drbm_gp.storage import cache

    return cache.use_cache()


def report(
    model: Any,
    path: str | os.PathLike[str],
    X_new: Any = None,
    y_new: Any = None,
    *,
    train: tuple[Any, Any] | None = None,
    standing: Any = None,
) -> None:
    """Writes one HTML file on a fitted estimator: what it read, the error to expect, and what it goes by.

    Args:
      model: any of our estimators.
      path: where to write. The page needs no network, and runs no script.
      X_new: rows to check for novelty. Here and in training, a DataFrame's index names the rows.
      y_new: their targets, to validate the model on. Some may be missing.
      train: (X, y) of training, for a linear baseline and the columns' effects. A GP on a small table has kept them.
      standing: that of a campaign, from the model's method of this name.
    """
    from drbm_gp import reports

    reports.write(model, path, X_new, y_new, train, standing=standing)


def versions() -> str:
    """Ours, and those of the libraries that do the arithmetic."""
    from importlib.metadata import version

    others = ", ".join(f"{name} {version(name)}" for name in ("jax", "numpy", "scikit-learn"))
    return f"drbm_gp {__version__} ({others})"


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
