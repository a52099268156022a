"""The `RunnableConfig` of a turn, from which the user's code learns of the run that it is part of."""

from typing import Any

from langchain_core.runnables import RunnableConfig

from deephost.process.wire import Start, Turn
from deephost.types.layout import WORKSPACE_FOLDER
from deephost.types.served import SERVED_RUN, ServedRun

_RESERVED_KEYS = ("__", "checkpoint_")
# The libraries act on these, and the meter takes a call's model, and so its price, from them.
_RESERVED_METADATA = (*_RESERVED_KEYS, "langgraph_", "lc_", "ls_")


class AuthUser(dict[str, Any]):
    """A server's user, whose fields are both keys and attributes, as LangGraph's `BaseUser` asks."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


def public_thread_id(start: Start) -> str:
    """Return the id by which a server's clients know the thread. A server labels its runtimes with it."""
    return start.labels.get("thread_id", start.thread_id)


def given_context(turn: Turn) -> dict[str, Any] | None:
    """Return the context for a user's graph. As on LangGraph's server, `configurable` can stand in for it."""
    if SERVED_RUN in turn.configurable:
        return turn.context
    return turn.context or turn.configurable or None


def run_config(start: Start, turn: Turn) -> RunnableConfig:
    """Return the turn's config, in which nothing that a caller gives replaces LangGraph's keys or ours."""
    is_served = SERVED_RUN in turn.configurable
    given = turn.configurable
    if is_served or (start.plan.config.extensions.graph and not given):
        given = turn.context or {}
    configurable = {
        **_without(given, _RESERVED_KEYS),
        "thread_id": start.thread_id,
        "deephost": _run_info(start, turn),
    }
    if not is_served:
        return {"configurable": configurable}
    served = ServedRun.model_validate(turn.configurable[SERVED_RUN])
    ids = {
        "thread_id": public_thread_id(start),
        "run_id": turn.request_id,
        "assistant_id": served.assistant_id,
        "graph_id": served.graph_id,
    }
    from_auth = {key: value for key, value in given.items() if key in served.user_keys}
    return {
        "configurable": {**configurable, **_user_keys(start.user, from_auth), **ids},
        "metadata": {**_without(served.metadata, _RESERVED_METADATA), **ids},
        "tags": served.tags,
    }


def _without(values: dict[str, Any], prefixes: tuple[str, ...]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if not key.startswith(prefixes)}


def _user_keys(user_id: str | None, from_auth: dict[str, Any]) -> dict[str, Any]:
    """Return the keys in which LangGraph's server names the user."""
    if user_id is None:
        return {"langgraph_auth_user": None, "langgraph_auth_user_id": "", "langgraph_auth_permissions": []}
    user = AuthUser({"display_name": user_id, "permissions": [], **from_auth})
    user.update(identity=user_id, is_authenticated=True)
    return {
        "langgraph_auth_user": user,
        "langgraph_auth_user_id": user_id,
        "langgraph_auth_permissions": user["permissions"],
        "user_id": from_auth.get("user_id", user_id),
    }


def _run_info(start: Start, turn: Turn) -> dict[str, str | None]:
    """Return the value of `config["configurable"]["deephost"]`."""
    return {
        "user": start.user,
        "thread_id": public_thread_id(start),
        "run_id": turn.request_id,
        "runtime_id": start.runtime_id,
        "workspace": str(start.plan.workspace or start.folder / WORKSPACE_FOLDER),
    }
