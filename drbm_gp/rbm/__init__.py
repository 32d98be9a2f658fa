"""Restricted Boltzmann machines and stacks of them, as pure functions over pytrees."""

from drbm_gp.rbm.contrastive import cd_gradient, gibbs_chain, gibbs_step, persistent_chain, persistent_gradient
from drbm_gp.rbm.likelihood import Estimate, ais, log_partition, pseudo_log_likelihood, reverse_ais
from drbm_gp.rbm.model import Params, energy, free_energy, hidden_mean, init, visible_mean
from drbm_gp.rbm.stack import Stack, features, reconstruct, sample
from drbm_gp.rbm.units import Bernoulli, Gaussian, Poisson, Units

__all__ = [
    "Bernoulli",
    "Estimate",
    "Gaussian",
    "Params",
    "Poisson",
    "Stack",
    "Units",
    "ais",
    "cd_gradient",
    "energy",
    "features",
    "free_energy",
    "gibbs_chain",
    "gibbs_step",
    "hidden_mean",
    "init",
    "log_partition",
    "persistent_chain",
    "persistent_gradient",
    "pseudo_log_likelihood",
    "reconstruct",
    "reverse_ais",
    "sample",
    "visible_mean",
]
