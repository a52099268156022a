"""The config that `init` writes for an existing repository."""

import os
import shlex
from pathlib import Path
from typing import Any

from deephost import Fabric, FabricConfigError
from deephost.frontends.cli.config.agent_files import find_memory, find_skill_paths, find_subagents
from deephost.frontends.cli.config.trust import confirm
from deephost.frontends.cli.output.terminal import is_interactive, print_message, warn
from deephost.sdk import find_skills

NO_MODEL: dict[str, Any] = {
    "provider": "scripted",
    "model": "none",
    "settings": {
        "script": {
            "steps": ["No model is set. Name one with `--model PROVIDER:NAME`, `/model`, or in agent.json."],
            "repeat": True,
        }
    },
}


def in_repository(folder: Path, *, or_below_one: bool) -> bool:
    """Check whether a folder is the top of a git repository or, with `or_below_one`, inside one."""
    tops = [folder, *(folder.absolute().parents if or_below_one else ())]
    return any(os.path.exists(top / ".git") for top in tops)


def repository_sections(folder: Path, sandbox: str | None) -> dict[str, Any]:
    """Return the config's sections other than its name and models."""
    provider = sandbox or _available_sandbox(folder)
    environment: dict[str, Any] = {"provider": provider, "workspace": "."}
    if provider == "bubblewrap":
        # With a list, even an empty one, the user is asked about each host.
        environment["settings"] = {"real_path": True, "network": {"allow": []}}
    found = {"memory": find_memory(folder), "subagents": find_subagents(folder)}
    settings = {"todos": True, "current_date": True, **{key: value for key, value in found.items() if value}}
    skill_paths = find_skill_paths(folder)
    return {
        "instructions": {
            "system": "You work on the repository in the workspace. Check what you change. Be brief."
        },
        "environment": environment,
        "harness": {"settings": {"deepagents": settings}},
        **({"skills": {"paths": skill_paths}} if skill_paths else {}),
        **({"mcp": {"files": [".mcp.json"]}} if _confirm_mcp_servers(folder) else {}),
    }


def print_config_summary(folder: Path, config: dict[str, Any]) -> None:
    print_message(("    sandbox  ", "dim"), config["environment"]["provider"])
    settings = config["harness"]["settings"]["deepagents"]
    for path in settings.get("memory", ()):
        print_message(("    memory   ", "dim"), path)
    for path in config.get("skills", {}).get("paths", ()):
        print_message(("    skills   ", "dim"), f"{path}: {', '.join(find_skills(folder, [path]))}")
    for subagent in settings.get("subagents", ()):
        print_message(("    subagent ", "dim"), subagent["name"])
    print_message(("    state    ", "dim"), ".deephost, which git ignores")
    for path in config.get("mcp", {}).get("files", ()):
        print_message(("    servers  ", "dim"), path)


def _available_sandbox(folder: Path) -> str:
    """Return bubblewrap if it works on this machine. Otherwise warn, and return local."""
    environment = {"provider": "bubblewrap", "workspace": "."}
    probe = {"models": {"default": NO_MODEL}, "environment": environment}
    for check in Fabric().preflight(probe, base_dir=folder).checks:
        if check.metadata.get("code") == "sandbox_unavailable":
            warn(f"The agent gets file tools only, and no commands: {check.message} {check.fix}")
            return "local"
    return "bubblewrap"


def _confirm_mcp_servers(folder: Path) -> bool:
    """Ask whether to use the servers in `.mcp.json`, which may have come with a clone."""
    if not (folder / ".mcp.json").is_file():
        return False
    try:
        plan = Fabric().plan(
            {"models": {"default": NO_MODEL}, "mcp": {"files": [".mcp.json"]}}, base_dir=folder
        )
    except FabricConfigError as error:
        warn(f".mcp.json is left out; once it is mended, add it to mcp.files. {error}")
        return False
    if not plan.config.mcp.servers:
        return False
    print_message(".mcp.json names these MCP servers, which would run on your machine, outside the sandbox:")
    for name, server in plan.config.mcp.servers.items():
        variables = [f"{variable}=..." for variable in server.env]
        print_message(
            (f"    {name}  ", "bold"), " ".join([*variables, shlex.join([server.url or "", *server.args])])
        )
    if is_interactive() and confirm("Use them?"):
        return True
    print_message('They are off. If you trust them, add this to agent.json: "mcp": {"files": [".mcp.json"]}')
    return False
