"""Check that each tool name in a config matches a tool. A slip in a guard would leave that tool open."""

from collections.abc import Collection, Iterator

from deephost.types.reports import DoctorCheck
from deephost_config.base import nearest
from deephost_config.root import FabricConfig
from deephost_config.tool_names import MCP_PREFIX, any_matches, is_optional, is_pattern

BUILT_IN_TOOLS = ("ls", "read_file", "write_file", "edit_file", "delete", "glob", "grep", "task", "execute")
_REMOTE_TASK_TOOLS = (
    "start_async_task",
    "check_async_task",
    "update_async_task",
    "cancel_async_task",
    "list_async_tasks",
)
# What other agents call the built-in tools, in lower case and without underscores. Only for error messages.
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
        meant = _meant(entry, known) or _our_name_for(entry, known)
        message = f"{where} names {entry!r}, which matches no tool"
        if_absent = f"If the tool is not always there, write {entry + '?'!r}."
        tools = f"The tools are {', '.join(sorted(known))}."
        # `read_files` may well be a server's tool, while `read_fiel` is nobody's.
        if meant and (complete or meant not in entry):
            message = f"{message}: did you mean {meant!r}?"
            yield DoctorCheck.failed("tools", "config_invalid", message, f"Correct the name. {if_absent}")
        elif complete and is_guard:
            message = f"{message}, so it would guard nothing."
            yield DoctorCheck.failed("tools", "config_invalid", message, f"{tools} {if_absent}")
        elif complete:
            yield DoctorCheck.warned("tools", f"{message}.", tools)
        elif meant:
            message = f"{message} but perhaps a server's: did you mean {meant!r}?"
            fix = "A live check lists the tools of the MCP servers."
            yield DoctorCheck.warned("tools", message, fix)


def _our_name_for(entry: str, known: Collection[str]) -> str | None:
    """The built-in tool that does the job of another product's, such as `execute` for `Bash(rm:*)`."""
    theirs = entry.partition("(")[0].strip().lower().replace("_", "")
    for ours, others in _OTHER_PRODUCTS_NAMES.items():
        if ours in known and theirs in (ours.replace("_", ""), *others):
            return ours
    return None


def _meant(entry: str, known: Collection[str]) -> str | None:
    """The entry that this one is a slip for."""
    if entry.startswith(MCP_PREFIX):
        # Part by part, as the long start that they share would make all of a server's tools look alike.
        server, separator, tool = entry.removeprefix(MCP_PREFIX).partition("__")
        pairs = [
            name.removeprefix(MCP_PREFIX).partition("__") for name in known if name.startswith(MCP_PREFIX)
        ]
        if tools := [other_tool for other, _, other_tool in pairs if other == server]:
            meant = _meant(tool, tools)
            return meant and f"{MCP_PREFIX}{server}__{meant}"
        meant = _meant(server, {other for other, _, _ in pairs})
        return meant and f"{MCP_PREFIX}{meant}{separator}{tool}"
    if is_pattern(entry):
        tries = (entry.lower(), entry.replace("-", "_"), entry.replace(".*", "*"))
        return next((pattern for pattern in tries if any_matches([pattern], known)), None)
    return nearest(entry, known, 0.85) or next(
        (tool for tool in known if sorted(tool) == sorted(entry)), None
    )


def _stays_barred(entry: str, config: FabricConfig) -> bool:
    """Not for an entry that the main agent's lists may allow under another spelling."""
    if entry in BUILT_IN_TOOLS:
        return not config.tools.allows(entry)
    return any_matches(config.tools.blocked, [entry])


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
        if barred := [name for name in tools.enabled or () if prefix and _stays_barred(name, config)]:
            message = f"{prefix}{', '.join(barred)} stays barred, as a subagent can only narrow the main agent's tools."
            yield DoctorCheck.warned("tools", message)
    if "execute" in (config.tools.enabled or ()) and not config.sandbox_provider.has_shell:
        yield DoctorCheck.warned(
            "tools", "'execute' is enabled, but there is no shell.", "Choose an environment.provider."
        )
