"""The papers' experiments, as absl programs: `python -m experiments.faces --help`."""
