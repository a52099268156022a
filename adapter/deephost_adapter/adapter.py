"""The module that a host loads by name. It satisfies `deephost.contract.adapter.Adapter`."""

from deephost_adapter.inspection import inspect
from deephost_adapter.startup import open_agent
from deephost_adapter.warmup import warm_up

__all__ = ["inspect", "open_agent", "warm_up"]
