"""From settings to the parts of a run: its data, task, method, server and clients, or a finished model."""
