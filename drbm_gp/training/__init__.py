"""The RBMs' training procedures, on `drbm_gp.engine`."""

from drbm_gp.engine import Batch, Job, Progress, Result, train
from drbm_gp.training.pretraining import Layer, pretrain

__all__ = ["Batch", "Job", "Layer", "Progress", "Result", "pretrain", "train"]
