"""Make a runtime's plan: its checked config, its folders and its own environment variables."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from deephost.resolve.knowledge.prompts import inline_subagent_prompts, inline_system_prompt
from deephost.resolve.mcp.files import with_servers_in_use
from deephost.resolve.paths import as_written
from deephost.resolve.protection.activity import STATE_VARIABLE, state_folder
from deephost.types.errors import error_for
from deephost.types.reports import RunPlan, resolve_environ
from deephost_config.envfile import parse_env_file
from deephost_config.loader import ConfigSource, PathLike, find_base_dir, load_config
from deephost_config.root import FabricConfig
from deephost_config.text import decode_text, explain_undecodable


def make_plan(
    source: ConfigSource, base_dir: PathLike | None = None, env: Mapping[str, str] | None = None
) -> RunPlan:
    config = load_config(source)
    base = find_base_dir(source, base_dir)
    config.sources[:] = _sources(source, config, base)
    if isinstance(source, FabricConfig):
        config.cli_arguments[:] = source.cli_arguments
    plan = RunPlan.of(with_servers_in_use(config, base), base, state_folder())
    inline_system_prompt(plan)
    inline_subagent_prompts(plan)
    _check_env(env or {})
    resolve_environ(plan, {**_env_file_variables(plan), **(env or {})})
    return plan


def _sources(source: ConfigSource, config: FabricConfig, base: Path) -> list[Path]:
    """Return the config's own file, and the files whose content the plan includes."""
    own = source.sources if isinstance(source, FabricConfig) else config.sources
    system = config.instructions.system
    prompt = system.file if system else None
    files = (
        *config.mcp.files,
        prompt,
        *config.harness.read_settings().prompt_files,
        config.environment.env_file,
    )
    named = [base / os.path.expanduser(path) for path in files if path]
    return list(dict.fromkeys([*own, *named]))


def _env_file_variables(plan: RunPlan) -> dict[str, str]:
    """Read `environment.env_file`. It may be missing, as projects keep theirs out of version control."""
    name = plan.config.environment.env_file
    if name is None:
        return {}
    file = as_written(plan, name)
    try:
        variables = parse_env_file(decode_text(file.read_bytes()), os.environ)
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise error_for("config_invalid", f"{file} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        raise error_for("config_invalid", f"{file}: {explain_undecodable(error)}") from None
    except ValueError as error:
        raise error_for("config_invalid", f"{file}, {error}.") from None
    # An agent that can write this file could otherwise move the record of its changes.
    variables.pop(STATE_VARIABLE, None)
    return variables


def _check_env(env: Mapping[str, str]) -> None:
    """Validate `env=`. No message quotes a value, which may be a key."""
    if not isinstance(env, Mapping):
        raise error_for("config_invalid", "env= must map names of variables to their values.")
    for name, value in env.items():
        if not isinstance(name, str) or not re.fullmatch(r"[^=\0]+", name):
            raise error_for(
                "config_invalid", "env= has a name that is empty, or is not text without = and NUL."
            )
        if not isinstance(value, str) or "\0" in value:
            raise error_for("config_invalid", f"env={{{name!r}: ...}} must be text without a NUL character.")
