"""Training: one optax loop for every model, and the procedures built on it."""

from drbm_gp.training.batches import Batch
from drbm_gp.training.job import Job, Progress, Result
from drbm_gp.training.loop import train
from drbm_gp.training.pretraining import Layer, pretrain

__all__ = ["Batch", "Job", "Layer", "Progress", "Result", "pretrain", "train"]
