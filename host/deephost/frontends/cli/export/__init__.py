"""Converts conversations to training data for `deephost export`."""
