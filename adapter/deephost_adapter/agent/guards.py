"""The checks between one agent and its tools: the tool policy, approvals and path permissions."""

from collections.abc import Callable, Collection
from pathlib import Path

from deepagents.backends.protocol import BackendProtocol
from langchain_core.messages import ToolCall

from deephost_adapter.compat.stack import Graph, Middleware, check_guards
from deephost_adapter.environments.permissions import PathRules
from deephost_adapter.middleware.approvals import Approvals
from deephost_adapter.middleware.policy import FinalGuard, ToolPolicy
from deephost_config.agent import ToolsConfig
from deephost_config.harness import DeepAgentsSettings, SubagentConfig


class Guards:
    """Builds one agent's guard middleware, and verifies its place in the compiled graph."""

    def __init__(
        self,
        tools: ToolsConfig,
        settings: DeepAgentsSettings,
        spec: SubagentConfig,
        names_of: Callable[[str], set[str]],
        workspace: Path,
    ) -> None:
        """`tools` and `settings` are the main agent's, and `spec` adds this agent's own rules."""
        policies = [policy for policy in (tools, spec.tools) if policy.restricts]
        interrupt_on = {**settings.interrupt_on, **spec.interrupt_on}
        permissions = [rules for rules in (settings.permissions, spec.permissions) if rules]
        self._paths = PathRules(permissions, workspace) if permissions else None
        policy = ToolPolicy(policies, names_of)
        approvals = Approvals(interrupt_on, names_of, self._paths)
        self._policy = policy
        self._approvals = approvals
        # A blocked call is refused before anyone is asked to approve it.
        self.outer: list[Middleware] = [policy, approvals] if policies else [approvals]
        in_force = policies or permissions or any(interrupt_on.values())
        self._final = FinalGuard(policy, approvals) if in_force else None

    def around(self, *middleware: Middleware) -> list[Middleware]:
        """Return `middleware` between the guards. Anything added to the list later still precedes the final one."""
        return [*self.outer, *middleware, *([self._final] if self._final else ())]

    async def needs_approval(self, call: ToolCall) -> bool:
        return await self._approvals.is_unapproved(call)

    def backend(self, backend: BackendProtocol) -> BackendProtocol:
        """Return `backend` with the path permissions applied."""
        return self._paths.guard(backend) if self._paths else backend

    async def can_read(self, backend: BackendProtocol, path: str) -> bool:
        """Whether the agent's `read_file` would get this file, with no approval."""
        call = ToolCall(name="read_file", args={"file_path": path}, id=None)
        if not self._policy.allows("read_file") or await self.needs_approval(call):
            return False
        return (await self.backend(backend).aread(path, limit=1)).error is None

    def check(self, graph: Graph, subagents: Collection[str] = ()) -> None:
        """Raise `FabricError` if the compiled graph would let a call bypass the guards."""
        if self._final:
            check_guards(graph, self.outer, self._final, subagents)
