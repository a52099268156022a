"""Decides which later calls a user's "always" covers."""

import posixpath
import re
from typing import Literal, NamedTuple

from deephost.system.shell import split_commands
from deephost.types.results import Approval

_SUBCOMMAND = re.compile(r"[a-z][a-z0-9:_-]*")
_ASSIGNMENT = re.compile(r"\w+\+?=")
_PYTHON = re.compile(r"python[\d.]*")
_WITHOUT_SUBCOMMANDS = frozenset(
    {"cat", "cd", "cut", "date", "diff", "du", "echo", "grep", "head", "ls", "mkdir", "pwd", "tail", "wc"}
    | {"black", "eslint", "flake8", "jest", "mypy", "prettier", "pyright", "pytest", "tsc", "unittest"}
)
"""Programs that are approved with any arguments. Any other may have a subcommand after its options."""
_NEVER_WIDENED = frozenset(
    {"chmod", "chown", "cp", "curl", "dd", "kill", "ln", "mv", "rm", "rmdir", "rsync", "scp", "tee", "wget"}
    | {"awk", "bash", "builtin", "busybox", "command", "dash", "doas", "env", "eval", "exec", "find", "nice"}
    | {
        "nohup",
        "sed",
        "setsid",
        "sh",
        "ssh",
        "su",
        "sudo",
        "time",
        "timeout",
        "trap",
        "watch",
        "xargs",
        "zsh",
    }
)
"""Programs that overwrite what their arguments name, or run them."""
_RUNNERS = ("npx", "uvx", "bunx")
_RUNNING_SUBCOMMANDS = ("run", "exec", "dlx", "x")
_WITH_TWO_LEVELS = ("aws", "az", "docker", "gcloud", "gh", "kubectl", "podman", "uv")


class Rule(NamedTuple):
    """A tool, the first words of a command, or one whole command."""

    kind: Literal["tool", "prefix", "exact"]
    text: str

    def __str__(self) -> str:
        if self.kind == "tool":
            return f"every call of {self.text}"
        return f"`{self.text}` with any arguments" if self.kind == "prefix" else f"exactly `{self.text}`"


class ApprovalRules:
    """What the user has approved for the rest of a conversation."""

    def __init__(self) -> None:
        self.rules: list[Rule] = []

    def covers(self, approval: Approval) -> bool:
        return "approve" in approval.allowed_decisions and not self._missing(approval)

    def describe(self, approval: Approval) -> str:
        """Say what `add` would newly allow."""
        return ", and ".join(map(str, self._missing(approval)))

    def add(self, approval: Approval) -> None:
        self.rules += self._missing(approval)

    def clear(self) -> None:
        self.rules.clear()

    def _missing(self, approval: Approval) -> list[Rule]:
        return [rule for rule in dict.fromkeys(_rules_for(approval)) if rule not in self.rules]


def _rules_for(approval: Approval) -> list[Rule]:
    """Return the rules that a call needs: one for its tool, or one for each command in its line."""
    if approval.tool != "execute":
        return [Rule("tool", approval.tool)]
    line = str(approval.args.get("command"))
    commands = split_commands(line)
    if commands is None:
        return [Rule("exact", line)]
    rules = []
    for words in commands:
        prefix = _prefix(words)
        rules.append(Rule("prefix", " ".join(prefix)) if prefix else Rule("exact", " ".join(words)))
    return rules


def _prefix(words: list[str]) -> list[str] | None:
    """Return the words that name a command's program and subcommand, or None if they cannot be told."""
    if not words:
        return None
    program = posixpath.basename(words[0])
    second = words[1] if len(words) > 1 else ""
    if _ASSIGNMENT.match(words[0]) or program in _RUNNERS:
        return _with_inner_command(words, 1)
    if not re.fullmatch(r"\w[\w.+-]*", program) or program in _NEVER_WIDENED:
        return None
    if program in _WITHOUT_SUBCOMMANDS:
        return words[:1]
    if _PYTHON.fullmatch(program):
        return _with_inner_command(words, 2) if second == "-m" else None
    if not _SUBCOMMAND.fullmatch(second):
        return None
    if second in _RUNNING_SUBCOMMANDS:
        return _with_inner_command(words, 2)
    if program in _WITH_TWO_LEVELS:
        return _with_inner_command(words, 1)
    return words[:2]


def _with_inner_command(words: list[str], start: int) -> list[str] | None:
    """Return the prefix of a command such as `uv run pytest`, whose words from `start` on are another."""
    inner = _prefix(words[start:])
    return [*words[:start], *inner] if inner else None
