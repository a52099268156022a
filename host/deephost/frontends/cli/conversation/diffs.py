"""Renders changes to files as coloured lines."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from rich.text import Text

from deephost import RunPlan, RunResult
from deephost.frontends.cli.output.formats import pluralize
from deephost.frontends.cli.output.patches import STYLES, parse_patch
from deephost.frontends.cli.output.terminal import styled
from deephost.sdk import diff_hunks
from deephost.types.events import ToolStartEvent
from deephost.types.patch import Patch
from deephost_config.sandbox_paths import workspace_root

_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}
_MAX_DIFF_BYTES = 1024 * 1024


def diff_lines(before: str, after: str) -> list[Text]:
    """Return the coloured hunks of a unified diff. A missing final newline does not count as a change."""
    lines = []
    for raw in diff_hunks(_as_file(before), _as_file(after)):
        line = raw.decode("utf-8", "surrogatepass").removesuffix("\n").removesuffix("\r")
        lines.append(styled((line, _DIFF_STYLES.get(line[0], "dim"))))
    return lines


def _as_file(text: str) -> bytes:
    if text and not text.endswith("\n"):
        text += "\n"
    return text.encode("utf-8", "surrogatepass")  # A model's JSON can hold a lone surrogate.


def patch_lines(patch: bytes) -> Iterator[Text]:
    return (styled((line, STYLES[kind])) for kind, line in parse_patch(patch))


def patch_summary(patch: Patch) -> list[Text]:
    """Return the totals, a line for each file with its added and removed lines, and what the patch leaves out."""
    counts: dict[str, Counter[str]] = {}
    for kind, line in parse_patch(patch.data):
        if kind == "file":
            of_file = counts.setdefault(line, Counter())
        else:
            of_file[kind] += 1

    def changed_lines(count: Counter[str]) -> Text:
        return styled((f"+{count['added']:,}", "green"), " ", (f"-{count['removed']:,}", "red"))

    total = changed_lines(sum(counts.values(), Counter()))
    lines = [styled((f"{pluralize(len(patch.files), 'file')} changed  ", "bold"), total)]
    for path, status in patch.files.items():
        lines.append(styled((f"  {status} ", "dim"), f"{path}  ", changed_lines(counts.get(path, Counter()))))
    for path, reason in patch.left_out.items():
        lines.append(styled((f"  Left out {path}: {reason}.", "dim")))
    return [*lines, Text()] if patch.data else lines


def current_text(path: str, plan: RunPlan) -> str | None:
    """Return a file's present text, or None unless it is a small text file that the agent can read in the workspace."""
    if plan.workspace is None:
        return None
    with suppress(OSError, ValueError, RuntimeError):
        root = workspace_root(plan.config, plan.workspace)
        file = (plan.workspace / Path(root, path).relative_to(root)).resolve()
        reachable = file.is_relative_to(plan.workspace) and not file.is_relative_to(plan.artifacts)
        if reachable and file.is_file() and file.stat().st_size <= _MAX_DIFF_BYTES:
            return file.read_text(encoding="utf-8")
    return None


class Edits:
    """Tracks which of a turn's changes have been shown.

    Edits and writes show at once, and the rest from its patch.
    """

    def __init__(self, plan: RunPlan) -> None:
        self._plan = plan
        self._shown: set[str] = set()

    def diff_for_call(self, call: ToolStartEvent, replaced: str | None) -> list[Text]:
        """Return the diff of an `edit_file` or `write_file` call. `replaced` is what a write overwrote."""
        match call.tool, call.args:
            case "edit_file", {"file_path": str(path), "old_string": str(old), "new_string": str(new)}:
                self._shown.add(path)
                after = current_text(path, self._plan)
                if after and new and after.count(new) == 1:
                    return diff_lines(after.replace(new, old), after)
                return diff_lines(old, new)[1:]  # No hunk header: the position is unknown.
            case "write_file", {"file_path": str(path), "content": str(content)}:
                if replaced != "":  # If it is "", only the patch has the old content.
                    self._shown.add(path)
                return diff_lines(replaced, content) if replaced else diff_lines("", content)[1:]
        return []

    def remaining_diffs(self, result: RunResult) -> list[Text]:
        """Return the parts of a turn's patch for the files that have not been shown yet."""
        patch = b""
        lines = []
        for artifact in result.artifacts.artifacts:
            if artifact.name == "workspace_patch":
                with suppress(OSError), artifact.path.open("rb") as file:
                    patch = file.read(_MAX_DIFF_BYTES)
        for part in (b"\n" + patch).split(b"\ndiff --git ")[1:]:
            name, *rest = patch_lines(b"diff --git " + part)
            if not any(_same_file(name.plain, path) for path in self._shown):
                lines += [name, *rest]
        self._shown = set()
        return lines


def _same_file(first: str, second: str) -> bool:
    """Compare paths by their ends, since a patch's start at the repository and a tool's at the agent's root."""
    shorter, longer = sorted((f"/{path.lstrip('/')}" for path in (first, second)), key=len)
    return longer.endswith(shorter)
