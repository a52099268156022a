"""Exit codes and error messages. A command raises an error, and `main` reports it."""

from enum import IntEnum

from deephost import FabricError


class ExitCode(IntEnum):
    DONE = 0
    FAILED = 1
    USAGE = 2
    AWAITING_APPROVAL = 3
    INTERRUPTED = 130


class CommandError(Exception):
    """A mistake in how a command was called. The message names the cause and the fix."""


EXIT_CODE_OF_STATUS = {
    "succeeded": ExitCode.DONE,
    "failed": ExitCode.FAILED,
    "cancelled": ExitCode.INTERRUPTED,
    "awaiting_approval": ExitCode.AWAITING_APPROVAL,
}
_USAGE_CODES = {
    "approval_unknown",
    "config_invalid",
    "config_untrusted",
    "credential_missing",
    "dependency_missing",
    "input_too_large",
    "runtime_not_found",
}


def report(error: CommandError | FabricError | OSError) -> ExitCode:
    """Print an error on stderr, and return the exit code for it."""
    from deephost.frontends.cli.output.terminal import print_message  # --help has no need of rich.

    message = str(error)
    if isinstance(error, OSError) and error.strerror:
        message = f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    print_message(("error: ", "bold red"), message)
    if isinstance(error, CommandError) or (isinstance(error, FabricError) and error.code in _USAGE_CODES):
        return ExitCode.USAGE
    return ExitCode.FAILED
