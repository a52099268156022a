"""`deephost run`."""

import asyncio
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from deephost import Fabric, FabricConfig, Runtime
from deephost.frontends.cli import options
from deephost.frontends.cli.config.loader import command_line, load_agent
from deephost.frontends.cli.conversation.lifecycle import model_label, open_runtime, runtime_to_resume
from deephost.frontends.cli.conversation.printer import Printer
from deephost.frontends.cli.conversation.turns import Outcome, interrupt_cancels_turn, run_with_approvals
from deephost.frontends.cli.errors import EXIT_CODE_OF_STATUS, CommandError, ExitCode
from deephost.frontends.cli.output.formats import short_id, summarize_args
from deephost.frontends.cli.output.terminal import is_interactive, print_message, print_note, stderr, warn
from deephost.frontends.cli.text_input import read_stdin
from deephost.sdk import ApprovalRules
from deephost.types.interrupts import question_of, read_answer
from deephost.types.layout import WORKSPACE_FOLDER
from deephost.types.results import Approval
from deephost.types.stored import RuntimeInfo


def run(
    config: options.Config,
    text: Annotated[
        str | None, typer.Option("--input", "-i", metavar="TEXT", help="The input. By default, stdin.")
    ] = None,
    attach: options.Attach = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the whole result as JSON.")] = False,
    events: Annotated[bool, typer.Option("--events", help="Print each event as a line of JSON.")] = False,
    resume: options.Resume = None,
    latest: options.Continue = False,
    approve: Annotated[bool, typer.Option("--approve", help="Run the calls that wait for approval.")] = False,
    reject: Annotated[
        bool, typer.Option("--reject", help="Refuse the calls that wait for approval.")
    ] = False,
    reason: Annotated[
        str | None, typer.Option("--reason", metavar="TEXT", help="With --reject: tell the agent why.")
    ] = None,
    answer: Annotated[
        str | None, typer.Option("--answer", metavar="TEXT", help="Answer a graph's interrupt().")
    ] = None,
    model: options.Model = None,
    workspace: options.Workspace = None,
    env_file: options.EnvFile = None,
) -> None:
    """Run one turn and print the answer."""
    if as_json and events:
        raise CommandError("Give --json or --events, not both. The last line of --events is the result.")
    decision = _decision(approve, reject, reason, answer)
    if decision and (text is not None or (resume is None and not latest)):
        option = decision["type"] if answer is None else "answer"
        raise CommandError(f"--{option} goes with --resume ID or --continue, and without --input.")
    if decision and attach:
        raise CommandError("--attach goes with an input, and not with a decision.")
    agent = load_agent(config, env_file=env_file, model=model, workspace=workspace)
    resume_command = partial(command_line, "run", config, model=model, workspace=workspace, env_file=env_file)

    stored = asyncio.run(runtime_to_resume(agent, resume, latest))
    if stored and stored.state == "awaiting_approval":
        if not decision and (text is not None or attach or not is_interactive()):
            if text is not None or attach:
                warn("The input was not sent, as a decision comes first.")
            transcript = asyncio.run(Fabric().read_runtime(agent, stored.runtime_id))
            _print_pending_approvals(
                transcript.turns[-1].approvals, resume_command(resume=short_id(stored.runtime_id))
            )
            raise typer.Exit(ExitCode.AWAITING_APPROVAL)
    elif not decision:
        text = read_stdin() if text is None else text
        if not text.strip():
            raise CommandError("There is no input. Give --input TEXT, or pipe it in. To talk, use chat.")

    request = {} if text is None else {"input": text, "attachments": attach}
    runtime, outcome = asyncio.run(_run(agent, stored, request, decision, Printer(as_json, events)))
    command = resume_command(resume=short_id(runtime.runtime_id))
    if stderr.file.isatty() and outcome.results:
        print_note(f"{outcome.spending} · {model_label(agent)}")
        _print_file_locations(runtime, outcome)
    if outcome.status == "cancelled":
        print_message(("Cancelled.", "yellow"))
    if outcome.status == "awaiting_approval":
        _print_pending_approvals(runtime.approvals, command)
    elif stderr.file.isatty() or outcome.status != "succeeded":
        print_message(("Go on with: ", "dim"), (command, "cyan"), (' -i "..."', "dim"))
    raise typer.Exit(EXIT_CODE_OF_STATUS[outcome.status])


def _decision(approve: bool, reject: bool, reason: str | None, answer: str | None) -> dict[str, Any] | None:
    """Return the decision that `--approve`, `--reject`, `--reason` and `--answer` give, if any."""
    if approve and reject:
        raise CommandError("Give --approve or --reject, not both.")
    if reason is not None and not reject:
        raise CommandError("--reason goes with --reject.")
    if answer is not None:
        if approve or reject:
            raise CommandError("--answer goes without --approve and --reject.")
        return read_answer(answer)
    if reject:
        return {"type": "reject", "message": reason or ""}
    return {"type": "approve"} if approve else None


async def _run(
    agent: FabricConfig,
    stored: RuntimeInfo | None,
    request: dict[str, Any],
    decision: dict[str, Any] | None,
    printer: Printer,
) -> tuple[Runtime, Outcome]:
    """Open the runtime, run the input or the decision to its end, and print the result."""
    async with open_runtime(agent, stored) as runtime:
        if decision:
            if decision["type"] == "respond" and len(runtime.approvals) > 1:
                raise CommandError(
                    "Several questions wait. To answer each, leave out --answer on a terminal."
                )
            request = {"decisions": {approval.id: decision for approval in runtime.approvals}}
        plan = Fabric().plan(agent)
        with interrupt_cancels_turn(lambda: runtime):
            outcome = await run_with_approvals(
                runtime, plan, partial(printer.step, runtime, plan), ApprovalRules(), **request
            )
        if outcome.results:
            printer.finish(outcome.results[-1])
    return runtime, outcome


def _print_file_locations(runtime: Runtime, outcome: Outcome) -> None:
    for result in outcome.results:
        for artifact in result.artifacts.artifacts:
            if artifact.name == "workspace_patch":
                print_message((f"The changes: {artifact.path}", "dim"))
    own = Path(runtime.handle.environment["artifacts"], runtime.runtime_id, WORKSPACE_FOLDER)
    if own.is_dir() and any(own.iterdir()):
        print_message((f"The agent's files: {own}", "dim"))


def _print_pending_approvals(approvals: list[Approval], command: str) -> None:
    questions = [approval for approval in approvals if approval.is_interrupt]
    for approval in questions:
        print_message(("The agent asks: ", "yellow"), question_of(approval))
    if questions:
        print_message(("Answer with: ", "dim"), (f'{command} --answer "..."', "cyan"))
        return
    for approval in approvals:
        print_message(
            ("Waiting for approval: ", "yellow"), (f"{approval.tool} ", "bold"), summarize_args(approval.args)
        )
    print_message(("Decide with: ", "dim"), (f"{command} --approve", "cyan"), (" (or --reject)", "dim"))
