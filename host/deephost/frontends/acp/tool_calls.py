"""Describes tool calls for an editor: their titles, locations and diffs."""

from collections.abc import Mapping
from typing import Any

from acp import schema

from deephost.frontends.acp.workspace import EditorWorkspace

# Each built-in tool's kind, and the argument that says most about a call.
_TOOLS = {
    "ls": ("read", "path"),
    "read_file": ("read", "file_path"),
    "write_file": ("edit", "file_path"),
    "edit_file": ("edit", "file_path"),
    "delete": ("delete", "file_path"),
    "glob": ("search", "pattern"),
    "grep": ("search", "pattern"),
    "execute": ("execute", "command"),
    "task": ("think", "description"),
    "write_todos": ("think", ""),
}
_MAX_TITLE_LENGTH = 200


def call_fields(
    tool: str, args: Mapping[str, Any], folder: EditorWorkspace, agent: str = "main"
) -> dict[str, Any]:
    """The fields that a tool call, its updates and its permission request share."""
    kind, key = _TOOLS.get(tool, ("other", ""))
    subject = str(args.get(key, ""))
    prefix = "" if agent == "main" else f"{agent}:"
    title = " ".join(f"{prefix} {tool} {subject}".split())
    file = folder.editor_path(subject) if key == "file_path" and subject else None
    return {
        "title": title if len(title) <= _MAX_TITLE_LENGTH else f"{title[:_MAX_TITLE_LENGTH]}…",
        "kind": kind,
        "raw_input": dict(args),
        "locations": [schema.ToolCallLocation(path=str(file))] if file else [],
    }


def diff_content(
    tool: str, args: Mapping[str, Any], folder: EditorWorkspace, *, before: str | None = None
) -> list[schema.FileEditToolCallContent]:
    """Return the diff of an edit or a write: of the whole file if `before` is known, or else of the replaced text."""
    match tool, args:
        case "edit_file", {"file_path": str(path), "old_string": str(old), "new_string": str(new)}:
            if before and old and old in before:
                new = before.replace(old, new, -1 if args.get("replace_all") else 1)
            else:
                before = old
        case "write_file", {"file_path": str(path), "content": str(new)}:
            pass
        case _:
            return []
    shown = str(folder.editor_path(path) or path)
    return [schema.FileEditToolCallContent(path=shown, old_text=before, new_text=new)]


def code_block(text: str) -> list[schema.ContentToolCallContent]:
    """Wrap text in a Markdown fence that nothing in it can close, since editors render content as Markdown."""
    fence = "```"
    while fence in text:
        fence *= 2
    block = schema.TextContentBlock(text=f"{fence}\n{text.rstrip()}\n{fence}")
    return [schema.ContentToolCallContent(content=block)] if text.strip() else []
