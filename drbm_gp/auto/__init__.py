"""The automatic choice of model: many cheap GPs on views of the inputs, weighted by their held-out predictions."""

from drbm_gp.auto.candidates import CANDIDATES, Candidate

__all__ = ["CANDIDATES", "Candidate"]
