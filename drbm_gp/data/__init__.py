"""From a table to rows of numbers. What a cell, a column or a label means is decided here, for files and for Python."""

from drbm_gp.data.columns import Columns

__all__ = ["Columns"]
