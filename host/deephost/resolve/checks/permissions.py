"""Check that each `permissions` rule can take effect. One that cannot would leave its files unprotected."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from deephost.types.reports import DoctorCheck, RunPlan
from deephost_config.base import nearest
from deephost_config.permissions import PermissionConfig

_WILDCARD = re.compile(r"[*?\[{]")
_NEVER_MATCHES = re.compile(r"//|/\.(/|$)|\\\w|\s$|\$\{|\$[A-Z]|\$$|,\s*/")
_SANDBOX_WORKSPACE = "/workspace"


def check_permissions(plan: RunPlan) -> Iterator[DoctorCheck]:
    settings = plan.config.harness.read_settings()
    agents = [("permissions", settings.permissions)]
    agents += [(f"Subagent {sub.name!r}: permissions", sub.permissions) for sub in settings.subagents]
    for where, rules in agents:
        for fault, fix in _faults(rules, plan):
            yield DoctorCheck.failed("permissions", "config_invalid", f"{where}: {fault}", fix)


def _faults(rules: Sequence[PermissionConfig], plan: RunPlan) -> Iterator[tuple[str, str]]:
    """Yield each problem in one agent's rules, with its fix."""
    if rules and all(rule.mode == "allow" for rule in rules):
        yield (
            "every rule allows, and so is every path that no rule matches.",
            'Give a rule "mode": "deny", or end with one that denies "/**".',
        )
    named = {part for rule in rules for pattern in rule.paths for part in pattern.split("/")}
    for position, rule in enumerate(rules):
        if rule.mode == "allow":
            continue
        for pattern in rule.paths:
            allowing = _allowed_earlier(pattern, rule, rules[:position])
            inside = _without_workspace_path(pattern, plan)
            suggestion = _correct_typo(pattern, plan.workspace, named) if plan.workspace else None
            if _NEVER_MATCHES.search(pattern):
                yield f"{pattern!r} is no pattern of a path.", "Write one such as /secrets/** or /**/*.pem."
            elif allowing:
                yield (
                    f"{pattern!r} never decides, as an earlier rule allows {allowing!r}.",
                    "The first rule that matches decides, so put this one first.",
                )
            elif inside:
                yield f"{pattern!r} is a path outside, but / is the workspace here.", f"Write {inside!r}."
            elif suggestion:
                yield (
                    f"{pattern!r} matches nothing: did you mean {suggestion!r}?",
                    "Correct it. If it is right, create that file or folder.",
                )


def _allowed_earlier(pattern: str, rule: PermissionConfig, earlier: Sequence[PermissionConfig]) -> str | None:
    """Return the pattern of an earlier allow rule that shadows `pattern` for one of its operations."""
    for other in earlier:
        if other.mode != "allow" or not set(other.operations) & set(rule.operations):
            continue
        for allowed in other.paths:
            folder = allowed.removesuffix("/*").removesuffix("**")
            if pattern == allowed or (
                folder.endswith("/") and "**" in allowed and pattern.startswith(folder)
            ):
                return allowed
    return None


def _without_workspace_path(pattern: str, plan: RunPlan) -> str | None:
    """If a pattern starts with the workspace's own path or an alias, return it without that prefix."""
    parts = Path(pattern).parts
    fixed = list(takewhile(lambda part: not _WILDCARD.search(part), parts))
    if len(fixed) < 2 or (plan.workspace and os.path.lexists(plan.workspace.joinpath(*fixed[1:]))):
        return None
    for root in (plan.workspace, plan.base_dir, Path(_SANDBOX_WORKSPACE)):
        for length in range(2, len(fixed) + 1):
            if root and os.path.realpath(Path(*parts[:length])) == str(root):
                return "/" + "/".join(parts[length:])
    return None


def _correct_typo(pattern: str, workspace: Path, named: Collection[str]) -> str | None:
    """Return the pattern with its first missing name corrected, if that looks like a typo."""
    parts = pattern.split("/")
    folder = workspace
    for position, part in enumerate(parts):
        if _WILDCARD.search(part):
            return None
        if not os.path.lexists(folder / part):
            suggestion = _closest_name(part, folder, named)
            return "/".join([*parts[:position], suggestion, *parts[position + 1 :]]) if suggestion else None
        folder /= part
    return None


def _closest_name(name: str, folder: Path, named: Collection[str]) -> str | None:
    """Return the name in `folder` that `name` is probably a typo of. Names that rules use are skipped."""
    with suppress(OSError):
        others = [other for other in os.listdir(folder) if other not in named]
        for other in others:
            if sorted(other.casefold()) == sorted(name.casefold()):
                return other
        # Short names that differ by a letter are seldom typos: .env and .venv.
        similar = [other for other in others if abs(len(other) - len(name)) <= 1]
        return nearest(name, similar, 0.85) if len(name) > 5 else None
    return None
