"""What the user's code can learn of the run that it is part of."""

from deephost.process.wire import Start, Turn
from deephost.types.layout import WORKSPACE_FOLDER


def run_info(start: Start, turn: Turn) -> dict[str, str | None]:
    """Return the value of `config["configurable"]["deephost"]`.

    It is one mapping because LangGraph stores plain values there with each checkpoint, and acts on a `run_id`.
    """
    return {
        "user": start.user,
        "thread_id": start.labels.get("thread_id", start.thread_id),  # A server labels its runtimes.
        "run_id": turn.request_id,
        "runtime_id": start.runtime_id,
        "workspace": str(start.plan.workspace or start.folder / WORKSPACE_FOLDER),
    }
