"""What any student trains on: the rows, their teacher's soft labels, and a perturbation."""

from typing import Any, NamedTuple

import numpy as np
import sklearn
from jaxtyping import Int, PRNGKeyArray

from drbm_gp.auto.learning import ViewLearner
from drbm_gp.data.scaling import Scaling
from drbm_gp.engine.rows import Rows, thin
from drbm_gp.gp.inference import Targets
from drbm_gp.graph.spectrum import MOST_NODES
from drbm_gp.semi_supervised.deformations import Deformation, learn_deformation
from drbm_gp.semi_supervised.teacher import MOST_LABELS, Classes, Teacher, fit_teacher, from_own_heads
from drbm_gp.training.soft_labels import SoftLabels

# Teacher and student have a head for each fold, so more would cost time in proportion.
FOLDS = 5
# The share of the steps for which a student follows its teacher alone.
_TEACHER_ALONE = 0.15
# A document means the same without this share of its words, and a signal without this share of its columns.
_DROPOUT = 0.2
# A deformed row is already part of the way to its neighbours, and its adversarial step is this much shorter.
_STEP_IF_DEFORMED = 0.6
# A student gains from its own beliefs, and from long steps, only where there are gaps between the classes. Elsewhere
# it merges classes until one is left. The sign of gaps is a teacher whose held-out error is low: between these two.
_CLEAR, _BLURRED = 0.08, 0.18
# With clear gaps the teacher keeps a little say, and without any the step keeps some of its length.
_MOST_TRUST, _LEAST_STEP = 0.95, 0.35


class PartlyLabelled(NamedTuple):
    """Rows of a `kind`, as `scaling` gives them: x, with their targets y, and the `unlabelled` ones.

    Each label has a `fold`. If those are `grouped`, leaving out one label at a time would flatter. `samples`
    are those of the `Labels`.
    """

    x: Rows
    y: Targets
    fold: Int[np.ndarray, " labels"]
    grouped: bool
    unlabelled: Rows
    kind: str
    scaling: Scaling
    samples: Int[np.ndarray, " labels"] | None = None

    def select(self, labels: Int[np.ndarray, " some"]) -> "PartlyLabelled":
        samples = None if self.samples is None else self.samples[labels]
        return self._replace(x=self.x.select(labels), y=self.y[labels], fold=self.fold[labels], samples=samples)


class TrainingSet(NamedTuple):
    """A student's data.

    Attributes:
      x: the rows, the labelled ones first.
      labelled: which of the labels those are. It is all of them, unless there are thousands.
      teacher: their soft labels.
      dropout, adversarial, deformation: how the rows are perturbed, or None.
      trust: the weight that the student's own predictions come to have, beside the teacher's.
    """

    x: Rows
    labelled: Int[np.ndarray, " labels"]
    teacher: Teacher
    dropout: float | None
    adversarial: float | None
    trust: float
    deformation: Deformation | None = None

    def select(self, rows: Int[np.ndarray, " rows"]) -> "TrainingSet":
        """For a student that is to see only these rows."""
        return self._replace(x=self.x.select(rows), teacher=self.teacher._replace(log_p=self.teacher.log_p[rows]))

    def soft_labels(self, steps: int, *heads: int) -> SoftLabels:
        shares: Any = np.tile(self.teacher.shares, (*heads, 1))
        return SoftLabels(shares, _TEACHER_ALONE * steps, self.trust)


def make_training_set(key: PRNGKeyArray, data: PartlyLabelled, classes: Classes, network: Any = None) -> TrainingSet:
    """Fits a teacher, which may use a pretrained network's features. Words get dropout, and all else a step."""
    labelled = thin(np.arange(len(data.x)), MOST_LABELS)
    others = thin(np.arange(len(data.unlabelled)), MOST_NODES - len(labelled))
    data, classes = data.select(labelled), classes._replace(p=classes.p[labelled])
    rows, fold = data.x.followed_by(data.unlabelled.select(others)), data.fold
    learner = ViewLearner(rows, data.kind, data.scaling, MOST_NODES)
    learner.network = network
    teacher = fit_teacher(key, learner, classes, fold, data.grouped, data.samples)
    if data.kind == "words":
        return TrainingSet(rows, labelled, teacher, _DROPOUT, None, 0.0)

    error = np.mean(from_own_heads(teacher.log_p, fold).argmax(axis=1) != classes.p.argmax(axis=1))
    clearness = 0.0 if classes.continuous else float(np.interp(error, (_CLEAR, _BLURRED), (1, 0)))
    deformation = learn_deformation(learner.sample) if data.kind != "table" and network is not None else None
    step = max(clearness * (1 if deformation is None else _STEP_IF_DEFORMED), _LEAST_STEP) * _step_length(rows)
    dropout = _DROPOUT if classes.continuous and data.kind == "signals" else None
    return TrainingSet(rows, labelled, teacher, dropout, step, _MOST_TRUST * clearness, deformation)


def _step_length(x: Rows) -> float:
    """An ε for which the step ε‖x‖ is a quarter of the way to a row's nearest neighbour among 5,000."""
    sample = x.spread(5000)
    d = sklearn.metrics.euclidean_distances(sample[thin(np.arange(len(sample)), 1000)], sample)
    nearest = np.min(d, axis=1, where=d > 0.01 * d.mean(), initial=d.max())
    return float(np.median(nearest) / 4 / max(np.linalg.norm(sample, axis=1).mean(), 1e-12))
