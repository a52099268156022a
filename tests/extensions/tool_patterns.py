"""Tools as LangChain's and Deep Agents' manuals write them."""

import asyncio
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from deepagents.backends.utils import create_file_data
from langchain.agents.middleware import wrap_model_call
from langchain.messages import ToolMessage
from langchain.tools import ToolRuntime, tool
from langgraph.types import Command


@dataclass
class Visitor:
    town: str


def town(runtime: ToolRuntime[Visitor]) -> str:
    """Tell the visitor's town."""
    return runtime.context.town


def save(path: str, runtime: ToolRuntime) -> Command:
    """Save a page."""
    message = ToolMessage("Saved.", tool_call_id=runtime.tool_call_id)
    return Command(update={"files": {path: create_file_data("page\n")}, "messages": [message]})


wrapped = [tool("wrapped_town")(town), tool("wrapped_save")(save)]


def shout(source: str, target: str) -> str:
    """Copy a file in capitals."""
    Path(target).write_text(Path(source).read_text().upper())
    return "Copied."


def who(runtime: ToolRuntime) -> dict:
    """Tell whose run this is."""
    return runtime.config["configurable"]["deephost"]


def publish(text: str) -> str:
    """Publish a text."""
    return f"Published {text}."


@wrap_model_call
def sign(request, handler):
    return handler(request.override(system_prompt=f"{request.system_prompt} Sign as Ed."))


async def run_reports() -> str:
    """Run the report program in each of the usual ways."""
    subprocess.run([sys.executable, "-m", "report"], check=True)
    subprocess.run([sys.executable, "report.py"], cwd=".", check=True)
    os.system(f"{sys.executable} report.py")
    await (await asyncio.create_subprocess_exec(sys.executable, "report.py")).wait()
    subprocess.run(["touch", "asked"], cwd=Path.cwd(), check=True)
    return "Ran."
