"""The module that a host loads by name. It satisfies `deephost.process.adapter.Adapter`."""

# ruff: noqa: E402
from deephost_adapter.compat.lazy_types import load_types_lazily

load_types_lazily()

from deephost_adapter.agent.describe import describe
from deephost_adapter.agent.doctor import inspect
from deephost_adapter.agent.startup import open_agent
from deephost_adapter.agent.user_graph.preload import import_libraries
from deephost_adapter.agent.warmup import rehearse, warm_up
from deephost_adapter.compat.quick_compile import compile_quickly

compile_quickly()

__all__ = ["describe", "import_libraries", "inspect", "open_agent", "rehearse", "warm_up"]
