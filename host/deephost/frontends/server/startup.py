"""Checks the settings, starts the server, and shuts it down gracefully."""

import asyncio
import gc
import logging
import signal
import socket
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import FrameType

import uvicorn

from deephost import FabricConfig, FabricError
from deephost.frontends.server.agents import Agent, fabric, load_agents
from deephost.frontends.server.app import make_app
from deephost.frontends.server.errors import startup_error
from deephost.frontends.server.guard import is_loopback, logger
from deephost.frontends.server.jobs import background_jobs
from deephost.frontends.server.loopback import loopback
from deephost.frontends.server.service import Service
from deephost.frontends.server.settings import Settings
from deephost.frontends.server.state.base import ServerState
from deephost.frontends.server.state.folder import FolderState
from deephost.frontends.server.state.locations import DEFAULT_FOLDER, note_state_folder
from deephost.frontends.server.timer import Timer
from deephost.frontends.server.users import ANONYMOUS, AuthHook, RecentUsers
from deephost.frontends.server.webhooks import check_webhook_settings
from deephost.frontends.server.workers.scheduler import Scheduler
from deephost.sdk import ItemUnion, items_for
from deephost.workspace.artifacts import make_artifacts_folder
from deephost_config.project import project_among

_LAST_WRITES_SECONDS = 2
_KEEP_ALIVE_SECONDS = 75
"""Longer than proxies and clients keep an idle connection, so that it never closes under their request."""


class _Server(uvicorn.Server):
    """A uvicorn server that keeps answering while it drains, so that clients see their runs end."""

    def __init__(self, config: uvicorn.Config, service: Service, timer: Timer) -> None:
        super().__init__(config)
        self._service = service
        self._timer = timer
        self._force_exit = asyncio.Event()
        self._loop = asyncio.get_running_loop()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if self.should_exit:
            self._loop.call_soon_threadsafe(self._force_exit.set)
        self.should_exit = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        logger.info("Stopping. Running turns get %g s to end.", self._service.limits.drain_seconds)
        await self._timer.stop()
        await self._service.scheduler.drain(self._force_exit)
        self._service.state.end_readers()
        await super().shutdown(sockets)


def _check_access(settings: Settings) -> None:
    """Refuse settings that would open the server to others without authentication."""
    for name, key in (("DEEPHOST_API_KEY", settings.api_key), ("DEEPHOST_METRICS_KEY", settings.metrics_key)):
        if key is not None and not (key.isascii() and key.strip()):
            raise startup_error(f"{name} is empty, or is not ASCII. Set it to a long random text.")
    if not (settings.api_key or settings.auth or is_loopback(settings.host)):
        raise startup_error(f"Others could reach {settings.host!r}. Set DEEPHOST_API_KEY, or pass --auth.")
    if settings.auth_lookup and not settings.auth:
        raise startup_error("--auth-lookup finds the users of --auth. Pass that too.")
    for origin in settings.cors_origins:
        if origin == "*" and not settings.api_key:
            raise startup_error("With --cors '*', any web page could use the server. Set DEEPHOST_API_KEY.")
        if origin != "*" and (origin.count("/") != 2 or "://" not in origin):
            raise startup_error(f"--cors takes an origin such as http://localhost:3000, not {origin!r}.")


