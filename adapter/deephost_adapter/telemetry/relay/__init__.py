"""NeMo Relay. A process may import this before it forks, but must not use it: the child would hang."""

from deephost_adapter.telemetry.relay.observer import RelayObserver

__all__ = ["RelayObserver"]
