"""Check a command that the caller wants run in the sandbox."""

import math

from deephost.process import wire
from deephost.resolve.redaction.redactor import Redactor
from deephost.types.errors import FabricCapabilityError, error_for
from deephost.types.reports import RunPlan
from deephost_config.sandboxes import ShellSettings

_LONGEST_SECONDS = 3600


def make_command(plan: RunPlan, command: str, timeout_seconds: int | None) -> wire.Execute:
    if not plan.config.sandbox_provider.has_shell:
        message = 'There is no shell to run a command in. Set environment.provider, to "bubblewrap" for one.'
        raise FabricCapabilityError(message, stage="invoke", code="sandbox_unavailable")
    if not isinstance(command, str) or not command.strip() or "\0" in command:
        raise error_for("config_invalid", "The command must be text without a NUL character.", stage="invoke")
    if timeout_seconds is None:
        default = ShellSettings().command_timeout_seconds
        timeout_seconds = plan.config.environment.settings.get("command_timeout_seconds") or default
    elif not isinstance(timeout_seconds, int | float) or not 0 < timeout_seconds <= _LONGEST_SECONDS:
        message = f"timeout_seconds must be over 0 and at most {_LONGEST_SECONDS}."
        raise error_for("config_invalid", message, stage="invoke")
    return wire.Execute(command=Redactor().text(command), timeout_seconds=math.ceil(timeout_seconds))
