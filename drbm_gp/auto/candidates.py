"""What is tried."""

from collections.abc import Callable, Sequence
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
      favour: for classes, its weight against one of 1 before any label is seen. A few labels of each class cannot
        show that they form clusters, as they mostly do.
    """

    view: str | Callable[[Any], Any]
    kernel: str | gp.Kernel = "matern52"
    ard: bool = False
    fine_tune: bool = False
    effort: Effort = "low"
    neighbours: int = NEIGHBOURS
    favour: float = 1.0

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
        return self.kernel == "graph" or self.view in ("clusters", "topics", "strongest", "smooth")


CANDIDATES: tuple[Candidate, ...] = (
    Candidate("scaled", "linear"),
    Candidate("scaled", "gaussian"),
    Candidate("whitened", "linear"),
    Candidate("whitened", "matern52"),
    Candidate("leading", "matern52"),
    Candidate("bits", "tanimoto"),
    Candidate("columns", "table", effort="medium"),
    Candidate("ranks", "linear", effort="medium"),
    Candidate("logs", "matern52", effort="medium"),
    Candidate("profiles", "matern52", effort="medium"),
    Candidate("all whitened", "linear", effort="medium"),
    Candidate("strongest", "matern52", effort="medium", favour=3.0),
    Candidate("shapes", "linear", effort="medium"),
    Candidate("directions", "linear", effort="medium"),
    Candidate("directions", "matern12", effort="medium"),
    Candidate("topics", "linear", effort="medium", favour=3.0),
    Candidate("smooth", "linear", effort="medium", favour=3.0),
    Candidate("smooth", "matern52", effort="medium", favour=3.0),
    Candidate("locally whitened", "graph", effort="medium", favour=9.0),
    Candidate("neighbourhood", "graph", effort="medium", favour=3.0),
    Candidate("leading directions", "graph", effort="medium", favour=3.0),
    Candidate("own units", "graph", effort="medium", favour=3.0),
    Candidate("own units", "graph", effort="medium", neighbours=6, favour=3.0),
    Candidate("network", "matern52", effort="medium"),
    Candidate("network directions", "graph", effort="medium", favour=3.0),
    Candidate("network", "gaussian", fine_tune=True, effort="high"),
)


def at_effort(effort: Effort, candidates: Sequence[Candidate] | None = None) -> list[Candidate]:
    """Those of the candidates, by default ours, that are tried at this effort."""
    if effort not in EFFORTS:
        raise ValueError(f"effort must be one of {', '.join(EFFORTS)}, not {effort!r}")
    return [each for each in candidates or CANDIDATES if EFFORTS.index(each.effort) <= EFFORTS.index(effort)]
