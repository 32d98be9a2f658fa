"""The drbm-gp command."""

from drbm_gp.cli.app import main

__all__ = ["main"]
