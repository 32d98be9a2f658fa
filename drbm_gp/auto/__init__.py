"""The automatic choice of model: many cheap GPs on views of the inputs, weighted by their held-out predictions."""

from drbm_gp.auto.candidates import CANDIDATES, Candidate
from drbm_gp.auto.entry import fit
from drbm_gp.auto.fitting import Report
from drbm_gp.auto.views import Views, learn_views

__all__ = ["CANDIDATES", "Candidate", "Report", "Views", "fit", "learn_views"]
