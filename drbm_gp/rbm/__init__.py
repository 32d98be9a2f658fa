"""Restricted Boltzmann machines and stacks of them, as pure functions over pytrees."""

from drbm_gp.rbm.belief import BeliefNet, belief_net, importance_weighted_bound, up_down_gradient, variational_bound
from drbm_gp.rbm.centring import Offsets, centred_gradient, uncentred
from drbm_gp.rbm.conditioning import conditional_chain, impute, mean_field_fill
from drbm_gp.rbm.contrastive import (
    cd_gradient,
    gibbs_chain,
    gibbs_step,
    persistent_chain,
    persistent_gradient,
    variance_gradient,
)
from drbm_gp.rbm.families import Family, Rectified
from drbm_gp.rbm.likelihood import Estimate, ais, log_partition, pseudo_log_likelihood, reverse_ais
from drbm_gp.rbm.mixed import Categorical, Mixed
from drbm_gp.rbm.model import Params, energy, free_energy, hidden_mean, hidden_sample, init, visible_mean
from drbm_gp.rbm.stack import Stack, features, reconstruct, sample, sample_from
from drbm_gp.rbm.tempering import autocorrelation, tempered_chain, tempered_gradient
from drbm_gp.rbm.units import Bernoulli, Gaussian, Poisson, Units

__all__ = [
    "BeliefNet",
    "Bernoulli",
    "Categorical",
    "Estimate",
    "Family",
    "Gaussian",
    "Mixed",
    "Offsets",
    "Params",
    "Poisson",
    "Rectified",
    "Stack",
    "Units",
    "ais",
    "autocorrelation",
    "belief_net",
    "cd_gradient",
    "centred_gradient",
    "conditional_chain",
    "energy",
    "features",
    "free_energy",
    "gibbs_chain",
    "gibbs_step",
    "hidden_mean",
    "hidden_sample",
    "importance_weighted_bound",
    "impute",
    "init",
    "log_partition",
    "mean_field_fill",
    "persistent_chain",
    "persistent_gradient",
    "pseudo_log_likelihood",
    "reconstruct",
    "reverse_ais",
    "sample",
    "sample_from",
    "tempered_chain",
    "tempered_gradient",
    "uncentred",
    "up_down_gradient",
    "variance_gradient",
    "variational_bound",
    "visible_mean",
]
