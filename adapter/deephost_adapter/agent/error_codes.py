"""Maps the exception that ended a turn to one of deephost's error codes."""

import logging
from pathlib import Path

from langchain_core.exceptions import ContextOverflowError
from langgraph.errors import GraphRecursionError

from deephost.resolve.extensions.code import describe_fault
from deephost.store.errors import is_out_of_room, not_stored, storage_error
from deephost.types.errors import StorageError, root_cause
from deephost.types.results import ErrorInfo
from deephost_adapter.agent.failures import TurnFailure
from deephost_adapter.models.errors import OVERFLOW_ADVICE

logger = logging.getLogger(__name__)


def to_error_info(error: BaseException, folder: Path, *, in_users_graph: bool = False) -> ErrorInfo:
    """Describe an exception for the caller. An unexpected one is logged, and reported as `internal`."""
    if isinstance(error, TurnFailure):
        return error.error
    if isinstance(error, ContextOverflowError):
        return ErrorInfo.of(
            "context_overflow", f"The input does not fit the model's window. {OVERFLOW_ADVICE}"
        )
    if isinstance(error, GraphRecursionError):
        steps = (
            "as many steps as the graph's recursion_limit allows" if in_users_graph else "9,999 graph steps"
        )
        return ErrorInfo.of("max_turns_reached", f"The turn ran for {steps}. Ask the agent to go on.")
    if isinstance(error, StorageError):
        return not_stored(error)
    if is_out_of_room(error):
        return not_stored(storage_error(f"{folder} cannot be written", error))
    logger.error("A turn failed", exc_info=error)
    if in_users_graph:
        return ErrorInfo.of("extension_failed", f"The graph failed: {describe_fault(error)}")
    return ErrorInfo.of("internal", f"{root_cause(error)} (the traceback is in {folder}/host.log)")
