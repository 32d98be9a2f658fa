"""Choosing what to measure next."""
