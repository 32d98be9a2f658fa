"""One optax loop for any model: mini-batches, devices, many jobs at once, and resuming. It knows no model."""

from drbm_gp.engine.batches import Batch
from drbm_gp.engine.job import Job, Loss, Progress, Result
from drbm_gp.engine.plans import train, train_many

__all__ = ["Batch", "Job", "Loss", "Progress", "Result", "train", "train_many"]
