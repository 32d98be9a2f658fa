"""Learning a graph of neighbours from rows, labelled or not, for `gp.kernels.Graph`."""

from drbm_gp.graph.spectrum import eigenmap

__all__ = ["eigenmap"]
