"""Grids of experiments: their definition, running them, and their tables and figures."""
