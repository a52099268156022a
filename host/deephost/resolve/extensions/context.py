"""Give a tool the turn's context as the class that its `ToolRuntime[Context]` parameter names."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any, get_args, get_origin

from pydantic import BaseModel


def context_class(function: Any) -> type | None:
    """Return the dataclass or pydantic model that a function's `ToolRuntime[...]` names, if any."""
    try:
        parameters = inspect.signature(function, eval_str=True).parameters.values()
    except (NameError, AttributeError, TypeError, ValueError):  # A hint exists only for type checkers.
        return None
    for parameter in parameters:
        if getattr(get_origin(parameter.annotation), "__name__", "") == "ToolRuntime":
            named = get_args(parameter.annotation)[0]
            if isinstance(named, type) and (dataclasses.is_dataclass(named) or issubclass(named, BaseModel)):
                return named
    return None


def with_typed_context(runtime: Any, kind: type | None) -> Any:
    """Return a tool runtime whose context is a `kind`. Keys that a dataclass lacks are for other tools."""
    if kind is None or not isinstance(runtime.context, Mapping | None):
        return runtime
    values = runtime.context or {}
    if dataclasses.is_dataclass(kind):
        values = {name: values[name] for name in inspect.signature(kind).parameters if name in values}
    try:
        context = kind(**values)
    except (TypeError, ValueError) as error:
        if runtime.context is None:
            return runtime
        raise TypeError(f"the turn's context is not a valid {kind.__name__}: {error}") from None
    return dataclasses.replace(runtime, context=context)
