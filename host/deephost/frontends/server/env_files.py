"""Finds the env files that hold the server's own keys, which no thread may get."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from deephost import RunPlan
from deephost.frontends.server.settings import Settings
from deephost.sdk import mcp_env_files

_MIN_KEY_LENGTH = 8


def server_env_files(plan: RunPlan, settings: Settings) -> set[Path]:
    """Return the resolved paths of the env files that the server or this agent uses."""
    files = [*settings.env_files, *mcp_env_files(plan), *_externally_loaded(plan, settings)]
    if plan.config.environment.env_file:
        files.append(plan.base_dir / Path(plan.config.environment.env_file).expanduser())
    return {file.resolve() for file in files}


def _externally_loaded(plan: RunPlan, settings: Settings) -> Iterator[Path]:
    """Yield each `.env` that holds one of the server's keys, as a shell, systemd or Docker may load it."""
    model_keys = (plan.environ.get(model.key_variable or "") for model in plan.config.models.values())
    keys = [
        key
        for key in (settings.api_key, settings.webhook_secret, *model_keys)
        if key and len(key) >= _MIN_KEY_LENGTH
    ]
    for file in (Path(".env"), plan.base_dir / ".env"):
        with suppress(OSError):
            if file.is_file() and any(key in file.read_text(errors="replace") for key in keys):
                yield file
