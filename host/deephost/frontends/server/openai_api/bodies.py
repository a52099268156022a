"""The fields that requests to both of OpenAI's APIs have."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from deephost.frontends.server.bodies import Body
from deephost.frontends.server.errors import invalid, unsupported
from deephost.frontends.server.graph_api.bodies import Metadata
from deephost.frontends.server.state.records import Thread
from deephost.frontends.server.users import User
from deephost.frontends.server.views import Json

_OWN_TOOLS = "The agent runs the tools of its own config."
_IGNORED = object()

Ignored = Annotated[Any, _IGNORED]
"""A field that would change a model's answer, and that the agent's config overrules. A header lists them."""


class StreamOptions(Body):
    where: ClassVar[str] = "stream_options."

    include_usage: bool = False
    include_obfuscation: bool = False


class OpenAIRequest(Body):
    advice: ClassVar[Mapping[str, str]] = {
        "tools": _OWN_TOOLS,
        "functions": _OWN_TOOLS,
        "conversation": "Give previous_response_id.",
    }

    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    store: bool = False
    """Keeps the conversation, as a thread."""
    metadata: Metadata
    user: Annotated[str, Field(max_length=1000)] | None = None
    tool_choice: Literal["none", "auto"] = "none"
    temperature: Ignored = None
    top_p: Ignored = None

    # These change no answer.
    parallel_tool_calls: bool = True
    prompt_cache_key: str | None = None
    prompt_cache_options: Json | None = None
    prompt_cache_retention: str | None = None
    safety_identifier: str | None = None
    service_tier: str | None = None

    def ignored(self) -> list[str]:
        fields = type(self).model_fields
        return sorted(name for name in self.model_fields_set if _IGNORED in fields[name].metadata)

    def new_thread(self, owner: User) -> Thread:
        metadata = {**self.metadata, **({"user": self.user} if self.user else {})}
        return Thread(owner=owner.id, temporary=not self.store, metadata=metadata)

    def headers(self, thread_id: str) -> dict[str, str]:
        headers = {"X-Deephost-Thread": thread_id} if self.store else {}
        if self.ignored():
            headers["X-Deephost-Ignored"] = ", ".join(self.ignored())
        return headers


def check_format(field: str, wanted: Json | None) -> None:
    if wanted not in (None, {"type": "text"}):
        raise unsupported(f"the field {field!r}", "Set response_format in the agent's config.")


def check_last_message(messages: list[Json]) -> None:
    if not messages or messages[-1].get("role") != "user":
        raise invalid("The last of the messages must be the user's.")
