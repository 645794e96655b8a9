"""Packaged suites."""
