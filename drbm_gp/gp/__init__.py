"""Gaussian processes, as pure functions over arrays."""

from drbm_gp.gp import (
    acquisition,
    censoring,
    graphs,
    improvement,
    kernels,
    likelihoods,
    marginalising,
    multitarget,
    noise,
    sampling,
    warps,
)
from drbm_gp.gp.distances import kernel, squared_distances
from drbm_gp.gp.inducing import LowRank, low_rank, sparse_condition, sparse_log_marginal
from drbm_gp.gp.inference import Likelihood
from drbm_gp.gp.joint import extend, leave_one_out, predict_joint, sample
from drbm_gp.gp.kernels import Kernel
from drbm_gp.gp.linalg import Cholesky, cholesky
from drbm_gp.gp.links import Moments, inverse_mills_ratio, log_class_probabilities, log_predictive, tilted_moments
from drbm_gp.gp.posterior import Posterior, evidence_gradient, predict
from drbm_gp.gp.propagation import EPResult, Sites, cavity, ep, ep_log_evidence, site_posterior, site_update
from drbm_gp.gp.regression import condition, log_marginal

__all__ = [
    "Cholesky",
    "EPResult",
    "Kernel",
    "Likelihood",
    "LowRank",
    "Moments",
    "Posterior",
    "Sites",
    "acquisition",
    "cavity",
    "censoring",
    "cholesky",
    "condition",
    "ep",
    "ep_log_evidence",
    "evidence_gradient",
    "extend",
    "graphs",
    "improvement",
    "inverse_mills_ratio",
    "kernel",
    "kernels",
    "leave_one_out",
    "likelihoods",
    "log_class_probabilities",
    "log_marginal",
    "log_predictive",
    "low_rank",
    "marginalising",
    "multitarget",
    "noise",
    "predict",
    "predict_joint",
    "sample",
    "sampling",
    "site_posterior",
    "site_update",
    "sparse_condition",
    "sparse_log_marginal",
    "squared_distances",
    "tilted_moments",
    "warps",
]
