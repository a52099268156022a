"""Loads and runs the user's own tools and middleware."""
