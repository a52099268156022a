"""Resolve each MCP server's entry to a command or a URL, with its variables expanded."""

import os
import re
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from deephost.resolve.paths import writable_folders
from deephost.resolve.protection.activity import STATE_VARIABLE, state_folder
from deephost.types.reports import DoctorCheck, RunPlan, resolve
from deephost_config.base import nearest
from deephost_config.envfile import parse_env_file
from deephost_config.mcp import APPROVAL_KEYS, McpServerConfig, transport_of
from deephost_config.mcp_auth import McpAuthenticationConfig
from deephost_config.text import decode_text, explain_undecodable
from deephost_config.variables import expand_variables, variable_fault

# What a program needs to find its files and to reach the network. No model key is among them.
_INHERITED = re.compile(
    r"HOME|PATH|USER|LOGNAME|SHELL|TERM|TMPDIR|TZ|LANG|LC_ALL|LC_CTYPE|(?i:(https?|all|no)_proxy)"
    r"|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE|NODE_EXTRA_CA_CERTS|NODE_USE_(ENV_PROXY|SYSTEM_CA)"
)


class Unusable(Exception):
    """A server's entry cannot work. The message says why."""


@dataclass(frozen=True)
class Program:
    """How to start a stdio server."""

    command: list[str] = field(repr=False)
    env: dict[str, str] = field(repr=False)
    cwd: Path


@dataclass(frozen=True)
class Endpoint:
    """How to reach an HTTP server."""

    url: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    sse: bool
    authentication: McpAuthenticationConfig | None = field(default=None, repr=False)
    """With the client's id and secret filled in. None if the entry sends its own Authorization header."""


def locate(server: McpServerConfig, plan: RunPlan) -> Program | Endpoint:
    """Resolve a server's entry, without contacting it. Raises `Unusable`."""
    flaw = next(server.entry_faults(), None)
    if flaw:
        raise Unusable(str(flaw))
    variables = _variables(plan)
    url = _expand(server.url, variables)
    transport = server.transport
    if transport == "stdio":
        if not url.startswith(("http://", "https://")):
            return _program(server, url, variables, plan)
        transport = transport_of(url)  # A variable hid the scheme when the entry was loaded.
    headers = {name: _expand(value, variables).strip() for name, value in server.custom_headers.items()}
    for name, value in headers.items():
        if not (value.isascii() and value.isprintable()):
            raise Unusable(f"the header {name} holds a line break, or a character that is not ASCII")
    return Endpoint(url, headers, transport == "sse", _authentication(server, variables))


def _authentication(server: McpServerConfig, variables: Mapping[str, str]) -> McpAuthenticationConfig | None:
    settings = server.authentication
    if not settings:
        has_token = "authorization" in map(str.lower, server.custom_headers)
        return None if has_token else McpAuthenticationConfig()
    secret = _expand(settings.client_secret or "", variables)
    if settings.client_secret_env:
        secret = variables.get(settings.client_secret_env, "").strip()
    if not secret and (settings.client_secret or settings.client_secret_env):
        raise Unusable(f"{settings.client_secret_env or 'its client_secret'} is not set, or is empty")
    client_id = _expand(settings.client_id or "", variables)
    if settings.client_id and not client_id:
        raise Unusable("its client_id is empty")
    return settings.model_copy(update={"client_id": client_id or None, "client_secret": secret or None})


def _program(server: McpServerConfig, command: str, variables: Mapping[str, str], plan: RunPlan) -> Program:
    cwd = plan.base_dir / os.path.expanduser(_expand(server.cwd or ".", variables))
    if not os.path.isdir(cwd):
        raise Unusable(f"its cwd {cwd} is not a folder")
    own = _own_variables(server, plan)
    inherited = {name: value for name, value in plan.environ.items() if _INHERITED.fullmatch(name)}
    env = {
        name: value for name, value in {**inherited, **own}.items() if server.env.get(name, "") is not None
    }
    # As if the caller's virtual environment were activated, so that `python` is the one with its packages.
    search = own.get("PATH") or os.pathsep.join(
        [os.path.dirname(sys.executable), env.get("PATH", os.defpath)]
    )
    command = os.path.expanduser(command)
    found = shutil.which(str(cwd / command) if os.sep in command else command, path=search)
    if not found:
        hint = " (its arguments go in args)" if " " in server.url else ""
        raise Unusable(f"the command {server.url!r} was not found{hint}")
    for_arguments = {**variables, **own}
    return Program([found, *(_expand(arg, for_arguments, in_script=True) for arg in server.args)], env, cwd)


def _variables(plan: RunPlan) -> Mapping[str, str]:
    """Return the variables that an entry may use: the plan's, and those that editors define."""
    folder = plan.workspace or plan.base_dir
    editors = {
        **dict.fromkeys(("workspaceFolder", "workspaceRoot", "CLAUDE_PROJECT_DIR"), str(folder)),
        **dict.fromkeys(("pathSeparator", "/"), os.sep),
        "workspaceFolderBasename": folder.name,
        "userHome": plan.environ.get("HOME") or os.path.expanduser("~"),
        "cwd": str(plan.base_dir),
    }
    return {**plan.environ, **editors}


def _expand(text: str, variables: Mapping[str, str], *, in_script: bool = False) -> str:
    fault = variable_fault(text, variables, in_script=in_script)
    if fault:
        raise Unusable(fault)
    return expand_variables(text, variables, bare=not in_script)


