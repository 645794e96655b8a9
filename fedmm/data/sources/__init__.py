"""Datasets: the contract, the benchmarks, and users' tables, folders and hub datasets."""
