"""The DBN paper's method for any network, kernel and likelihood: a GP on features, fine-tuned through its evidence."""

from drbm_gp.deep_kernel.calibration import Calibration, calibrate
from drbm_gp.deep_kernel.fine_tuning import choose_round
from drbm_gp.deep_kernel.fitting import Report, fit, sweep
from drbm_gp.deep_kernel.model import DeepKernel, Fitted, condition, predict
from drbm_gp.deep_kernel.objectives import log_evidence
from drbm_gp.deep_kernel.recipes import PAPER, Recipe
from drbm_gp.deep_kernel.splitting import folds

__all__ = [
    "PAPER", "Calibration", "DeepKernel", "Fitted", "Recipe", "Report", "calibrate", "choose_round", "condition", "fit",
    "folds", "log_evidence", "predict", "sweep",
]  # fmt: skip
