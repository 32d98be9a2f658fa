"""What came of the unlabelled rows."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

# Fewer rows than this show no clusters that the labels do not.
_FEWEST_UNLABELLED = 100


class Report(NamedTuple):
    """An estimator's `semi_supervised_`.

    Attributes:
      used: whether the teacher or the student is in the model.
      reason: why, in words.
      graph_gain: the nats that graphs, clusters and low rank added to the teacher's held-out log density.
      shares: of the classes, or of the levels of a number, as estimated.
      supervised_loss, teacher_loss, student_loss: on the same held-out labels, for those that were trained.
      weights: in a GP's mixture, those of the labels alone, the teacher and the student.
    """

    used: bool
    reason: str
    graph_gain: float | None = None
    shares: Float[np.ndarray, " classes"] | None = None
    supervised_loss: float | None = None
    teacher_loss: float | None = None
    student_loss: float | None = None
    weights: tuple[float, ...] | None = None


def too_few(labels: int, unlabelled: int) -> Report | None:
    """The report on unlabelled rows that are too few to add much."""
    least = max(labels, _FEWEST_UNLABELLED)
    return Report(False, f"a graph needs at least {least:,} unlabelled rows") if unlabelled < least else None
