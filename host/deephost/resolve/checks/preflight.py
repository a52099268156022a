"""Run every check that needs no host process, in the order that `doctor` lists them."""

import os
from collections.abc import Iterator

from deephost.resolve.checks.environment import check_environment
from deephost.resolve.checks.models import check_models
from deephost.resolve.checks.permissions import check_permissions
from deephost.resolve.checks.project import check_project
from deephost.resolve.checks.store import check_store
from deephost.resolve.checks.telemetry import check_telemetry
from deephost.resolve.checks.tools import check_remote_subagents
from deephost.resolve.checks.variables import check_variables
from deephost.resolve.extensions.code import check_extensions
from deephost.resolve.knowledge.prompts import check_memory
from deephost.resolve.knowledge.skills import check_skills
from deephost.resolve.mcp.servers import check_mcp
from deephost.resolve.protection.trust import check_trust
from deephost.resolve.redaction.sources import check_secrets
from deephost.types.reports import DoctorCheck, RunPlan
from deephost_config.errors import FabricError

_LONGEST_ARTIFACTS_PATH = 512 - len("/runtime-0123456789abcdef/checkpoints.sqlite-journal")
_WORKING_COPIES = len("/copies-01234567/99")


def run_checks(plan: RunPlan) -> list[DoctorCheck]:
    kinds = (
        check_models,
        check_environment,
        check_variables,
        check_secrets,
        check_permissions,
        check_skills,
        check_memory,
        check_mcp,
        check_remote_subagents,
        check_project,
        check_extensions,
        check_trust,
        check_telemetry,
        check_store,
    )
    return [check for kind in (*kinds, _check_artifacts) for check in kind(plan)]


def checks_for_error(name: str, error: FabricError) -> list[DoctorCheck]:
    """Convert an error to failed checks, one for each config fault that it lists."""
    faults = error.details.get("faults") or [{"path": "", "message": error.message}]
    if error.code == "config_invalid" and name != "host":
        fix = "Correct the config; `deephost schema` lists every key."
    else:
        fix = "Mend this and run the check again."
    checks = []
    for fault in faults:
        message = f"{fault['path']}: {fault['message']}" if fault["path"] else fault["message"]
        checks.append(DoctorCheck.failed(name, error.code or "internal", message, fix))
    return checks


def _check_artifacts(plan: RunPlan) -> Iterator[DoctorCheck]:
    for folder in (plan.base_dir, plan.artifacts, plan.workspace):
        # Paths are sent to the host, and stored in results, as JSON.
        if folder is None:
            continue
        shown = os.fsencode(folder).decode(errors="backslashreplace")
        if shown != str(folder):
            message = f"The path {shown} is not UTF-8."
            yield DoctorCheck.failed("paths", "config_invalid", message, "Rename that folder.")
            return
    longest = _LONGEST_ARTIFACTS_PATH - (_WORKING_COPIES if plan.config.runtime.store else 0)
    length = len(bytes(plan.artifacts))
    if length > longest:
        message = f"The artifacts folder's path has {length} bytes; SQLite allows it {longest}."
        yield DoctorCheck.failed(
            "artifacts", "config_invalid", message, "Set runtime.artifacts to a shorter one."
        )
        return
    existing = next(path for path in (plan.artifacts, *plan.artifacts.parents) if os.path.exists(path))
    if existing.is_dir() and os.access(existing, os.W_OK | os.X_OK):
        kept = "Working copies are" if plan.config.runtime.store else "State is"
        yield DoctorCheck.passed("artifacts", f"{kept} kept in {plan.artifacts}.")
    else:
        message = f"State cannot be kept in {plan.artifacts}, as {existing} is not a writable folder."
        yield DoctorCheck.failed(
            "artifacts", "config_invalid", message, "Set runtime.artifacts to one that is."
        )
