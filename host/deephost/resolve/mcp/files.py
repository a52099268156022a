"""Merge the servers of editors' MCP files into a config, so that later steps treat them like any other."""

import os
import re
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from deephost.types.reports import resolve
from deephost_config.base import faults_of
from deephost_config.errors import FabricConfigError, Fault
from deephost_config.files import read_config_file
from deephost_config.mcp import STDIO_KEYS, McpConfig, McpServerConfig
from deephost_config.root import FabricConfig
from deephost_config.variables import with_braces

_EDITORS_FOLDERS = (".vscode", ".cursor", ".roo", ".gemini")
# The names of Cline's, Roo Code's and Kilo Code's files or folders, and of Gemini CLI's folder.
_TIMEOUT_UNITS_PER_SECOND = {
    **dict.fromkeys(("cline_mcp_settings.json", "mcp_settings.json", ".cline", ".roo", ".kilocode"), 1),
    ".gemini": 1000,
}
_PROJECT_VARIABLE = re.compile(
    r"\$\{(?:workspaceFolder|workspaceRoot|CLAUDE_PROJECT_DIR|(workspaceFolderBasename))\}"
)


def with_servers_in_use(config: FabricConfig, base_dir: Path) -> FabricConfig:
    """Return the config with the servers of `mcp.files` added, and the disabled ones removed."""
    if not config.mcp.files and not config.mcp.servers:
        return config
    servers: dict[str, McpServerConfig] = {}
    for path in config.mcp.files:
        servers |= _read_servers(path, config, base_dir)
    servers |= config.mcp.servers
    in_use = McpConfig(servers={name: server for name, server in servers.items() if not server.disabled})
    return config.model_copy(update={"mcp": in_use})


def _read_servers(path: str, config: FabricConfig, base_dir: Path) -> dict[str, McpServerConfig]:
    file = Path(os.path.abspath(base_dir / os.path.expanduser(path)))
    data, faults = read_config_file(file)
    where, entries = _entries_in(data)
    if not isinstance(entries, dict):
        fault = Fault((), 'it has no object "mcpServers" or "servers" at the top')
        raise FabricConfigError.from_faults([fault], str(file))
    project = _project_of(file)
    servers = {}
    # Where the project is the workspace, the variable stays, and so follows a batch task into its copy.
    is_workspace = project == resolve(base_dir, config.environment.workspace or ".")
    if project and not is_workspace:
        entries = _with_project(entries, project)
    for name, entry in entries.items():
        if name in config.mcp.servers or _is_disabled(name, data):
            continue
        try:
            server = _parse_server(_with_timeout_unit(entry, file))
        except ValidationError as error:
            faults += [Fault((*where, name, *fault.path), fault.message) for fault in faults_of(error)]
            continue
        servers[name] = server
        if file.parent.name == ".gemini":  # Gemini CLI expands `$VAR` in arguments too.
            server.args = [with_braces(argument) for argument in server.args]
        if not name:
            faults.append(Fault(where, "a server's name is empty"))
        if server.transport == "stdio" and not server.cwd and project and project != base_dir:
            server.cwd = "${workspaceFolder}" if is_workspace else str(project)
    if faults:
        raise FabricConfigError.from_faults(faults, str(file))
    return servers


def _entries_in(data: Any) -> tuple[tuple[str, ...], Any]:
    """Find the server entries in a file. Returns their key path and their value."""
    for where in (("mcpServers",), ("servers",), ("mcp", "servers")):  # The last is VS Code's settings.json.
        entries = data
        for key in where:
            entries = entries.get(key) if isinstance(entries, dict) else None
        if entries is not None:
            return where, entries
    return (), None


def _is_disabled(name: str, data: dict[str, Any]) -> bool:
    """Whether Gemini CLI's `mcp.excluded` or `mcp.allowed` list disables the server."""
    match data.get("mcp"):
        case {"excluded": list(excluded)} if name in excluded:
            return True
        case {"allowed": list(allowed)}:
            return bool(allowed) and name not in allowed
    return False


def _project_of(file: Path) -> Path | None:
    """Return the folder that the editor has open when it reads this file, or None for user settings."""
    if file.parent.name in _EDITORS_FOLDERS:
        project = file.parent.parent.resolve()
    elif file.name == ".mcp.json":
        project = file.parent.resolve()
    else:
        return None
    return None if project == resolve(project, "~") else project


def _with_project(value: Any, project: Path) -> Any:
    """Replace the variables for the project's folder, at any depth."""
    if isinstance(value, dict):
        return {key: _with_project(item, project) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_project(item, project) for item in value]
    if isinstance(value, str):
        return _PROJECT_VARIABLE.sub(lambda match: project.name if match[1] else str(project), value)
    return value


def _with_timeout_unit(entry: Any, file: Path) -> Any:
    """Turn `timeout` into `timeout_seconds`, if the kind of file determines its unit."""
    units = _TIMEOUT_UNITS_PER_SECOND.get(file.name) or _TIMEOUT_UNITS_PER_SECOND.get(file.parent.name)
    if not (units and isinstance(entry, dict) and type(entry.get("timeout")) in (int, float)):
        return entry
    others = {key: value for key, value in entry.items() if key != "timeout"}
    return {"timeout_seconds": entry["timeout"] / units, **others}


def _parse_server(entry: Any) -> McpServerConfig:
    """Parse an editor's entry. An unknown key is only a warning, as editors keep adding keys."""
    if not isinstance(entry, dict):
        return McpServerConfig.model_validate(entry)
    data = McpServerConfig.normalize(dict(entry))
    if data.get("disabled") is True:
        return McpServerConfig(disabled=True)
    misplaced = (
        ("custom_headers", "authentication") if data.get("transport", "stdio") == "stdio" else STDIO_KEYS
    )
    known = {*McpServerConfig.model_fields, *McpServerConfig.refused}.difference(misplaced)
    server = McpServerConfig.model_validate({key: value for key, value in data.items() if key in known})
    server.ignored_keys += [key for key, value in data.items() if key not in known and value]
    return server
