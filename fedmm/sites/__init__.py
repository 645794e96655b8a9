"""Real sites, each with its own table: by files, or over a network."""
