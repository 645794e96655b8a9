"""The tables, plots and page of a suite, or of any folder of runs."""