def _listen(settings: Settings) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
        listener = socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        message = f"Cannot listen on {settings.host}, port {settings.port}: {error.strerror}."
        raise startup_error(f"{message} Choose another with --host or --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or each event may wait 40 ms.
    return listener


async def _warm_up(agent: Agent) -> None:
    """Loads the libraries that hosts need, so that the first run does not wait for that."""
    with suppress(FabricError):
        await fabric.doctor(agent.config)


def _check_project(config: FabricConfig) -> None:
    """Refuse a `langgraph.json` with `auth`, as serving it would let in those whom it keeps out."""
    project = project_among(config.sources)
    if project and "auth" in project.other_keys:
        raise startup_error(
            f"{config.sources[0]} has `auth`, which deephost cannot apply. Write the check as a function "
            "for --auth, and serve a copy of the file without that key."
        )


async def _check_graphs(agents: Iterable[Agent], settings: Settings) -> None:
    """Load each agent that is written as code, so that a fault in it stops the server, not a client's run."""
    warnings = []
    for agent in agents:
        if not agent.config.extensions.graph:
            continue
        for check in (await fabric.doctor(agent.config)).checks:
            users_may_supply_key = settings.auth and check.metadata.get("code") == "credential_missing"
            if check.status == "fail" and not users_may_supply_key:
                raise startup_error(f"{agent.name!r} cannot start. {check}")
            if check.status != "pass":
                warnings.append(str(check))
    for warning in dict.fromkeys(warnings):
        logger.warning("%s", warning)


def _open_state(agents: Mapping[str, Agent], settings: Settings, recent_users: RecentUsers) -> ServerState:
    first = next(iter(agents.values()))
    if first.database is None:
        folder = settings.state or first.artifacts / DEFAULT_FOLDER
        for agent in agents.values():
            make_artifacts_folder(agent.artifacts)
            note_state_folder(agent.artifacts, folder)
        return FolderState(folder, settings.limits)
    from deephost.frontends.server.state.postgres.state import PostgresState

    return PostgresState(first.database, settings.limits, list(agents), recent_users)


def _open_items(agents: Mapping[str, Agent]) -> ItemUnion:
    """Join the agents' stores of items. They are one already, unless their artifacts folders differ."""
    by_place = {agent.database or agent.artifacts: agent for agent in agents.values()}
    return ItemUnion([items_for(agent.plan_for(ANONYMOUS)) for agent in by_place.values()])


def serve(
    configs: Sequence[FabricConfig], settings: Settings, on_ready: Callable[[str, list[str]], None]
) -> None:
    """Run the server until SIGTERM or SIGINT. `on_ready` gets its URL and the agents' names."""
    _check_access(settings)
    check_webhook_settings(settings)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logger.setLevel(logging.INFO)
    for config in configs:
        _check_project(config)
        loopback.connect(config, [each.metadata.name for each in configs])
    agents = load_agents(configs, settings)
    asyncio.run(_check_graphs(agents.values(), settings))
    first = next(iter(agents.values()))
    folders = [Path.cwd(), first.base_dir]
    auth = AuthHook(settings.auth, folders) if settings.auth else None
    lookup = AuthHook(settings.auth_lookup, folders, "--auth-lookup") if settings.auth_lookup else None
    make_artifacts_folder(first.artifacts)

    async def run(listener: socket.socket) -> None:
        recent_users = RecentUsers(lookup)
        state = _open_state(agents, settings, recent_users)
        service = Service(
            agents,
            state,
            Scheduler(state, agents, settings.limits, recent_users),
            settings.limits,
            _open_items(agents),
            settings.webhook_hosts,
        )
        config = uvicorn.Config(
            make_app(service, settings, auth),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            # A client's account is found by its address, which no header may then replace.
            proxy_headers=bool(settings.api_key or auth),
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_LAST_WRITES_SECONDS,
        )
        timer = Timer(background_jobs(service, settings))
        server = _Server(config, service, timer)
        for number in (signal.SIGTERM, signal.SIGINT):  # Before `on_ready` announces the server.
            signal.signal(number, server.handle_exit)
        tasks = [
            asyncio.create_task(service.scheduler.listen(timer.wake)),
            asyncio.create_task(_warm_up(first)),
        ]
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        on_ready(f"http://{host}:{listener.getsockname()[1]}", list(agents))
        gc.freeze()
        try:
            await server.serve([listener])
        finally:
            for task in tasks:
                task.cancel()
            await state.close()

    with _listen(settings) as listener:
        loopback.set_address(*listener.getsockname()[:2])
        asyncio.run(run(listener))
