"""`deephost init`."""

import json
import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from deephost import FabricConfig
from deephost.frontends.cli.config.default_path import CONFIG_NAME
from deephost.frontends.cli.config.models import model_role_from_spec
from deephost.frontends.cli.config.repository import (
    NO_MODEL,
    in_repository,
    print_config_summary,
    repository_sections,
)
from deephost.frontends.cli.errors import CommandError
from deephost.frontends.cli.output.terminal import print_message
from deephost_config.providers import provider_named
from deephost_config.sandboxes import SANDBOX_PROVIDERS
from deephost_config.schema import config_schema

_STARTER = Path(__file__).parent.with_name("starter")
_SCHEMA_NAME = "agent.schema.json"
_STATE_FOLDER = ".deephost"
_SCRIPT_NAME = "script.json"
_LOCAL_SERVER = "http://localhost:8000/v1"

if TYPE_CHECKING:
    Sandbox = str
else:
    Sandbox = Literal[tuple(SANDBOX_PROVIDERS)]  # Typer reads the option's choices from its type.


def init(
    folder: Annotated[
        Path | None,
        typer.Argument(metavar="DIR", help="Made if it does not exist. Default: the current one."),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option("--model", metavar="PROVIDER:NAME", help="A real model, in place of the scripted one."),
    ] = None,
    sandbox: Annotated[
        Sandbox | None,
        typer.Option(
            "--sandbox",
            help="Where commands run. Default: bubblewrap in a repository, else local, which has file tools only.",
        ),
    ] = None,
) -> None:
    """Write an agent for a git repository, or elsewhere a small example."""
    spec = f"scripted:{_SCRIPT_NAME}" if model is None else model
    endpoint = {"base_url": _LOCAL_SERVER} if spec.startswith("openai-compatible:") else {}
    role: dict[str, Any] = model_role_from_spec(spec, **endpoint)
    place = folder or Path()
    if in_repository(place, or_below_one=folder is None):
        role = role if model else NO_MODEL
        _write_for_repository(place, role, sandbox)
        task = "What is this repository for?"
    else:
        _write_example(place, role, sandbox or "local")
        task = "What is left to do?"
    config_argument = f" {shlex.quote(str(folder / CONFIG_NAME))}" if folder else ""
    _print_next_steps(config_argument, role, task)


def _write_example(folder: Path, role: dict[str, str], sandbox: Sandbox) -> None:
    sections = {
        "instructions": {"system": "You help with the files in the workspace. Be brief."},
        "environment": {"provider": sandbox, "workspace": "workspace"},
        "skills": {"paths": ["skills"]},
    }
    config = _config(folder, _SCHEMA_NAME, role, sections)
    files = {CONFIG_NAME: _as_json(config), _SCHEMA_NAME: _as_json(config_schema())}
    for path in sorted(_STARTER.rglob("*.*")):
        if path.name != _SCRIPT_NAME or role["model"] == _SCRIPT_NAME:
            files[str(path.relative_to(_STARTER))] = path.read_bytes()
    _write_new(folder, files)
    print_message(("✓ ", "green"), f"Wrote an agent in {folder}")
    for name in files:
        print_message((f"    {name}", "dim"))


def _write_for_repository(folder: Path, role: dict[str, Any], sandbox: Sandbox | None) -> None:
    """Write a config and an ignored state folder, so that only the config shows in `git status`."""
    schema = f"{_STATE_FOLDER}/{_SCHEMA_NAME}"
    config = _config(folder, schema, role, repository_sections(folder, sandbox))
    state = {schema: _as_json(config_schema()), f"{_STATE_FOLDER}/.gitignore": b"*\n"}
    missing = {name: content for name, content in state.items() if not os.path.lexists(folder / name)}
    _write_new(folder, {CONFIG_NAME: _as_json(config), **missing})
    print_message(
        ("✓ ", "green"), f"Wrote {folder / CONFIG_NAME}, for an agent that works in {folder.resolve()}"
    )
    print_config_summary(folder, config)


def _config(folder: Path, schema: str, role: dict[str, Any], sections: dict[str, Any]) -> dict[str, Any]:
    config: dict[str, Any] = {
        "$schema": f"./{schema}",
        "metadata": {"name": folder.resolve().name or "agent"},
        "models": {"default": role},
        **sections,
    }
    # Without a sandbox, an approval is the only check on the model's commands.
    if not FabricConfig.from_mapping(config).sandbox_provider.confined:
        harness = config.setdefault("harness", {"settings": {"deepagents": {}}})
        harness["settings"]["deepagents"]["interrupt_on"] = {"execute": True}
    return config


def _as_json(value: Any) -> bytes:
    return f"{json.dumps(value, indent=2)}\n".encode()


def _write_new(folder: Path, files: dict[str, bytes]) -> None:
    """Create the files. If any path is taken, raise an error and write nothing."""
    paths = [folder / name for name in files]
    taken = [path for path in paths if os.path.lexists(path)]
    taken += {
        above for path in paths for above in path.parents if os.path.lexists(above) and not above.is_dir()
    }
    if taken:
        listed = ", ".join(map(str, taken))
        raise CommandError(f"init never overwrites, and would have to replace {listed}. Name another folder.")
    for path, content in zip(paths, files.values(), strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(content)


def _print_next_steps(config: str, role: dict[str, str], task: str) -> None:
    def step(heading: str, *commands: str) -> None:
        print_message(f"\n{heading}", *((f"\n    {command}", "cyan") for command in commands))

    examples = (f'deephost run{config} --input "{task}"', f"deephost chat{config}")
    if not provider_named(role["provider"]).real:
        if role is not NO_MODEL:
            step("Try it. It needs no key, as it replays a script in place of a model:", *examples)
        step(
            f"For a real model, edit models.default in {CONFIG_NAME}, or set its key and name it:",
            f"deephost chat{config} --model openai:gpt-5.4-mini",
        )
        return
    if role["provider"] == "openai-compatible":
        step(f"It expects a server at {_LOCAL_SERVER}. For another, edit base_url in {CONFIG_NAME}.")
    key = [f"export {role['api_key_env']}=..."] if "api_key_env" in role else []
    step("Check it, then try it:", *key, f"deephost doctor{config} --live", *examples)
