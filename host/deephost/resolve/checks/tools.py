"""Check that each tool name in a config matches a tool. A typo in a guard would leave that tool open."""

from collections.abc import Collection, Iterator

from deephost.types.reports import DoctorCheck, RunPlan
from deephost_config.base import nearest
from deephost_config.root import FabricConfig
from deephost_config.tool_names import MCP_PREFIX, any_matches, is_optional, is_pattern

_FILE_TOOLS = ("ls", "read_file", "write_file", "edit_file", "delete", "glob", "grep")
BUILT_IN_TOOLS = (*_FILE_TOOLS, "task", "execute")
_REMOTE_TASK_TOOLS = (
    "start_async_task",
    "check_async_task",
    "update_async_task",
    "cancel_async_task",
    "list_async_tasks",
)
# What other agents call the built-in tools, in lower case and without underscores.
_OTHER_PRODUCTS_NAMES = {
    "execute": (
        "bash",
        "shell",
        "terminal",
        "runshellcommand",
        "executecommand",
        "runterminalcmd",
        "execcommand",
    ),
    "write_file": ("write", "writetofile", "createfile"),
    "edit_file": ("edit", "multiedit", "notebookedit", "replace", "replaceinfile", "applypatch", "applydiff"),
    "read_file": ("read", "view", "readmanyfiles"),
    "delete": ("deletefile", "rm"),
    "ls": ("list", "listdir", "listdirectory", "listfiles"),
    "glob": ("filesearch",),
    "grep": ("grepsearch", "searchfiles", "searchfilecontent"),
    "task": ("agent", "newtask"),
    "write_todos": ("todowrite",),
}


def built_in_tools(config: FabricConfig) -> set[str]:
    return {*BUILT_IN_TOOLS, *(["write_todos"] if config.harness.read_settings().todos else ())}


def check_names(
    where: str, entries: Collection[str], known: Collection[str], *, is_guard: bool, complete: bool = True
) -> Iterator[DoctorCheck]:
    """Report each entry that matches no tool.

    `is_guard` if such an entry leaves a tool open, as one of `blocked` does. `complete` is false while there are
    MCP servers whose tools are not known.
    """
    for entry in entries:
        if is_optional(entry) or any_matches([entry], known):
            continue
        suggestion = _suggest(entry, known) or built_in_equivalent(entry, known)
        message = f"{where} names {entry!r}, which matches no tool"
        if_absent = f"If the tool is not always there, write {entry + '?'!r}."
        tools = f"The tools are {', '.join(sorted(known))}."
        # `read_files` may well be a server's tool, while `read_fiel` is surely a typo.
        if suggestion and (complete or suggestion not in entry):
            message = f"{message}: did you mean {suggestion!r}?"
            yield DoctorCheck.failed("tools", "config_invalid", message, f"Correct the name. {if_absent}")
        elif complete and is_guard:
            message = f"{message}, so it would guard nothing."
            yield DoctorCheck.failed("tools", "config_invalid", message, f"{tools} {if_absent}")
        elif complete:
            yield DoctorCheck.warned("tools", f"{message}.", tools)
        elif suggestion:
            message = f"{message} but perhaps a server's: did you mean {suggestion!r}?"
            fix = "A live check lists the tools of the MCP servers."
            yield DoctorCheck.warned("tools", message, fix)


def built_in_equivalent(entry: str, known: Collection[str]) -> str | None:
    """Return the built-in tool that does the job of another product's, such as `execute` for `Bash(rm:*)`."""
    theirs = entry.partition("(")[0].strip().lower().replace("_", "")
    for ours, others in _OTHER_PRODUCTS_NAMES.items():
        if ours in known and theirs in (ours.replace("_", ""), *others):
            return ours
    return None


