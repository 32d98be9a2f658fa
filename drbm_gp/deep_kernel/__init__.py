"""The DBN paper's method for any network, kernel and likelihood: a GP on features, fine-tuned through its evidence."""

from drbm_gp.data.folds import folds
from drbm_gp.deep_kernel.acquisition.improvement import Aim, aim, log_improvement
from drbm_gp.deep_kernel.acquisition.pools import suggest
from drbm_gp.deep_kernel.calibration import Calibration, calibrate
from drbm_gp.deep_kernel.entry import fit
from drbm_gp.deep_kernel.fitted import Fitted, Member, Separate, condition
from drbm_gp.deep_kernel.fitting.fine_tuning import choose_round
from drbm_gp.deep_kernel.fitting.finishing import Report
from drbm_gp.deep_kernel.fitting.recipes import PAPER, Recipe
from drbm_gp.deep_kernel.fitting.sampling import sample_hyperparameters
from drbm_gp.deep_kernel.initialising import init
from drbm_gp.deep_kernel.model import DeepKernel, log_evidence
from drbm_gp.deep_kernel.prediction.predicting import (
    interval,
    log_density,
    log_probabilities,
    predict,
    predict_joint,
    sample,
)
from drbm_gp.deep_kernel.prediction.updating import left_out, update
from drbm_gp.deep_kernel.running.sweeps import Dropped, sweep

__all__ = [
    "PAPER", "Aim", "Calibration", "DeepKernel", "Dropped", "Fitted", "Member", "Recipe", "Report", "Separate", "aim",
    "calibrate", "choose_round", "condition", "fit", "folds", "init", "interval", "left_out", "log_density",
    "log_evidence", "log_improvement", "log_probabilities", "predict", "predict_joint", "sample",
    "sample_hyperparameters", "suggest", "sweep", "update",
]  # fmt: skip
