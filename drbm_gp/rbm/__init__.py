"""Restricted Boltzmann machines and stacks of them, as pure functions over pytrees."""

from drbm_gp.rbm.contrastive import cd_gradient, gibbs_chain, gibbs_step
from drbm_gp.rbm.model import Params, energy, free_energy, hidden_mean, init, visible_mean
from drbm_gp.rbm.stack import Stack, features, reconstruct, sample
from drbm_gp.rbm.units import Bernoulli, Gaussian, Poisson, Units

__all__ = [
    "Bernoulli",
    "Gaussian",
    "Params",
    "Poisson",
    "Stack",
    "Units",
    "cd_gradient",
    "energy",
    "features",
    "free_energy",
    "gibbs_chain",
    "gibbs_step",
    "hidden_mean",
    "init",
    "reconstruct",
    "sample",
    "visible_mean",
]
