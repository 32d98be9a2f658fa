"""What came of the unlabelled rows."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from drbm_gp.semi_supervised.teacher import Teacher

# Fewer rows than this show no clusters that the labels do not.
_FEWEST_UNLABELLED = 100


class Verdict(NamedTuple):
    """An estimator's `semi_supervised_`.

    Attributes:
      used: whether the model is the student.
      reason: why, in words.
      graph_gain: the nats that the graph added to the teacher's log evidence.
      shares: of the classes, or of the levels of a number, as estimated.
      supervised_loss, teacher_loss, student_loss: on the same held-out labels, for those that were trained.
    """

    used: bool
    reason: str
    graph_gain: float | None = None
    shares: Float[np.ndarray, " classes"] | None = None
    supervised_loss: float | None = None
    teacher_loss: float | None = None
    student_loss: float | None = None


def too_few(labels: int, unlabelled: int) -> Verdict | None:
    """The verdict on unlabelled rows that are too few to add much."""
    least = max(labels, _FEWEST_UNLABELLED)
    return Verdict(False, f"a graph needs at least {least:,} unlabelled rows") if unlabelled < least else None


def on_teacher(teacher: Teacher) -> Verdict:
    """The verdict if the teacher is not `sound`, and the start of any other."""
    reason = "the evidence does not show that neighbouring rows share their targets"
    return Verdict(False, reason, teacher.gain, teacher.shares)
