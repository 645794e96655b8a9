"""The commands that train nothing: sample, inspect, complete, predict, evaluate and export."""
