"""Take a runtime back to an earlier turn. All of this blocks.

One line in the journal decides a rewind. The checkpoints and the files follow, by steps that can be repeated,
and a second line says that they have. So whoever finds only the first line can finish the job.
"""

import time
from pathlib import Path

from deephost.resolve.secrets import find_secrets
from deephost.store.journal import Rewind
from deephost.store.protocol import OwnedRuntime
from deephost.types.errors import error_for
from deephost.types.reports import RunPlan
from deephost.types.stored import RewindResult
from deephost.workspace.restore import Restore, Restored, plan_restore
from deephost_config.errors import FabricError


def plan_rewind(plan: RunPlan, stored: OwnedRuntime, to_turn: int, files: bool) -> Rewind:
    """Changes nothing. Raises `workspace_conflict` if someone else has changed a file that would go back."""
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
    """The runtime must have no host."""
    try:
        stored.switch_checkpoints()
        stored.workspace_changed()
        files = _plan_files(plan, stored, rewind, skip_conflicts=True).apply() if rewind.files else Restored()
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
    )


def describe_finished(result: RewindResult) -> str:
    left = "".join(f" {path!r} was not restored: {reason}." for path, reason in result.not_restored.items())
    return f"A rewind to turn {result.to_turn} had been cut short, and is now finished.{left}"


def _plan_files(plan: RunPlan, stored: OwnedRuntime, rewind: Rewind, *, skip_conflicts: bool) -> Restore:
    # A rewind is finished in the workspace that it began in, even if the config has changed since.
    workspace = Path(rewind.workspace or stored.folder / "workspace")
    if not workspace.is_dir():
        workspace = plan.workspace or stored.folder / "workspace"
    turn_folders = [stored.folder / "turns" / str(number) for number in rewind.undone]
    secrets = find_secrets(plan)
    return plan_restore(workspace, turn_folders, secrets, skip_conflicts=skip_conflicts)
