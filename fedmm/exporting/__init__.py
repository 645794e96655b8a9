"""A finished run as a folder that predicts without fedmm or torch."""
