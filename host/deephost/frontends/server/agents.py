"""The agents that a server offers, and the checks on them at startup."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from deephost import Fabric, FabricConfig, FabricError, RunPlan, Runtime, Transcript
from deephost.frontends.server.env_files import server_env_files
from deephost.frontends.server.errors import startup_error
from deephost.frontends.server.settings import Settings
from deephost.frontends.server.state.records import Thread
from deephost.frontends.server.users import User
from deephost.sdk import (
    InputScreen,
    OpenRequest,
    Uploads,
    database_for,
    id_for,
    make_plan,
    memory_path,
    read_stored,
    upload_to_stored,
)

fabric = Fabric()

WAIT_FOR_RUNTIME_SECONDS = 20
"""Longer than the lease of a replica that is paused."""


class Agent:
    """One served config, with the operations on its threads' runtimes."""

    def __init__(self, config: FabricConfig, settings: Settings) -> None:
        plan = fabric.plan(config)
        self._first_plan = plan
        """Good only for finding the store, which cannot move while the server runs."""
        self.name = plan.agent_name
        self.description = config.metadata.description
        self.base_dir = plan.base_dir
        self.artifacts = plan.artifacts
        self.workspace = plan.workspace
        self.database = database_for(plan)
        self.env_files = server_env_files(plan, settings)
        """Env files that no thread may get. Once all agents are loaded, it includes those of the others."""
        self.idle_seconds = config.runtime.idle_seconds or settings.limits.idle_seconds
        self.shares_workspace = bool(settings.shared_workspace and plan.workspace)
        rules = config.harness.read_settings().permissions
        self.hides_files = any(rule.mode != "allow" and "read" in rule.operations for rule in rules)
        self.takes_uploads = not (self.hides_files or (self.shares_workspace and rules))
        self.config = config.model_copy(deep=True)
        self.config.runtime.idle_seconds = None  # The server closes the whole runtime instead.
        if not self.shares_workspace:
            self.config.environment.workspace = None
            _use_own_memory(self.config, plan)

    def screen_for(self, user: User) -> InputScreen:
        return _screen(self, tuple(user.env.items()))

    async def start(self, thread: Thread, user: User, history: Sequence[Mapping[str, Any]]) -> Runtime:
        return await fabric.start_runtime(
            self.config,
            name=thread.runtime_name,
            user=user.id or None,
            labels=_labels(thread, user),
            history=history or None,
            env=user.env,
            seed_workspace=None if self.shares_workspace else self.workspace,
            seed_exclude=self.env_files,
            wait_seconds=WAIT_FOR_RUNTIME_SECONDS,
        )

    def plan_for(self, user: User) -> RunPlan:
        return make_plan(self.config, env=user.env)

    async def upload(self, thread: Thread, user: User, uploads: Uploads) -> None:
        """Change the files of a thread whose runtime is not open here. An idle replica hands it over."""
        request = OpenRequest(
            name=thread.runtime_name,
            user=user.id or None,
            labels=_labels(thread, user),
            seed=None if self.shares_workspace else self.workspace,
            seed_exclude=self.env_files,
            wait_seconds=0.5,
        )
        await upload_to_stored(self.plan_for(user), request, uploads)

    async def fork(self, source: Thread, copy: Thread, user: User) -> Transcript | None:
        """Give `copy` the current branch and the files of `source`, and return its conversation."""
        transcript = await self.read(source)
        if transcript is None:
            return None
        request = OpenRequest(
            fork=transcript.info.runtime_id, name=copy.runtime_name, labels=_labels(copy, user)
        )
        await upload_to_stored(self.plan_for(user), request, {})
        return await self.read(copy)

    async def read(self, thread: Thread) -> Transcript | None:
        """Read a thread's stored conversation. Returns None before its first turn."""
        try:
            return await read_stored(self._first_plan, None, thread.runtime_name, measure=False)
        except FabricError as error:
            if error.code != "runtime_not_found":
                raise
            return None

    async def attachment(self, thread: Thread, key: str) -> bytes:
        return await fabric.read_attachment(self.config, name=thread.runtime_name, key=key)

    async def remove(self, thread: Thread) -> None:
        await self.remove_runtime(thread.runtime_name)

    async def remove_runtime(self, name: str) -> None:
        """Delete a runtime, or what an interrupted removal left of it. Waits for its owner to close it."""
        deadline = time.monotonic() + WAIT_FOR_RUNTIME_SECONDS
        while True:
            try:
                return await fabric.remove_runtime(self.config, id_for(name))
            except FabricError as error:
                if error.code == "runtime_not_found":
                    return None
                if error.code != "runtime_locked" or time.monotonic() > deadline:
                    raise
            await asyncio.sleep(0.1)


