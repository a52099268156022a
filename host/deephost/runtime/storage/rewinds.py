"""Take a runtime back to an earlier turn. All of this blocks.

One line in the journal decides a rewind. The checkpoints and the files follow, by steps that can be repeated,
and a second line says that they have. So whoever finds only the first line can finish the job.
"""

import time
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from deephost.resolve.redaction.sources import redactor_for
from deephost.store.journal import Rewind
from deephost.store.protocol import OwnedRuntime
from deephost.types.errors import error_for
from deephost.types.layout import SCRATCH_FOLDER, WORKSPACE_FOLDER
from deephost.types.reports import RunPlan
from deephost.types.stored import RewindResult
from deephost_config.errors import FabricError

if TYPE_CHECKING:
    from deephost.workspace.undo.restore import Plan, Restored


def plan_rewind(plan: RunPlan, stored: OwnedRuntime, to_turn: int, files: bool) -> Rewind:
    """Build a rewind's journal line, changing nothing. Raises `workspace_conflict` if a file was changed since."""
    stored.journal.require_turn(to_turn, "to_turn", stored.runtime_id)
    route = stored.journal.route_to(to_turn)
    rewind = Rewind(
        to_turn=to_turn,
        undone=route.undone,
        redone=route.redone,
        files=files,
        workspace=str(plan.workspace) if plan.workspace else None,
        at=time.time(),
        finished=False,
    )
    if files:
        _plan_files(plan, stored, rewind, skip_conflicts=False)
    return rewind


def finish_rewind(plan: RunPlan, stored: OwnedRuntime, rewind: Rewind) -> RewindResult:
    """Switch the checkpoints and files, and mark the rewind finished. No host may be running."""
    try:
        stored.switch_checkpoints()
        files = _restore_files(plan, stored, rewind)
        stored.append(rewind.model_copy(update={"finished": True}), sync=True)
    except FabricError as error:
        message = (
            f"The rewind to turn {rewind.to_turn} is not finished. {error.message} The next turn or resume "
            f"tries again; rewind(to_turn={rewind.to_turn}, files=False) leaves the files as they are."
        )
        raise error_for(error.code or "storage_failed", message, stage="rewind") from None
    return RewindResult(
        to_turn=rewind.to_turn,
        undone_turns=rewind.undone,
        redone_turns=rewind.redone,
        restored=files.restored,
        not_restored=files.not_restored,
        kept_in=files.kept_in,
    )


def describe_finished(result: RewindResult) -> str:
    left = "".join(f" {path!r} was not restored: {reason}." for path, reason in result.not_restored.items())
    return f"A rewind to turn {result.to_turn} had been cut short, and is now finished.{left}"


def record_leftovers(plan: RunPlan, stored: OwnedRuntime, *, just_ended: bool) -> None:
    """Record the file changes that the last host left unrecorded. No host may be running."""
    from deephost.workspace.record.tracker import secrets_of, settle  # Most runs never need it.

    redactor = redactor_for(plan, plan.workspace or stored.folder / WORKSPACE_FOLDER)
    settle(stored.folder / SCRATCH_FOLDER, partial(secrets_of, redactor), just_ended=just_ended)


def _restore_files(plan: RunPlan, stored: OwnedRuntime, rewind: Rewind) -> "Restored":
    from deephost.workspace.undo.restore import Restore

    workspace = _workspace_of(plan, stored, rewind)
    redactor = redactor_for(plan, workspace).conversation
    masked = set(redactor.config_secrets) - set(redactor.workspace_secrets)
    name = datetime.fromtimestamp(rewind.at, UTC).strftime("%Y%m%d-%H%M%S-%f")
    restore = Restore(workspace, stored.folder, name, masked)
    if not rewind.files:
        return restore.give_up()
    if not restore.has_begun:
        restore.begin(_plan_files(plan, stored, rewind, skip_conflicts=True))
    return restore.finish()


def _plan_files(plan: RunPlan, stored: OwnedRuntime, rewind: Rewind, *, skip_conflicts: bool) -> "Plan":
    from deephost.workspace.undo.plan import plan_files

    workspace = _workspace_of(plan, stored, rewind)
    secrets = redactor_for(plan, workspace).secrets
    return plan_files(
        workspace, stored.folder, rewind.undone, rewind.redone, secrets, skip_conflicts=skip_conflicts
    )


def _workspace_of(plan: RunPlan, stored: OwnedRuntime, rewind: Rewind) -> Path:
    """Return the workspace that a rewind began in, even if the config has changed since."""
    workspace = Path(rewind.workspace or stored.folder / WORKSPACE_FOLDER)
    if workspace.is_dir():
        return workspace
    return plan.workspace or stored.folder / WORKSPACE_FOLDER
