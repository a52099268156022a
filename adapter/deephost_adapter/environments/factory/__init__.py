"""`module:name`: any Deep Agents sandbox backend, made by the user's own function."""

import asyncio
import copy
import inspect
from collections.abc import Callable
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    ExitStack,
    asynccontextmanager,
    contextmanager,
)
from functools import partial
from typing import Any

from deepagents.backends.protocol import SandboxBackendProtocol

from deephost.resolve.extensions.code import describe_fault, import_code
from deephost.types.reports import RunPlan
from deephost_adapter.environments.base import Environment, EnvironmentSpec
from deephost_adapter.environments.factory.handle import BackendHandle
from deephost_adapter.environments.remote.workspace import MirroredWorkspace
from deephost_config.sandboxes import FactorySettings


def open_environment(spec: EnvironmentSpec) -> AbstractAsyncContextManager[Environment]:
    settings = FactorySettings.from_mapping(spec.plan.config.environment.settings)
    create = partial(_create, spec.plan, asyncio.get_running_loop())
    return MirroredWorkspace(spec, create, timeout=settings.command_timeout_seconds).opened()


def _create(plan: RunPlan, loop: asyncio.AbstractEventLoop) -> BackendHandle:
    """Call the user's factory and wrap its backend. This runs in a thread; an async factory runs on `loop`."""
    environment = plan.config.environment
    with ExitStack() as clean_up:
        try:
            factory = import_code(plan, environment.provider)
            backend = _enter(factory, copy.deepcopy(environment.settings), clean_up, loop)
        except (Exception, SystemExit) as error:
            raise OSError(f"{environment.provider} failed with {describe_fault(error)}") from error
        if not isinstance(backend, SandboxBackendProtocol):
            raise OSError(
                f"{environment.provider} gave a {type(backend).__name__}, not a Deep Agents sandbox backend"
            )
        return BackendHandle(backend, clean_up.pop_all().close)


def _enter(
    factory: Callable[..., Any],
    settings: dict[str, Any],
    clean_up: ExitStack,
    loop: asyncio.AbstractEventLoop,
) -> object:
    """Call a factory of any supported kind, and add its teardown to `clean_up`."""

    def on_loop(awaitable: Any) -> Any:
        return asyncio.run_coroutine_threadsafe(awaitable, loop).result()

    if inspect.isgeneratorfunction(factory):
        factory = contextmanager(factory)
    elif inspect.isasyncgenfunction(factory):
        factory = asynccontextmanager(factory)
    made = factory(settings)
    if inspect.iscoroutine(made):
        made = on_loop(made)
    if isinstance(made, AbstractContextManager):
        return clean_up.enter_context(made)
    if isinstance(made, AbstractAsyncContextManager):
        backend = on_loop(made.__aenter__())
        clean_up.callback(lambda: on_loop(made.__aexit__(None, None, None)))
        return backend
    return made
