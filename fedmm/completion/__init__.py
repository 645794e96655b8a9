"""Filling the gaps before training."""
