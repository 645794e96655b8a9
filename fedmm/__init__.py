"""Federated learning on image-text data with missing modalities."""

__version__ = "0.1.0"
