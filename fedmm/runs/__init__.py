"""What is stored: a run's folder and results, reading them again, and who may overwrite what."""
