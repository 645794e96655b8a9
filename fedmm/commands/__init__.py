"""The commands that train nothing: inspect, complete, predict and evaluate."""
