"""The tables in the manual, generated from the JSON records in experiments/results."""
