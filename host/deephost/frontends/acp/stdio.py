"""Serves the protocol on stdin and stdout until the editor disconnects."""

import os
import sys
from contextlib import redirect_stdout

import acp

from deephost.frontends.acp.agent import ConfigFor, EditorAgent


async def serve(config_for: ConfigFor) -> None:
    # Reserve stdout for the protocol. Whatever a library or a child process prints goes to stderr.
    protocol = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    with redirect_stdout(protocol):
        reader, writer = await acp.stdio_streams()
    agent = EditorAgent(config_for)
    try:
        # The SDK's type lists every optional method. It answers those that an agent lacks with an error.
        await acp.run_agent(agent, writer, reader)  # type: ignore[arg-type]
    finally:
        await agent.close_all()
