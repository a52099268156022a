"""Runs a turn on a terminal, from its input to its last approval. Shared by `run` and `chat`."""
