"""Gather a runtime's own tools and middleware: the caller's functions, and what `extensions` names."""

import inspect
import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from langchain.agents.middleware import AgentMiddleware
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool

from deephost.resolve.extensions.code import check_code, describe_fault, import_code
from deephost.resolve.extensions.functions import Function
from deephost.resolve.extensions.rewritable import RewritableCode
from deephost.resolve.extensions.signatures import check_tool_name
from deephost.types.reports import DoctorCheck, RunPlan
from deephost.types.tools import ToolSpec
from deephost_adapter.compat.stack import Middleware
from deephost_adapter.environments.base import Environment
from deephost_adapter.extensions.middleware import wrap_middleware
from deephost_adapter.extensions.tools import ExtensionToolContext, caller_tool, host_tool
from deephost_config.errors import FabricError

logger = logging.getLogger(__name__)


@dataclass
class Extensions:
    tools: list[BaseTool] = field(default_factory=list)
    names: set[str] = field(default_factory=set)
    """Of those tools, and of the ones that the middleware brings."""
    middleware: list[Middleware] = field(default_factory=list)
    problems: list[DoctorCheck] = field(default_factory=list)

    def stack(self, environment: Environment) -> list[Middleware]:
        """For one agent."""
        wrapped = [wrap_middleware(own, number, environment) for number, own in enumerate(self.middleware, 1)]
        return [*wrapped, *([ExtensionToolContext(self.names)] if self.names else ())]


def load_extensions(plan: RunPlan, functions: Sequence[ToolSpec], taken: Collection[str]) -> Extensions:
    """Faults are gathered, so that `doctor` can tell of them all."""
    loader = _Loader(plan, taken)
    for spec in functions:
        loader.take("tools", spec.name, spec, loader.add_tool)
    for reference in dict.fromkeys(plan.config.extensions.tools):
        loader.load("extensions.tools", reference, loader.add_tool)
    for reference in plan.config.extensions.middleware:
        loader.load("extensions.middleware", reference, loader.add_middleware)
    return loader.found


class _Loader:
    def __init__(self, plan: RunPlan, taken: Collection[str]) -> None:
        self._plan, self._taken = plan, taken
        self.found = Extensions()

    def load(self, key: str, reference: str, add: Callable[[Any], None]) -> None:
        if (check := check_code(self._plan, key, reference)).status == "fail":
            self.found.problems.append(check)
            return
        try:
            value = import_code(self._plan, reference)
        except (Exception, SystemExit) as error:
            logger.error("%s could not be imported", reference, exc_info=error)
            code = "config_invalid" if isinstance(error, RewritableCode) else "extension_failed"
            code = error.code or code if isinstance(error, FabricError) else code
            self._fail(key, code, f"{reference} could not be imported: {describe_fault(error)}")
            return
        if not isinstance(value, list | tuple):
            self.take(key, reference, value, add)
            return
        for index, item in enumerate(value):
            self.take(key, f"{reference}[{index}]", item, add)

    def take(self, key: str, label: str, value: Any, add: Callable[[Any], None]) -> None:
        try:
            add(value)
        except _InvalidExtension as error:
            self._fail(key, "config_invalid", f"{label} cannot be used: {error}.")
        except (Exception, SystemExit) as error:
            self._fail(key, "extension_failed", f"{label} cannot be used: {describe_fault(error)}")

    def add_tool(self, value: Any) -> None:
        try:
            if isinstance(value, BaseTool):
                check_tool_name(value.name)
                convert_to_openai_tool(value)  # Every model call does this, and would fail.
                tool = value
            else:
                tool = caller_tool(value) if isinstance(value, ToolSpec) else host_tool(Function(value))
        except ValueError as error:
            raise _InvalidExtension(error) from None
        self._reserve(tool.name)
        self.found.tools.append(tool)

    def add_middleware(self, value: Any) -> None:
        own = value() if inspect.isclass(value) and issubclass(value, AgentMiddleware) else value
        if not isinstance(own, AgentMiddleware):
            raise _InvalidExtension(f"it is a {type(own).__name__}, not a LangChain AgentMiddleware")
        for tool in getattr(own, "tools", ()):
            self._reserve(tool.name)
        self.found.middleware.append(own)

    def _reserve(self, name: str) -> None:
        if name in self._taken or name in self.found.names:
            raise _InvalidExtension(f"another tool has the name {name!r}")
        self.found.names.add(name)

    def _fail(self, key: str, code: str, message: str) -> None:
        self.found.problems.append(DoctorCheck.failed(key, code, message, "Mend that code."))


class _InvalidExtension(Exception):
    """The object is not what its key takes."""
