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
    | {"mocha", "rspec", "vitest"}
)
"""Programs that are approved with any arguments."""
_SCRIPT_RUNNERS = frozenset({"bun", "npm", "pnpm", "yarn"})
_WITH_SUBCOMMANDS = (
    _SCRIPT_RUNNERS
    | {"bundle", "cargo", "docker", "dotnet", "gh", "git", "go", "gradle", "gradlew", "just", "kubectl"}
    | {"make", "mvn", "mvnw", "pdm", "pip", "pip3", "podman", "poetry", "ruff", "uv"}
)
"""Programs whose second word is a subcommand. In any other it may be a file, a database or a program."""
_GROUPS = {
    "docker": {"buildx", "compose", "container", "context", "image", "network", "system", "volume"},
    "git": {"lfs", "notes", "reflog", "remote", "stash", "submodule", "worktree"},
    "go": {"mod", "tool", "work"},
    "npm": {"cache"},
    "pip": {"cache"},
    "poetry": {"cache", "env", "self"},
    "uv": {"cache", "pip", "python", "tool"},
}
"""Subcommands that have subcommands of their own."""
_WITH_TWO_LEVELS = ("gh", "kubectl", "podman")
_NEVER_WIDENED = frozenset(
    {"branch", "checkout", "clean", "clear", "config", "delete", "down", "drop", "prune", "push", "remove"}
    | {"reset", "restore", "rimraf", "rm", "rmi", "switch", "tag"}
    | {"api", "bisect", "dlx", "exec", "foreach", "node", "rebase", "run", "x"}
)
"""Subcommands that, with other arguments, discard work or run any program."""
_HARMFUL_OPTION = re.compile(
    r"--?(basetemp|out(put|-?dir|-?file)?|junit-?xml|(log|output|result)-file|(cache|target)-(dir|location)"
    r"|(tool)?exec|eval|ext-diff|open-files[a-z-]*|(upload|receive)-pack|override-ini|force|amend)(=.*)?",
    re.IGNORECASE | re.DOTALL,
)
"""Options that write to a path that they name, run another program, or discard work."""
_HARMFUL_LETTER = {"eslint": "o", "git": "O", "go": "o", "pytest": "o", "ruff": "o"}
"""The short forms of those options, by program."""
_RUNNERS = ("npx", "uvx", "bunx")
_RUNNING_SUBCOMMANDS = ("bundle exec", "npm exec", "pdm run", "pnpm exec", "poetry run", "uv run")


class Rule(NamedTuple):
    """A tool, the first words of a command, or one whole command line."""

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
    """Return the rules that a call needs: one for its tool, its whole line, or each command in it."""
    if approval.tool != "execute":
        return [Rule("tool", approval.tool)]
    line = str(approval.args.get("command"))
    prefixes = [_prefix(words) for words in split_commands(line) or ()]
    if not prefixes or None in prefixes:
        # What `rm -rf *` or `xargs rm` does depends on the `cd` or the pipe before it.
        return [Rule("exact", line)]
    return [Rule("prefix", " ".join(prefix)) for prefix in prefixes if prefix]


def _prefix(words: list[str]) -> list[str] | None:
    """Return the words that name a command's program and subcommand, or None if they cannot be told."""
    if not words:
        return None
    program = posixpath.basename(words[0])
    if any(_is_harmful_option(program, word) for word in words[1:]):
        return None
    second = words[1] if len(words) > 1 else ""
    if _ASSIGNMENT.match(words[0]) or program in _RUNNERS:
        return _with_inner_command(words, 1)
    if program in _WITHOUT_SUBCOMMANDS:
        return words[:1]
    if _PYTHON.fullmatch(program):
        return _with_inner_command(words, 2) if second == "-m" else None
    if f"{program} {second}" in _RUNNING_SUBCOMMANDS:
        return _with_inner_command(words, 2)
    if program not in _WITH_SUBCOMMANDS:
        return None
    if program in _SCRIPT_RUNNERS and second == "run":
        return _with_subcommands(words, 2, 1)
    is_group = program in _WITH_TWO_LEVELS or second in _GROUPS.get(program, ())
    return _with_subcommands(words, 1, 2 if is_group else 1)


def _is_harmful_option(program: str, word: str) -> bool:
    letter = _HARMFUL_LETTER.get(program)
    return bool(_HARMFUL_OPTION.fullmatch(word) or (letter and re.match(f"-[A-Za-z]*{letter}", word)))


def _with_subcommands(words: list[str], start: int, count: int) -> list[str] | None:
    """Return the prefix of a command that has `count` subcommands from `start` on."""
    names = words[start : start + count]
    if len(names) < count or not all(map(_SUBCOMMAND.fullmatch, names)) or _NEVER_WIDENED.intersection(names):
        return None
    return words[: start + count]


def _with_inner_command(words: list[str], start: int) -> list[str] | None:
    """Return the prefix of a command such as `uv run pytest`, whose words from `start` on are another."""
    inner = _prefix(words[start:])
    return [*words[:start], *inner] if inner else None
