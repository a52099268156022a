"""Traces made with the OpenTelemetry SDK from LangChain's callbacks."""

from deephost_adapter.telemetry.native.observer import NativeObserver

__all__ = ["NativeObserver"]
