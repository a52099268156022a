"""`deephost chat`."""

import asyncio
from typing import Annotated

import typer

from deephost.frontends.cli import options
from deephost.frontends.cli.config.loader import load_agent
from deephost.frontends.cli.conversation.lifecycle import runtime_to_resume
from deephost.frontends.cli.errors import CommandError
from deephost.frontends.cli.output.terminal import is_interactive, stdout


def chat(
    config: options.Config,
    message: Annotated[
        str | None, typer.Argument(metavar="MESSAGE", help="Begin with this message. Put it in quotes.")
    ] = None,
    attach: options.Attach = None,
    resume: options.Resume = None,
    latest: options.Continue = False,
    model: options.Model = None,
    workspace: options.Workspace = None,
    env_file: options.EnvFile = None,
) -> None:
    """Talk with the agent."""
    agent = load_agent(config, env_file=env_file, model=model, workspace=workspace)
    if not (is_interactive() and stdout.file.isatty()):
        raise CommandError("chat needs a terminal. In a script or a pipe, use: deephost run")
    from deephost.frontends.cli.chat.repl import run_chat
    from deephost.frontends.cli.chat.session import ChatSession

    stored = asyncio.run(runtime_to_resume(agent, resume, latest))
    session = ChatSession(config, agent, model=model, workspace=workspace, env_file=env_file)
    session.attachments += attach or ()
    asyncio.run(run_chat(session, stored, message))
