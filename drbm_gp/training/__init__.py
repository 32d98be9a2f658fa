"""The RBMs' training procedures, on `drbm_gp.engine`."""

from drbm_gp.training.belief import up_down
from drbm_gp.training.pretraining import Layer, pretrain

__all__ = ["Layer", "pretrain", "up_down"]
