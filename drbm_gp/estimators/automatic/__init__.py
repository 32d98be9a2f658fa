"""The estimators that choose their own model."""
