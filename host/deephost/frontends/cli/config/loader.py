"""Loads a command's config file and applies the command line's overrides."""

import os
import shlex
from pathlib import Path

from deephost import FabricConfig, ModelConfig
from deephost.frontends.cli.config.default_path import default_config_path
from deephost.frontends.cli.config.env_file import load_env_file
from deephost.frontends.cli.config.models import model_role_from_spec
from deephost.frontends.cli.config.trust import ask_for_trust
from deephost.frontends.cli.errors import CommandError
from deephost_config.project import Location, Project


def config_file(path: Path) -> Path:
    """Return the config file for a path that may be a folder."""
    return default_config_path(path) if path.is_dir() else path


def each_graph(path: Path) -> list[Path]:
    """Return a path for each graph of a `langgraph.json`, or else the path itself."""
    file = config_file(path)
    project = Project.read(file) if file.is_file() else None
    return [Path(f"{file}:{name}") for name in project.graphs] if project else [path]


def load_config(
    path: Path, *, env_file: Path | None = None, model: str | None = None, workspace: Path | None = None
) -> FabricConfig:
    """Load a config with the overrides applied. It remembers its file's folder, so it needs no `base_dir`."""
    load_env_file(env_file)
    if not path.is_absolute() and not os.access(".", os.X_OK):
        raise CommandError(
            "This user may not enter the current folder. Go to another, or give the config's full path."
        )
    file = config_file(path)
    if not Location.of(file).file.exists():
        raise CommandError(f"There is no config at {file}. Check the path, or make one: deephost init")
    config = FabricConfig.from_file(file)
    if env_file is not None:
        env_file = env_file.expanduser().absolute()
        config.sources.append(env_file)
        config.cli_arguments.extend(["--env-file", str(env_file)])
    if model is not None:
        config.models["default"] = _choose_model(config, model)
    if workspace is not None:
        config.environment.workspace = str(workspace.expanduser().absolute())
    return config


def load_agent(
    path: Path, *, env_file: Path | None = None, model: str | None = None, workspace: Path | None = None
) -> FabricConfig:
    """Load a config in order to run the agent, first asking the user about any change that an agent made to it."""
    agent = load_config(path, env_file=env_file, model=model, workspace=workspace)
    ask_for_trust(agent)
    return agent


def command_line(command: str, path: Path, **options: object) -> str:
    """Build a command for the user to copy. A runtime does not store overrides, so a resume must repeat them."""
    words = ["deephost", command, str(path)]
    for name, value in options.items():
        if value is not None:
            words += [f"--{name.replace('_', '-')}", str(value)]
    return shlex.join(words)


def _choose_model(config: FabricConfig, name: str) -> ModelConfig:
    """Return the model for `--model`. It takes its key and endpoint only from a role of the same provider."""
    configured = config.model_for(name) if name else None
    if configured and not name.startswith("scripted:"):  # An inline script would win over the named one.
        return configured
    return ModelConfig.from_mapping(model_role_from_spec(name))
