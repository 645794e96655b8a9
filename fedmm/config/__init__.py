"""The settings: what they are made of, their schema, and reading them from files and overrides."""
