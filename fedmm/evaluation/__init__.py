"""Scenarios and metrics."""
