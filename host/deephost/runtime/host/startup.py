"""What a host needs in order to start, and waiting for its first reply."""

from deephost.process import wire
from deephost.process.handle import BOOT_SECONDS, HostProcess
from deephost.resolve.checks.environment import setup_seconds
from deephost.resolve.checks.telemetry import telemetry_modules
from deephost.resolve.extensions.libraries import COMMON_CLIENTS, model_clients
from deephost.types.errors import error_for
from deephost.types.record import freeze
from deephost.types.reports import RunPlan
from deephost.types.results import Message
from deephost_config.providers import default_api


def features_of(plan: RunPlan) -> list[str]:
    """List the modules that the template should have loaded for this config."""
    config = plan.config
    modules = {"langchain_core", *model_clients(plan) & COMMON_CLIENTS}
    for model in config.models_in_use().values():
        if (model.api or default_api(model.traits, model.endpoint)) == "responses":
            modules.update(("openai.resources.responses.responses", "openai.types.responses"))
    modules.add(config.sandbox_provider.module)
    if "langchain_anthropic" in modules or ("langchain_openai" in modules and config.extensions.graph):
        modules.add("httpcore2")  # These clients would each load the certificates.
    if config.mcp.servers:
        modules.add("deephost_adapter.mcp.servers")
    if config.harness.read_settings().holds_schema:
        modules.add("jsonschema")
    return [*sorted(modules), *telemetry_modules(config)]


def start_seconds(plan: RunPlan) -> float:
    """Return how long a host may take to start."""
    servers = max((server.timeout_seconds for server in plan.config.mcp.servers.values()), default=0)
    return 5 * BOOT_SECONDS + servers + setup_seconds(plan.config)


async def await_reply(host: HostProcess, seconds: float, history: list[Message]) -> wire.Reply:
    """Wait for the reply to a start, an inspection or a closing of calls. Raises if the host fails."""
    try:
        reply = await host.receive(seconds)
        while isinstance(reply, wire.History | wire.Alive):
            if isinstance(reply, wire.History):
                apply_history(reply, history)
            reply = await host.receive(seconds)
    except EOFError:
        raise error_for("host_start_failed", f"The host ended while starting {await host.kill(1)}") from None
    except TimeoutError:
        raise error_for("host_start_failed", f"The host gave no answer in time {await host.kill()}") from None
    if isinstance(reply, wire.Failed):
        error = reply.error
        log = (await host.kill(1)).log.strip()
        message = error.message
        if log and error.code in ("mcp_start_failed", "host_start_failed"):
            message += f"\nThe host's log ends:\n{log}"
        raise error_for(error.code, message, retryable=error.retryable, **error.metadata)
    return reply


def apply_history(change: wire.History, history: list[Message]) -> None:
    """Update `history` in place with a change that the host reported."""
    if change.keep > len(history):
        message = "The runtime's journal lacks turns that its checkpoints have. Restore both from one backup."
        raise error_for("state_unreadable", message)
    # Unchanged messages stay the same objects, so comparing them with the journal's is quick.
    same = wire.shared_length(history[change.keep :], change.messages)
    history[change.keep + same :] = map(freeze, change.messages[same:])
