"""Pieces of configs that many tests share."""

import sys
from pathlib import Path

KEY = "sk-test-0123456789abcdef"
MCP_SERVER = str(Path(__file__).with_name("mcp_server.py"))


def stdio_server(**fields):
    return {"command": sys.executable, "args": [MCP_SERVER], **fields}


def deepagents(**settings):
    """The value of `harness` for these Deep Agents settings."""
    return {"settings": {"deepagents": settings}}


def subagent(name, **fields):
    return {"name": name, "description": f"The {name}.", "system_prompt": f"You are the {name}.", **fields}


def write_skill(folder, description="Does a thing."):
    folder.mkdir(parents=True)
    (folder / "SKILL.md").write_text(
        f"---\nname: {folder.name}\ndescription: {description}\n---\nThe steps.\n"
    )
    return folder


def tool_results(result):
    """The text of each tool message in a result's conversation."""
    contents = [message["content"] for message in result.output.messages if message["role"] == "tool"]
    return [text if isinstance(text, str) else "".join(block["text"] for block in text) for text in contents]
