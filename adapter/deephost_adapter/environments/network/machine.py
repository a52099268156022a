"""A sandbox's process, with the proxy that it needs if its network is an allow list."""

import socket
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial

from deepagents.backends.protocol import ExecuteResponse

from deephost_adapter.agent.turn import current_scope
from deephost_adapter.environments.base import Ask
from deephost_adapter.environments.commands.process import ProcessMachine
from deephost_adapter.environments.network.policy import NetworkPolicy
from deephost_adapter.environments.network.proxy import Proxy
from deephost_adapter.environments.threads import in_thread
from deephost_config.network import HostPattern, NetworkConfig

# Above the ports that Linux hands out, and far from those that development servers choose.
_PROXY = HostPattern("127.0.0.1", 61080)
_OWN_NAMES = "localhost,127.0.0.1,::1,0.0.0.0"
_BACKLOG = 4096
_PROXY_VARIABLES = {
    **dict.fromkeys(("http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY"), f"http://{_PROXY}"),
    **dict.fromkeys(("no_proxy", "NO_PROXY"), _OWN_NAMES),
    "NODE_USE_ENV_PROXY": "1",
}


class SandboxMachine(ProcessMachine):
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
            variables = {**variables, **_PROXY_VARIABLES}
        super().__init__(python, variables)
        self.advice = _describe(network)
        self._proxy: Proxy | None = None

    async def start(self) -> None:
        await super().start()
        if self._policy is None:
            return
        self._proxy = Proxy(self._policy)
        self._proxy.serve(await in_thread(self._listen, _PROXY))
        # Loopback is the sandbox's own, so a listed port of the machine's is put there.
        for pattern in set(self._policy.allowed):
            if pattern.address and pattern.address.is_loopback:
                with suppress(PermissionError):  # A port below 1024 is reached through the proxy alone.
                    self._proxy.forward(await in_thread(self._listen, pattern), pattern)

    async def stop(self) -> None:
        proxy, self._proxy = self._proxy, None
        if proxy:
            await proxy.close()
        await super().stop()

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

    def _listen(self, at: HostPattern) -> socket.socket:
        with ExitStack() as if_failed:
            family = socket.AF_INET6 if ":" in at.host else socket.AF_INET
            listener = if_failed.enter_context(self.open_socket(family))
            listener.bind((at.host, at.port))
            listener.listen(_BACKLOG)
            if_failed.pop_all()
        return listener


def _describe(network: bool | NetworkConfig) -> str:
    """For the model."""
    if isinstance(network, bool):
        return "" if network else " There is no network."
    return (
        " The only way to the network is the proxy in HTTP_PROXY and HTTPS_PROXY. It lets through "
        f"{', '.join(network.allow) or 'no host yet'}, and any host that the user allows when a command tries it. "
        "A command's output ends with the hosts that were refused."
    )