def _labels(thread: Thread, user: User) -> dict[str, str]:
    return {"thread_id": thread.thread_id, **({"user": user.id} if user.id else {})}


def _use_own_memory(config: FabricConfig, plan: RunPlan) -> None:
    """Make each memory file in the plan's workspace mean the copy in a thread's own."""
    settings = config.harness.read_settings()
    for index, path in enumerate(settings.memory):
        inside = memory_path(plan, path)
        if inside is not None:
            settings.memory[index] = f"/{inside}"
    config.harness.write_settings(settings)


@lru_cache(maxsize=256)
def _screen(agent: Agent, env: tuple[tuple[str, str], ...]) -> InputScreen:
    """Build an agent's `InputScreen`. It is cached, as finding the secrets would slow every run."""
    return InputScreen(agent.config, dict(env))


def _check_store(agents: Sequence[Agent], settings: Settings) -> None:
    """Require that all agents use one store."""
    first = agents[0]
    for other in agents:
        if other.database is not first.database:
            raise startup_error(
                f"{first.name!r} and {other.name!r} differ in runtime.store. A server keeps all of its threads "
                "in one place, so give every config the same URL, or none."
            )
    if first.database and settings.state:
        raise startup_error("With runtime.store, the list of threads is in that database. Leave out --state.")


def _withhold_env_files(agents: Sequence[Agent]) -> None:
    """Exclude every agent's env files from all threads, and refuse a shared workspace that holds one."""
    files = {file for agent in agents for file in agent.env_files}
    for agent in agents:
        agent.env_files = files
        for file in files:
            if agent.shares_workspace and agent.workspace in file.parents:
                raise startup_error(
                    f"{file} holds the server's variables, and lies in the shared workspace of "
                    f"{agent.name!r}, where every user could read it. Move it out."
                )


def load_agents(configs: Sequence[FabricConfig], settings: Settings) -> dict[str, Agent]:
    """Load the agents by name. Raises if one cannot start, or would be unsafe to serve."""
    agents: dict[str, Agent] = {}
    for config in configs:
        agent = Agent(config, settings)
        if agents.setdefault(agent.name, agent) is not agent:
            raise startup_error(f"Two agents are named {agent.name!r}. Give each its own metadata.name.")
        if not (config.sandbox_provider.confined or settings.allow_unconfined_shell):
            raise startup_error(
                f"{agent.name!r} has an unconfined shell, so any client could run commands as you, and read "
                "every thread. Choose a sandbox in environment.provider, or pass --allow-unconfined-shell."
            )
        for check in fabric.preflight(config).checks:
            users_may_supply_key = settings.auth and check.metadata.get("code") == "credential_missing"
            if check.status == "fail" and not users_may_supply_key:
                raise startup_error(f"{agent.name!r} cannot start. {check}")
    _check_store(list(agents.values()), settings)
    _withhold_env_files(list(agents.values()))
    _check_storage_is_private(list(agents.values()), settings)
    return agents


def _check_storage_is_private(agents: Sequence[Agent], settings: Settings) -> None:
    """Refuse a workspace that contains stored threads."""
    stores = [agent.artifacts for agent in agents]
    if settings.state:
        stores.append(settings.state)
    for agent in agents:
        for store in stores:
            in_reach = agent.workspace and store.is_relative_to(agent.workspace)
            if in_reach and not store.is_relative_to(agent.artifacts):
                raise startup_error(
                    f"{store} holds other threads, and lies in the workspace of {agent.name!r}. Move it out."
                )
