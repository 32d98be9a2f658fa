"""Training on the unlabelled rows: a GP on their graph labels them, and a network learns from it."""
