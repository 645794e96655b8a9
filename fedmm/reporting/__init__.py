"""What a run shows: terminal tables, plots and its page."""
