"""Runs an input through its approvals until it ends."""

import asyncio
import signal
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from deephost import FabricError, RunPlan, RunResult, Runtime, RunUsage
from deephost.frontends.cli.output.formats import format_usage, pluralize
from deephost.frontends.cli.output.terminal import is_interactive, print_message, warn
from deephost.sdk import ApprovalRules

Step = Callable[..., Awaitable[RunResult]]
"""Runs and shows one turn, given `input=` or `decisions=`."""


@dataclass
class Outcome:
    """The results of one input, and its final status."""

    status: str = "awaiting_approval"
    results: list[RunResult] = field(default_factory=list)
    """One for the input, and one more for each round of decisions."""

    @property
    def spending(self) -> str:
        """One line with the usage and the number of changed files."""
        usage = RunUsage.total(result.usage for result in self.results)
        text = format_usage(usage, sum(result.metadata["seconds"] for result in self.results))
        # A patch is left for each turn that changed the workspace.
        changed: set[bytes] = set()
        for result in self.results:
            for artifact in result.artifacts.artifacts:
                if artifact.name == "workspace_status" and artifact.path.is_file():
                    lines = artifact.path.read_bytes().splitlines()
                    changed.update(line.partition(b"\t")[2] for line in lines)
        return f"{text} · {pluralize(len(changed), 'file')} changed" if changed else text

    def add(self, result: RunResult) -> None:
        """Record a result, and print its warnings and error."""
        self.status = result.status
        self.results.append(result)
        for warning in result.warnings:
            warn(warning)
        if result.error:
            print_message((f"error ({result.error.code}): ", "bold red"), result.error.message)


async def run_with_approvals(
    runtime: Runtime, plan: RunPlan, step: Step, always: ApprovalRules, **request: Any
) -> Outcome:
    """Run a request, then prompt for each round of approvals.

    With no `request`, start at the pending approvals. They stay pending if the user does not decide.
    """
    outcome = Outcome()
    if request:
        outcome.add(await step(**request))
    while runtime.approvals and is_interactive():
        from deephost.frontends.cli.conversation.approvals import ask_decisions

        try:
            outcome.add(await step(decisions=await ask_decisions(runtime.approvals, plan, always)))
        except EOFError:
            break
        except KeyboardInterrupt:
            await runtime.cancel()
        except FabricError as error:
            always.clear()  # Otherwise a refused decision would be sent again forever.
            if error.code != "approval_unknown":
                raise
            print_message((error.message, "red"))  # An edit that the tool's schema refuses.
    if outcome.status == "awaiting_approval" and not runtime.approvals:
        outcome.status = "cancelled"
    return outcome


@contextmanager
def interrupt_cancels_turn(current: Callable[[], Runtime]) -> Iterator[None]:
    """Make Ctrl-C cancel the current turn, instead of ending the program."""
    loop = asyncio.get_running_loop()
    cancels = []  # The loop keeps only weak references to tasks.
    previous = signal.getsignal(signal.SIGINT)
    loop.add_signal_handler(signal.SIGINT, lambda: cancels.append(loop.create_task(current().cancel())))
    try:
        yield
    finally:
        loop.remove_signal_handler(signal.SIGINT)
        signal.signal(signal.SIGINT, previous)
