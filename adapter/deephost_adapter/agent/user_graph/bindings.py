"""Decides which keys of a config reach a user's graph, and refuses the others by name."""

from collections.abc import Collection, Iterator

from deephost.types.reports import DoctorCheck
from deephost_config.root import FabricConfig

KEY = "extensions.graph"
_GAINS = {
    "model": "the config's model",
    "tools": "MCP servers and the config's tools",
    "backend": "the sandbox and path permissions",
    "middleware": "loop detection, steering in mid-turn, and the hiding of blocked tools",
}


def check_bindings(
    config: FabricConfig, takes: Collection[str], has_functions: bool
) -> Iterator[DoctorCheck]:
    """Fail each key that needs a parameter which the graph's function does not take."""
    for key, needs in _needs(config, has_functions):
        missing = [name for name in needs if name not in takes]
        if missing:
            arguments = ", ".join(f"{name}={name}" for name in missing)
            yield DoctorCheck.failed(
                key,
                "config_invalid",
                f"{key} cannot reach {config.extensions.graph}, which takes no {' or '.join(missing)}.",
                f"Remove it, or name a function of {', '.join(missing)} that passes "
                f"{arguments} to create_deep_agent.",
            )
    if "model" in takes and not config.models:
        message = f"{config.extensions.graph} takes a model, and the config has none."
        yield DoctorCheck.failed("models", "config_invalid", message, "Add models.default.")


def _needs(config: FabricConfig, has_functions: bool) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Yield each key that is set, with the parameters through which it reaches the graph."""
    settings = config.harness.read_settings()
    section = "harness.settings.deepagents"
    loops = config.runtime.loop_detection
    rules = [
        # A role with a price is of use without the parameter: it prices the graph's own calls of that model.
        ("models", any(not model.price for model in config.models.values()), "model"),
        ("mcp", config.mcp.servers, "tools"),
        ("extensions.tools", config.extensions.tools, "tools"),
        ("tools=", has_functions, "tools"),
        ("environment.provider", config.environment_provider != "local", "backend"),
        (f"{section}.permissions", settings.permissions, "backend"),
        (f"{section}.user_memory", settings.user_memory, "backend middleware"),
        (f"{section}.memory", settings.memory, "backend middleware"),
        ("skills", config.skills.paths, "backend middleware"),
        ("extensions.middleware", config.extensions.middleware, "middleware"),
        (f"{section}.todos", settings.todos, "middleware"),
        ("runtime.loop_detection", loops.enabled and loops != type(loops)(), "middleware"),
        ("telemetry.providers.relay", "relay" in config.telemetry.providers, "middleware"),
    ]
    return ((key, tuple(needs.split())) for key, is_set, needs in rules if is_set)


def describe_bindings(reference: str, takes: Collection[str], has_tool_node: bool) -> Iterator[DoctorCheck]:
    """Say what the graph gets from deephost, and what it does not."""
    gets = ["checkpoints, the store, deadlines, usage, budgets, redaction and telemetry"]
    gets += [gain for name, gain in _GAINS.items() if name in takes]
    lacks = [f"{gain} (it takes no `{name}`)" for name, gain in _GAINS.items() if name not in takes]
    tools = "tool events, the tools policy, approvals and undo"
    if has_tool_node:
        gets.append(tools)
    else:
        lacks.append(f"{tools} (it has no ToolNode)")
    retries = "deephost's retries of model calls"
    if "model" in takes and "middleware" in takes:
        gets.append(retries)
    else:
        lacks.append(f"{retries} (they need `model` and `middleware`)")
    yield DoctorCheck.passed(f"{KEY}.gets", f"{reference} gets {'; '.join(gets)}.")
    yield DoctorCheck.passed(f"{KEY}.lacks", f"It does not get {'; '.join([*lacks, 'compact()'])}.")
