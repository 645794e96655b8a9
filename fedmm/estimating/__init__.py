"""What a run will cost: its work is counted in full, and a little of each kind is timed."""
