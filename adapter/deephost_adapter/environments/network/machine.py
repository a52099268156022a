"""A sandbox's process, with the proxy that it needs if its network is an allow list."""

import socket
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from deepagents.backends.protocol import ExecuteResponse

from deephost_adapter.agent.turn import current_scope
from deephost_adapter.environments.base import Ask
from deephost_adapter.environments.commands.machine import Job
from deephost_adapter.environments.commands.process import ProcessMachine
from deephost_adapter.environments.network.dns import NameServer
from deephost_adapter.environments.network.policy import NetworkPolicy
from deephost_adapter.environments.network.proxy import Proxy
from deephost_adapter.environments.threads import in_thread
from deephost_config.network import HostPattern, NetworkConfig

# Above the ports that Linux hands out, and far from those that development servers choose.
_PROXY = HostPattern("127.0.0.1", 61080)
# Where resolvers look when there is no resolv.conf.
_NAME_SERVER = HostPattern("127.0.0.1", 53)
_WEB_PORTS = (80, 443)
_LOOPBACK_NAMES = "localhost,127.0.0.1,::1,0.0.0.0"
_BACKLOG = 4096
_PROXY_VARIABLES = {
    **dict.fromkeys(("http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY"), f"http://{_PROXY}"),
    **dict.fromkeys(("no_proxy", "NO_PROXY"), _LOOPBACK_NAMES),
    "NODE_USE_ENV_PROXY": "1",
}


class SandboxMachine(ProcessMachine):
    """A `ProcessMachine` that also runs the proxy and the name server for an allow list."""

    def __init__(
        self,
        python: Callable[[], Sequence[str]],
        variables: Mapping[str, str],
        network: bool | NetworkConfig,
        ask: Ask,
    ) -> None:
        self._policy: NetworkPolicy | None = None
        if isinstance(network, NetworkConfig):
            self._policy = NetworkPolicy(network.allow, partial(ask, "network"), self.paused)
        super().__init__(python, variables)
        self.advice = _describe(network)
        self._proxy: Proxy | None = None

    async def start(self) -> None:
        await super().start()
        if self._policy is None:
            return
        names = NameServer()
        self._proxy = Proxy(self._policy, names)
        self._proxy.serve(await in_thread(self._bind, _PROXY, socket.SOCK_STREAM))
        # Low ports are open to the host, as it owns the sandbox's user namespace. A setuid bwrap may make none.
        with suppress(PermissionError):
            for endpoint in _addresses_to_intercept(self._policy.allowed, names):
                self._proxy.intercept(await in_thread(self._bind, endpoint, socket.SOCK_STREAM))
            self._proxy.serve_names(await in_thread(self._bind, _NAME_SERVER, socket.SOCK_DGRAM))

    async def stop(self) -> None:
        proxy, self._proxy = self._proxy, None
        if proxy:
            await proxy.close()
        await super().stop()

    def job(self, request: Mapping[str, Any]) -> Job:
        if self._policy and "env" in request:  # Any proxy that the config names is out of a command's reach.
            request = {**request, "env": {**request["env"], **_PROXY_VARIABLES}}
        return super().job(request)

    async def watch(self, command: Awaitable[ExecuteResponse]) -> ExecuteResponse:
        """Await a command, and add what was refused to its output and to the turn's warnings.

        Few programs show a proxy's reason for refusing a tunnel.
        """
        if self._policy is None:
            return await command
        with self._policy.command():
            response = await command
        refusals = self._policy.take_refusals()
        with suppress(LookupError):  # The caller's own commands run outside any turn.
            scope = current_scope()
            for refusal in refusals:
                scope.turn.warn(refusal, scope.agent)
        if not refusals:
            return response
        notes = [f"[{refusal}]\n" for refusal in refusals]
        ending = "\n" if response.output and not response.output.endswith("\n") else ""
        return replace(response, output="".join([response.output, ending, *notes]))

    def _bind(self, at: HostPattern, kind: int) -> socket.socket:
        """Create a server socket inside the sandbox's network namespace."""
        with ExitStack() as if_failed:
            family = socket.AF_INET6 if ":" in at.host else socket.AF_INET
            server = if_failed.enter_context(self.open_socket(family, kind))
            server.bind((at.host, at.port))
            if kind == socket.SOCK_STREAM:
                server.listen(_BACKLOG)
            if_failed.pop_all()
        return server


def _addresses_to_intercept(allowed: Iterable[HostPattern], names: NameServer) -> list[HostPattern]:
    """Where in the sandbox a program that ignores the proxy variables would connect. High ports come first."""
    endpoints = {HostPattern("0.0.0.0", port) for port in _WEB_PORTS}
    for pattern in allowed:
        if pattern.port in (None, *_WEB_PORTS) or pattern.host.startswith("*"):
            continue
        address = pattern.address or names.address_of(pattern.host)
        if address.is_loopback:
            endpoints.add(HostPattern(str(address), pattern.port))
    return sorted(endpoints, key=lambda endpoint: endpoint.port or 0, reverse=True)


def _describe(network: bool | NetworkConfig) -> str:
    """Describe the network for the model's instructions."""
    if isinstance(network, bool):
        return "" if network else " There is no network."
    return (
        f" The network is limited to an allow list ({', '.join(network.allow) or 'empty so far'}). "
        "You may try another host, as the user may allow it. A command's output ends with the hosts that were "
        "refused. localhost is the sandbox's own, except for listed ports."
    )
