def gap_of(row):
    """The one input that a row came without, or None."""
    (gap,) = row.gaps() or [None]
    return gap
