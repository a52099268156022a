"""Starts and stops the runtime that a command asks for."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from deephost import Fabric, FabricConfig, Runtime
from deephost.frontends.cli.conversation.network import AllowedHosts
from deephost.frontends.cli.errors import CommandError
from deephost.frontends.cli.mcp.elicitation import ask_on_terminal
from deephost.frontends.cli.output.terminal import is_interactive, spinner, warn
from deephost.frontends.cli.stored.lookup import find_runtime, latest_runtime
from deephost.types.stored import RuntimeInfo


async def runtime_to_resume(config: FabricConfig, resume: str | None, latest: bool) -> RuntimeInfo | None:
    """Return the runtime that `--resume` or `--continue` names, or None for a new one."""
    if resume is not None and latest:
        raise CommandError("Give --resume or --continue, not both.")
    if latest:
        return await latest_runtime(config)
    return None if resume is None else await find_runtime(config, resume)


async def start(config: FabricConfig, resume: str | None) -> Runtime:
    """Start a runtime, with the user's allowed hosts and a prompt for others."""
    hosts = AllowedHosts(Fabric().plan(config))
    with spinner("starting the agent"):
        return await Fabric().start_runtime(
            hosts.apply_to(config),
            resume=resume,
            on_network_request=hosts.ask if is_interactive() else None,
            on_elicitation=ask_on_terminal if is_interactive() else None,
        )


async def stop(runtime: Runtime) -> None:
    """Stop a runtime, and print the warnings that stopping it gave."""
    already_shown = len(runtime.warnings)  # Earlier warnings came with a result.
    await runtime.stop()
    for warning in runtime.warnings[already_shown:]:
        warn(warning)


@asynccontextmanager
async def open_runtime(config: FabricConfig, stored: RuntimeInfo | None) -> AsyncIterator[Runtime]:
    runtime = await start(config, stored.runtime_id if stored else None)
    try:
        yield runtime
    finally:
        await stop(runtime)


def model_label(config: FabricConfig) -> str:
    model = config.main_model
    return f"{model.provider}:{model.model}" if model.traits.real else f"{model.provider}, no real model"