def _own_variables(server: McpServerConfig, plan: RunPlan) -> dict[str, str]:
    """Return the variables that the entry sets, in `env` and in its env file."""
    variables = _variables(plan)
    given = {name: _expand(value, variables) for name, value in server.env.items() if value is not None}
    file = env_file_of(server, plan)
    return {**_read_env_file(file), **given} if file else given


def env_file_of(server: McpServerConfig, plan: RunPlan) -> Path | None:
    if not server.env_file:
        return None
    return plan.base_dir / os.path.expanduser(_expand(server.env_file, _variables(plan)))


def mcp_env_files(plan: RunPlan) -> Iterator[Path]:
    """Yield the env file of each server that has one."""
    for server in plan.config.mcp.servers.values():
        with suppress(Unusable):
            yield from filter(None, [env_file_of(server, plan)])


def _read_env_file(file: Path) -> dict[str, str]:
    try:
        # None of the caller's variables: a server gets only those that its entry names.
        return parse_env_file(decode_text(file.read_bytes()), {})
    except OSError as error:
        raise Unusable(f"its envFile {file} cannot be read ({error.strerror})") from None
    except UnicodeDecodeError as error:
        raise Unusable(f"its envFile {file} cannot be read ({explain_undecodable(error)})") from None
    except ValueError as error:
        raise Unusable(f"its envFile {file}, {error}") from None


def server_environments(plan: RunPlan) -> Iterator[dict[str, str]]:
    """Yield each stdio server's variables, which may hold secrets that the config does not show."""
    for server in plan.config.mcp.servers.values():
        with suppress(Unusable):
            target = locate(server, plan)
            if isinstance(target, Program):
                yield target.env


def mcp_failure(
    name: str, server: McpServerConfig, cause: str, fix: str | None = None, code: str = "mcp_start_failed"
) -> DoctorCheck:
    """Report a server that cannot start: a warning if it is optional, or else a failure."""
    if server.optional:
        fix = f"It is optional, so the agent runs without its tools. {fix or ''}".rstrip()
    return DoctorCheck(
        name=f"mcp.{name}",
        status="warn" if server.optional else "fail",
        message=f"MCP server {name!r} cannot start: {cause.removesuffix('.')}.",
        fix=fix or 'Mend its entry, or mark it "optional".',
        metadata={"code": code, "server": name},
    )


def check_keys(name: str, server: McpServerConfig) -> Iterator[DoctorCheck]:
    """Report the keys of an entry that have no effect. One that was meant to limit the tools fails the start."""
    limits = [key for key in server.ignored_keys if _looks_like_a_tool_list(key)]
    if limits:
        message = f"MCP server {name!r} has {', '.join(limits)}, which would not limit its tools."
        advice = "Write allowed_tools or blocked_tools, with a list of names."
        yield DoctorCheck.failed(f"mcp.{name}.keys", "config_invalid", message, advice)
    keys = [key for key in server.ignored_keys if key not in limits]
    if keys:
        has_approval_keys = any(key in APPROVAL_KEYS for key in keys)
        fix = "Tools run unasked, but for those that interrupt_on names." if has_approval_keys else None
        yield DoctorCheck.warned(f"mcp.{name}.keys", f"Ignored in this entry: {', '.join(keys)}.", fix)


def _looks_like_a_tool_list(key: str) -> bool:
    words = r"tools|tool.?(filter|list)|block|deny|denied|exclude|(allow|white|black).?list"
    spellings = ("allowed_tools", "blocked_tools", "disabledTools", "includeTools")
    return bool(re.search(words, key.lower()) or nearest(key, spellings, 0.8))


def token_folder(plan: RunPlan) -> Path:
    """Return the folder of MCP tokens. Its parent has the name that is hidden from agents at any depth."""
    return Path(plan.state_folder or state_folder(), ".deephost", "mcp-tokens")


def make_token_folder(plan: RunPlan) -> None:
    tokens = token_folder(plan)
    for folder in (tokens.parent.parent, tokens.parent, tokens):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)


def check_tokens_out_of_reach(plan: RunPlan) -> Iterator[DoctorCheck]:
    """Report a folder that the agent can read and in which the MCP tokens would not be hidden."""
    tokens = token_folder(plan).resolve()
    read_only = plan.config.environment.settings.get("read_only_paths")
    texts = [text for text in read_only if isinstance(text, str)] if isinstance(read_only, list) else []
    for folder in [*writable_folders(plan), *(resolve(plan.base_dir, text) for text in texts)]:
        if tokens.is_relative_to(folder) and ".deephost" not in tokens.relative_to(folder).parts:
            message = f"The agent can read {folder}, and MCP sign-ins are kept in {tokens}."
            fix = f"Give the agent a narrower folder, or move deephost's state and set {STATE_VARIABLE}."
            yield DoctorCheck.failed("mcp.tokens", "config_invalid", message, fix)


def check_mcp(plan: RunPlan) -> Iterator[DoctorCheck]:
    if next(token_folder(plan).glob("*.json"), None):
        yield from check_tokens_out_of_reach(plan)
    for name, server in plan.config.mcp.servers.items():
        try:
            locate(server, plan)
        except Unusable as cause:
            yield mcp_failure(name, server, str(cause))
        else:
            yield DoctorCheck.passed(f"mcp.{name}", "The entry is complete.")
        yield from check_keys(name, server)
