"""Run a host's operations on its user's items in Postgres, whose password only the caller has."""

from deephost.process import wire
from deephost.store import items_for
from deephost.types.errors import root_cause
from deephost.types.items import WriteConflict


def answer_store_request(start: wire.Start, request: wire.StoreRequest) -> wire.StoreResult:
    """It blocks. The user is the runtime's, which no request can change."""
    number = request.number
    try:
        results = items_for(start.plan).batch(start.user, request.operations)
    except WriteConflict as error:
        return wire.StoreResult(number=number, failure="conflict", message=str(error))
    except ValueError as error:
        return wire.StoreResult(number=number, failure="invalid", message=str(error))
    except Exception as error:  # Whatever it is, the host must not be left waiting.
        return wire.StoreResult(number=number, failure="storage", message=root_cause(error))
    return wire.StoreResult(number=number, results=results)
