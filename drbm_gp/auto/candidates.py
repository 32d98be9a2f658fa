"""What is tried."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeAlias

from drbm_gp import gp
from drbm_gp.graph.spectrum import NEIGHBOURS

Effort: TypeAlias = Literal["low", "medium", "high"]
EFFORTS = ("low", "medium", "high")


class Candidate(NamedTuple):
    """A kernel on a view of the inputs.

    Attributes:
      view: the name of one of ours; or a function that is given a sample of all the rows, and returns a pytree that
        maps rows to features when called, such as a `jax.tree_util.Partial`. None skips the candidate.
      kernel: as for `GPRegressor`.
      ard: give each feature a length scale of its own, if there are at most 200.
      fine_tune: move the view's network through the evidence.
      effort: the least at which it is tried.
      neighbours: to how many others a graph kernel joins each row.
    """

    view: str | Callable[[Any], Any]
    kernel: str | gp.Kernel = "matern52"
    ard: bool = False
    fine_tune: bool = False
    effort: Effort = "low"
    neighbours: int = NEIGHBOURS

    @property
    def name(self) -> str:
        """What a table calls it."""
        view = self.view if isinstance(self.view, str) else getattr(self.view, "__name__", "a view")
        kernel = self.kernel if isinstance(self.kernel, str) else type(self.kernel).__name__
        kernel += f" of {self.neighbours} neighbours" * (self.neighbours != NEIGHBOURS)
        return f"{kernel}{' with ARD' * self.ard} on {view}{', fine-tuned' * self.fine_tune}"

    @property
    def needs_structure(self) -> bool:
        """Whether it assumes that the targets follow the shape of the rows: a manifold, clusters, or low rank."""
        return self.kernel == "graph" or self.view in ("clusters", "topics", "strongest")


CANDIDATES: tuple[Candidate, ...] = (
    *(Candidate("scaled", kernel) for kernel in ("linear", "gaussian", "matern12")),
    *(
        Candidate(view, kernel)
        for view in ("half whitened", "whitened")
        for kernel in ("linear", "matern52", "matern12")
    ),
    *(Candidate("leading", kernel) for kernel in ("matern52", "matern12")),
    Candidate("bits", "tanimoto"),
    *(
        Candidate(view, kernel, effort="medium")
        for view in ("ranks", "shapes", "directions")
        for kernel in ("linear", "matern12")
    ),
    *(Candidate(view, kernel, effort="medium") for view in ("logs", "profiles") for kernel in ("matern52", "matern12")),
    *(Candidate(view, "graph", effort="medium") for view in ("neighbourhood", "leading directions", "own units")),
    Candidate("own units", "graph", effort="medium", neighbours=6),
    *(Candidate(view, "linear", effort="medium") for view in ("clusters", "topics", "all whitened")),
    Candidate("strongest", "matern52", effort="medium"),
    Candidate("leading directions", "matern12", effort="medium"),
    Candidate("columns", "table", effort="medium"),
    Candidate("scaled", "matern52", ard=True, effort="medium"),
    Candidate("leading", "matern32", ard=True, effort="high"),
    Candidate("network", "matern52", effort="medium"),
    Candidate("network directions", "graph", effort="medium"),
    Candidate("network", "gaussian", fine_tune=True, effort="high"),
)
