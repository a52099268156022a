"""The config that `init` writes for an existing repository."""

import os
import shlex
from pathlib import Path
from typing import Any

from deephost import Fabric, FabricConfigError
from deephost.frontends.cli.config.trust import confirm
from deephost.frontends.cli.output.terminal import is_interactive, print_message, warn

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
    memory = {"memory": ["AGENTS.md"]} if (folder / "AGENTS.md").is_file() else {}
    return {
        "instructions": {
            "system": "You work on the repository in the workspace. Check what you change. Be brief."
        },
        "environment": environment,
        "harness": {"settings": {"deepagents": {"todos": True, **memory}}},
        **({"mcp": {"files": [".mcp.json"]}} if _confirm_mcp_servers(folder) else {}),
    }


def print_config_summary(folder: Path, config: dict[str, Any]) -> None:
    print_message(("    sandbox  ", "dim"), config["environment"]["provider"])
    for path in config["harness"]["settings"]["deepagents"].get("memory", ()):
        print_message(("    memory   ", "dim"), path)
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
