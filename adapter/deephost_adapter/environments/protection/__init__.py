"""Keeps an agent from changing the protected paths, which `deephost.workspace.protection` works out."""
