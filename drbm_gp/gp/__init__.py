"""Gaussian processes, as pure functions over arrays."""

from drbm_gp.gp.kernels import kernel, squared_distances
from drbm_gp.gp.likelihoods import Moments, inverse_mills_ratio, log_predictive, tilted_moments
from drbm_gp.gp.linalg import Cholesky, cholesky
from drbm_gp.gp.posterior import Posterior, evidence_gradient, predict
from drbm_gp.gp.propagation import EPResult, Sites, cavity, ep, ep_log_evidence, site_posterior, site_update
from drbm_gp.gp.regression import condition, log_marginal

__all__ = [
    "Cholesky",
    "EPResult",
    "Moments",
    "Posterior",
    "Sites",
    "cavity",
    "cholesky",
    "condition",
    "ep",
    "ep_log_evidence",
    "evidence_gradient",
    "inverse_mills_ratio",
    "kernel",
    "log_marginal",
    "log_predictive",
    "predict",
    "site_posterior",
    "site_update",
    "squared_distances",
    "tilted_moments",
]
