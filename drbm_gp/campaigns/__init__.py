"""Choosing experiments: spaces of conditions and their search, failed runs, screening, and where a campaign stands.

The expected improvement of a `Fitted` is in `deep_kernel`.
"""

from drbm_gp.campaigns.entry import propose
from drbm_gp.campaigns.space import Space
from drbm_gp.campaigns.standing import Standing

__all__ = ["Space", "Standing", "propose"]
