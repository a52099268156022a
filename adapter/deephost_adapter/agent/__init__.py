"""Builds a runtime's graph, and runs turns on it."""
