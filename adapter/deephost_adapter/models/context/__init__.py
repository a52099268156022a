"""Keeps a conversation within a model's context window."""
