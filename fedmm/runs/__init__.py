"""A run: preparing it, its folder and results, and opening it again to predict."""
