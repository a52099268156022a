"""The `deephost` command. It uses only the public SDK."""

from deephost.cli.app import main

__all__ = ["main"]
