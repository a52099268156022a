"""Renders each request from the stored history for its endpoint, and recovers from refusals."""
