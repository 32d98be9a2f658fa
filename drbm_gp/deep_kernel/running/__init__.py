"""The host's part of a fit: checks, padding and warnings; and for long runs, progress, checkpoints and sweeps."""
