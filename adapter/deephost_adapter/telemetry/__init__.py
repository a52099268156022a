"""Telemetry. A provider's libraries are imported only when a config turns it on."""

from deephost_adapter.telemetry.observers import open_observers

__all__ = ["open_observers"]
