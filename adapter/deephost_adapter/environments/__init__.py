"""Where the agent works: one module for each `environment.provider`."""

import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from importlib import import_module

from deephost.resolve.knowledge.skill_links import with_links_followed
from deephost_adapter.environments.base import Environment, EnvironmentSpec

__all__ = ["Environment", "EnvironmentSpec", "open_environment"]


@asynccontextmanager
async def open_environment(spec: EnvironmentSpec) -> AsyncIterator[Environment]:
    """Open the environment that the config asks for. Leaving the context destroys its sandbox."""
    provider = import_module(spec.plan.config.sandbox_provider.module)
    # A host that is killed cleans nothing up, so staging is in the runtime's folder and not in /tmp.
    shutil.rmtree(spec.staging, ignore_errors=True)
    try:
        skills = {
            name: with_links_followed(folder, spec.staging / "skills" / name)
            for name, folder in spec.skills.items()
        }
        async with provider.open_environment(replace(spec, skills=skills)) as environment:
            yield environment
    finally:
        shutil.rmtree(spec.staging, ignore_errors=True)
