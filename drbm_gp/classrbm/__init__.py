"""The classification RBM of Larochelle and Bengio, as pure functions over pytrees."""

from drbm_gp.classrbm import multilabel
from drbm_gp.classrbm.gradients import (
    cd_gradient,
    exact_gradient,
    hybrid_gradient,
    persistent_gradient,
    unlabeled_gradient,
)
from drbm_gp.classrbm.model import Params, energy, free_energy, hidden_mean, init, log_class_probabilities, visible_mean
from drbm_gp.classrbm.posterior import hidden_posterior, log_posterior
from drbm_gp.classrbm.sampling import gibbs_chain, gibbs_step, persistent_chain, sample_inputs

__all__ = [
    "Params",
    "cd_gradient",
    "energy",
    "exact_gradient",
    "free_energy",
    "gibbs_chain",
    "gibbs_step",
    "hidden_mean",
    "hidden_posterior",
    "hybrid_gradient",
    "init",
    "log_class_probabilities",
    "log_posterior",
    "multilabel",
    "persistent_chain",
    "persistent_gradient",
    "sample_inputs",
    "unlabeled_gradient",
    "visible_mean",
]
