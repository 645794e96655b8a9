"""Datasets, their splits, partitions over clients and gaps."""