def _suggest(entry: str, known: Collection[str]) -> str | None:
    """Return the name or pattern that `entry` is probably a typo of."""
    if entry.startswith(MCP_PREFIX):
        # Part by part, as the long start that they share would make all of a server's tools look alike.
        server, separator, tool = entry.removeprefix(MCP_PREFIX).partition("__")
        pairs = [
            name.removeprefix(MCP_PREFIX).partition("__") for name in known if name.startswith(MCP_PREFIX)
        ]
        tools = [other_tool for other, _, other_tool in pairs if other == server]
        if tools:
            suggestion = _suggest(tool, tools)
            return f"{MCP_PREFIX}{server}__{suggestion}" if suggestion else None
        suggestion = _suggest(server, {other for other, _, _ in pairs})
        return f"{MCP_PREFIX}{suggestion}{separator}{tool}" if suggestion else None
    if is_pattern(entry):
        tries = (entry.lower(), entry.replace("-", "_"), entry.replace(".*", "*"))
        return next((pattern for pattern in tries if any_matches([pattern], known)), None)
    anagrams = (tool for tool in known if sorted(tool) == sorted(entry))
    return nearest(entry, known, 0.85) or next(anagrams, None)


def _is_denied_to_main_agent(entry: str, config: FabricConfig) -> bool:
    """Whether the main agent's lists certainly deny `entry`, and cannot allow it by another spelling."""
    if entry in BUILT_IN_TOOLS:
        return not config.tools.allows(entry)
    return any_matches(config.tools.blocked, [entry])


def _check_file_tools(config: FabricConfig) -> Iterator[DoctorCheck]:
    """Warn about a subagent whose `enabled` list seems meant to add tools, and so drops every file tool."""
    inherited = [name for name in _FILE_TOOLS if config.tools.allows(name)]
    for subagent in config.harness.read_settings().subagents:
        tools = subagent.tools
        mentioned = [*(tools.enabled or ()), *tools.blocked]
        if inherited and tools.enabled and not any_matches(mentioned, _FILE_TOOLS):
            yield DoctorCheck.warned(
                "tools",
                f"Subagent {subagent.name!r} has no file tools, since its tools.enabled names none.",
                f"Add those that it needs: {', '.join(inherited)}. If it needs none, put them in its tools.blocked.",
            )


def check_remote_subagents(plan: RunPlan) -> Iterator[DoctorCheck]:
    """Require an address. A server gives its own to the subagents that have none."""
    for subagent in plan.config.harness.read_settings().subagents:
        if subagent.graph_id and subagent.url is None:
            message = f"Without a url, it works only under `deephost serve`, beside {subagent.graph_id!r}."
            fix = "Serve both agents together, or give it the url of that graph's server."
            yield DoctorCheck.failed(f"subagents.{subagent.name}.url", "config_invalid", message, fix)


def check_tools(
    config: FabricConfig, added: Collection[str], *, complete: bool = True
) -> Iterator[DoctorCheck]:
    """Check the lists of every agent. `added` are the names of the tools that are not built in."""
    known = {*built_in_tools(config), *added}
    settings = config.harness.read_settings()
    if any(subagent.graph_id for subagent in settings.subagents):
        known.update(_REMOTE_TASK_TOOLS)
    agents = [("", config.tools, settings.interrupt_on)]
    agents += [(f"Subagent {sub.name!r}: ", sub.tools, sub.interrupt_on) for sub in settings.subagents]
    for name, server in config.mcp.servers.items():  # A server may add these later.
        known.update(f"{MCP_PREFIX}{name}__{tool}" for tool in server.allowed_tools or () if "*" not in tool)
    for prefix, tools, interrupt_on in agents:
        entries = [
            ("tools.enabled", tools.enabled or (), False),
            ("tools.blocked", tools.blocked, True),
            ("interrupt_on", [entry for entry, rule in interrupt_on.items() if rule], True),
            ("interrupt_on", [entry for entry, rule in interrupt_on.items() if not rule], False),
        ]
        for key, names, is_guard in entries:
            yield from check_names(prefix + key, names, known, is_guard=is_guard, complete=complete)
        barred = [name for name in tools.enabled or () if prefix and _is_denied_to_main_agent(name, config)]
        if barred:
            message = f"{prefix}{', '.join(barred)} stays barred, as a subagent can only narrow the main agent's tools."
            yield DoctorCheck.warned("tools", message)
    yield from _check_file_tools(config)
    if "execute" in (config.tools.enabled or ()) and not config.sandbox_provider.has_shell:
        yield DoctorCheck.warned(
            "tools", "'execute' is enabled, but there is no shell.", "Choose an environment.provider."
        )
