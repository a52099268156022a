"""Loads the user's tools and middleware: the caller's functions, and the code that `extensions` names."""

import inspect
import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from langchain.agents.middleware import AgentMiddleware
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool

from deephost.resolve.extensions.code import check_code, describe_fault, import_code
from deephost.resolve.extensions.rewritable import RewritableCode
from deephost.resolve.extensions.signatures import check_tool_name
from deephost.types.reports import DoctorCheck, RunPlan
from deephost.types.tools import ToolSpec
from deephost_adapter.compat.stack import Middleware
from deephost_adapter.environments.base import Environment
from deephost_adapter.extensions.middleware import wrap_middleware
from deephost_adapter.extensions.tools import ExtensionToolContext, caller_tool, host_tool
from deephost_adapter.extensions.workspace import ToolWorkspace
from deephost_config.errors import FabricError

logger = logging.getLogger(__name__)


@dataclass
class Extensions:
    """The user's loaded tools and middleware, and the problems found while loading them."""

    tools: list[BaseTool] = field(default_factory=list)
    names: set[str] = field(default_factory=set)
    """The names of `tools`, and of the tools that the middleware adds."""
    middleware: list[Middleware] = field(default_factory=list)
    problems: list[DoctorCheck] = field(default_factory=list)
    of_subagent: dict[str, "Extensions"] = field(default_factory=dict)
    """What only one subagent has, by its name."""

    def for_agent(self, name: str) -> "Extensions":
        """Return the extensions that all agents share, followed by this agent's own."""
        own = self.of_subagent.get(name, Extensions())
        return Extensions(self.tools + own.tools, self.names | own.names, self.middleware + own.middleware)

    def stack(self, environment: Environment, workspace: Path) -> list[Middleware]:
        """Return the wrapped middleware for one agent."""
        wrapped = [
            wrap_middleware(each, number, environment) for number, each in enumerate(self.middleware, 1)
        ]
        if self.names:
            root = environment.workspace_path("")
            wrapped.append(ToolWorkspace(self.names, workspace, environment.backend, root))
            wrapped.append(ExtensionToolContext(self.names))
        return wrapped


def load_extensions(plan: RunPlan, functions: Sequence[ToolSpec], taken: Collection[str]) -> Extensions:
    """Load all extensions. Problems are collected and not raised, so that `doctor` can report them all."""
    loader = _Loader(plan, taken)
    for spec in functions:
        loader.register("tools", spec.name, spec, loader.add_tool)
    loader.load_all("extensions", plan.config.extensions.tools, plan.config.extensions.middleware)
    found = loader.found
    for subagent in plan.config.harness.read_settings().subagents:
        own = _Loader(plan, {*taken, *found.names})
        key = f"subagents.{subagent.name}.extensions"
        own.load_all(key, subagent.extensions.tools, subagent.extensions.middleware)
        found.of_subagent[subagent.name] = own.found
        found.problems += own.found.problems
    return found


class _Loader:
    def __init__(self, plan: RunPlan, taken: Collection[str]) -> None:
        self._plan = plan
        self._taken = taken
        self.found = Extensions()

    def load_all(self, key: str, tools: Sequence[str], middleware: Sequence[str]) -> None:
        for reference in dict.fromkeys(tools):
            self.load(f"{key}.tools", reference, self.add_tool)
        for reference in middleware:
            self.load(f"{key}.middleware", reference, self.add_middleware)

    def load(self, key: str, reference: str, add: Callable[[Any], None]) -> None:
        """Import `reference`, and register its value, or each item if it is a list."""
        if (check := check_code(self._plan, key, reference)).status == "fail":
            self.found.problems.append(check)
            return
        try:
            value = import_code(self._plan, reference)
        except (Exception, SystemExit) as error:
            logger.error("%s could not be imported", reference, exc_info=error)
            code = "config_invalid" if isinstance(error, RewritableCode) else "extension_failed"
            if isinstance(error, FabricError) and error.code:
                code = error.code
            self._fail(key, code, f"{reference} could not be imported: {describe_fault(error)}")
            return
        if not isinstance(value, list | tuple):
            self.register(key, reference, value, add)
            return
        for index, item in enumerate(value):
            self.register(key, f"{reference}[{index}]", item, add)

    def register(self, key: str, label: str, value: Any, add: Callable[[Any], None]) -> None:
        """Call `add` on the value, and record a failure as a problem under the config key `key`."""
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
                tool = caller_tool(value) if isinstance(value, ToolSpec) else host_tool(value)
        except ValueError as error:
            raise _InvalidExtension(error) from None
        self._reserve(tool.name)
        self.found.tools.append(tool)

    def add_middleware(self, value: Any) -> None:
        middleware = value() if inspect.isclass(value) and issubclass(value, AgentMiddleware) else value
        if not isinstance(middleware, AgentMiddleware):
            raise _InvalidExtension(f"it is a {type(middleware).__name__}, not a LangChain AgentMiddleware")
        for tool in getattr(middleware, "tools", ()):
            self._reserve(tool.name)
        self.found.middleware.append(middleware)

    def _reserve(self, name: str) -> None:
        if name in self._taken or name in self.found.names:
            raise _InvalidExtension(f"another tool has the name {name!r}")
        self.found.names.add(name)

    def _fail(self, key: str, code: str, message: str) -> None:
        self.found.problems.append(DoctorCheck.failed(key, code, message, "Mend that code."))


class _InvalidExtension(Exception):
    """The object is not valid for its config key."""
