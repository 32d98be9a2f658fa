"""From labelled and unlabelled rows to what any student needs: the rows, their teacher, and the perturbation."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from drbm_gp.engine.rows import Rows, thin
from drbm_gp.graph.spectrum import MOST_NODES
from drbm_gp.semi_supervised.teacher import MOST_LABELS, Teacher, held_out, step_length, teach
from drbm_gp.training.soft_labels import SoftLabels

FOLDS = 5
_FEWEST_UNLABELLED = 100
# The share of the steps for which a student follows its teacher alone.
_TAUGHT = 0.15
_WORD_DROPOUT = 0.2
# A student gains from its own beliefs, and from long steps, only where there are gaps between the classes. Elsewhere
# it merges classes until one is left. The sign of gaps is a teacher whose held-out error is low: between these two.
_CLEAR, _BLURRED = 0.08, 0.18
_MOST_TRUST, _LEAST_STEP = 0.95, 0.35


class Verdict(NamedTuple):
    """What came of the unlabelled rows: an estimator's `semi_supervised_`.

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


class Lesson(NamedTuple):
    """The rows of the graph, which start with the labelled rows `taught`, and how a student is to learn them."""

    x: Rows
    taught: Int[np.ndarray, " labels"]
    teacher: Teacher
    dropout: float | None
    adversarial: float | None
    trust: float

    @property
    def verdict(self) -> Verdict:
        """So far."""
        reason = "the evidence does not show that neighbouring rows share their targets"
        return Verdict(False, reason, self.teacher.gain, self.teacher.shares)

    def select(self, rows: Int[np.ndarray, " rows"]) -> "Lesson":
        """For a student that is to see only these rows."""
        return self._replace(x=self.x.select(rows), teacher=self.teacher._replace(log_p=self.teacher.log_p[rows]))

    def soft_labels(self, steps: int, *heads: int) -> SoftLabels:
        shares: Any = np.tile(self.teacher.shares, (*heads, 1))
        return SoftLabels(shares, _TAUGHT * steps, self.trust)


def too_few(labels: int, unlabelled: int) -> Verdict | None:
    """The verdict on unlabelled rows that are too few to add much."""
    least = max(labels, _FEWEST_UNLABELLED)
    return Verdict(False, f"a graph needs at least {least:,} unlabelled rows") if unlabelled < least else None


def prepare(
    x: Rows, targets: Float[np.ndarray, "labels classes"], fold: Int[np.ndarray, " labels"], kind: str
) -> Lesson:
    """x starts with the labelled rows. Words are perturbed by dropout, and all else by an adversarial step."""
    taught = thin(np.arange(len(fold)), MOST_LABELS)
    x = x.select(np.r_[taught, thin(np.arange(len(fold), len(x)), MOST_NODES - len(taught))])
    teacher = teach(x, targets[taught], fold[taught], kind)
    error = np.mean(held_out(teacher.log_p, fold[taught]).argmax(axis=1) != targets[taught].argmax(axis=1))
    gaps = float(np.interp(error, (_CLEAR, _BLURRED), (1, 0)))
    if kind == "words":
        return Lesson(x, taught, teacher, _WORD_DROPOUT, None, 0.0)
    return Lesson(x, taught, teacher, None, max(gaps, _LEAST_STEP) * step_length(x), _MOST_TRUST * gaps)
