"""Everything that touches files: readers, benchmark data sets, model files and checkpoints.

Import the module you need; this package loads none of them by itself.
"""
