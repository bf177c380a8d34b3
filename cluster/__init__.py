"""Runs the coordinator, the workers and the writer as Ray actors. No other package imports Ray."""
