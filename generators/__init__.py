"""Ways to fill a gap, one file each."""
