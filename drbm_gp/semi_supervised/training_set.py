"""What any student trains on: the rows of the graph, their teacher's soft labels, and a perturbation."""

from typing import Any, NamedTuple

import numpy as np
import sklearn
from jaxtyping import Float, Int

from drbm_gp.engine.rows import Rows, thin
from drbm_gp.graph.spectrum import MOST_NODES
from drbm_gp.semi_supervised.teacher import MOST_LABELS, Teacher, fit_teacher, from_own_heads
from drbm_gp.training.soft_labels import SoftLabels

# Teacher and student have a head for each fold, so more would cost time in proportion.
FOLDS = 5
# The share of the steps for which a student follows its teacher alone.
_TEACHER_ALONE = 0.15
# A document means the same without this share of its words.
_WORD_DROPOUT = 0.2
# A student gains from its own beliefs, and from long steps, only where there are gaps between the classes. Elsewhere
# it merges classes until one is left. The sign of gaps is a teacher whose held-out error is low: between these two.
_CLEAR, _BLURRED = 0.08, 0.18
# With clear gaps the teacher keeps a little say, and without any the step keeps some of its length.
_MOST_TRUST, _LEAST_STEP = 0.95, 0.35


class TrainingSet(NamedTuple):
    """A student's data.

    Attributes:
      x: the rows of the graph, the labelled ones first.
      labelled: which of the labels those are. It is all of them, unless there are thousands.
      teacher: their soft labels.
      dropout, adversarial: how the rows are perturbed; one of them is None.
      trust: the weight that the student's own predictions come to have, beside the teacher's.
    """

    x: Rows
    labelled: Int[np.ndarray, " labels"]
    teacher: Teacher
    dropout: float | None
    adversarial: float | None
    trust: float

    def select(self, rows: Int[np.ndarray, " rows"]) -> "TrainingSet":
        """For a student that is to see only these rows."""
        return self._replace(x=self.x.select(rows), teacher=self.teacher._replace(log_p=self.teacher.log_p[rows]))

    def soft_labels(self, steps: int, *heads: int) -> SoftLabels:
        shares: Any = np.tile(self.teacher.shares, (*heads, 1))
        return SoftLabels(shares, _TEACHER_ALONE * steps, self.trust)


def make_training_set(
    x: Rows, unlabelled: Rows, targets: Float[np.ndarray, "labels classes"], fold: Int[np.ndarray, " labels"], kind: str
) -> TrainingSet:
    """Fits a teacher to the labelled rows x and the others. Words get dropout, and all else an adversarial step."""
    labelled = thin(np.arange(len(x)), MOST_LABELS)
    others = thin(np.arange(len(unlabelled)), MOST_NODES - len(labelled))
    rows = x.select(labelled).followed_by(unlabelled.select(others))
    targets, fold = targets[labelled], fold[labelled]
    teacher = fit_teacher(rows, targets, fold, kind)
    if kind == "words":
        return TrainingSet(rows, labelled, teacher, _WORD_DROPOUT, None, 0.0)
    error = np.mean(from_own_heads(teacher.log_p, fold).argmax(axis=1) != targets.argmax(axis=1))
    clearness = float(np.interp(error, (_CLEAR, _BLURRED), (1, 0)))
    step = max(clearness, _LEAST_STEP) * _step_length(rows)
    return TrainingSet(rows, labelled, teacher, None, step, _MOST_TRUST * clearness)


def _step_length(x: Rows) -> float:
    """An ε for which the step ε‖x‖ is a quarter of the way to a row's nearest neighbour among 5,000."""
    sample = x.spread(5000)
    d = sklearn.metrics.euclidean_distances(sample[thin(np.arange(len(sample)), 1000)], sample)
    nearest = np.min(d, axis=1, where=d > 0.01 * d.mean(), initial=d.max())
    return float(np.median(nearest) / 4 / max(np.linalg.norm(sample, axis=1).mean(), 1e-12))
