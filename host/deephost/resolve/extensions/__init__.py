"""The user's Python code that a config names: find it, vet it, and wrap functions as tools."""
