"""Each user's assistants and their versions, as they are stored."""

from typing import Any

from pydantic import BaseModel, Field

from deephost.frontends.server.errors import conflict, not_found
from deephost.frontends.server.state.crons import Cron
from deephost.frontends.server.state.owned import OwnedRecord
from deephost.frontends.server.state.tables import Tables


class AssistantSettings(BaseModel):
    """What one version of an assistant holds."""

    graph_id: str
    """The name of a served agent."""
    name: str = "Untitled"
    description: str | None = None
    config: dict[str, Any] = Field(default_factory=dict)
    context: dict[str, Any] = Field(default_factory=dict)
    metadata: dict[str, Any] = Field(default_factory=dict)
    version: int = 1

    @property
    def whole_context(self) -> dict[str, Any]:
        """`context` and `configurable`, which are two names for one thing."""
        return {**self.config.get("configurable", {}), **self.context}

    def settings(self) -> dict[str, Any]:
        return self.model_dump(include=set(AssistantSettings.model_fields))


class Assistant(OwnedRecord, AssistantSettings):
    """An assistant, with the settings of its current version."""

    kind = "assistant"
    searchable = ("id", "graph_id", "name", "metadata")

    newest_version: int = 1


class AssistantVersion(OwnedRecord, AssistantSettings):
    kind = "assistant version"
    searchable = ("id", "assistant_id", "version", "metadata")

    assistant_id: str


class Assistants:
    """One user's assistants, within one transaction. Another user's gets the same 404 as a missing one."""

    def __init__(self, tables: Tables, owner: str) -> None:
        self._current = tables.records(Assistant)
        self._versions = tables.records(AssistantVersion)
        self._crons = tables.records(Cron)
        self._tables = tables
        self._owner = owner

    def get(self, assistant_id: str, *, lock: bool = False) -> Assistant:
        assistant = self._current.get(self._owner, assistant_id, lock=lock)
        if assistant is None:
            raise not_found("assistant", assistant_id)
        return assistant

    def add(self, assistant: Assistant) -> bool:
        """Returns False, and changes nothing, if the id is taken."""
        is_new = self._current.add(assistant)
        if is_new:
            self._add_version(assistant)
        return is_new

    def save_as_new_version(self, assistant: Assistant) -> None:
        """Store the changes to an assistant that was read with `lock`."""
        assistant.newest_version += 1
        assistant.version = assistant.newest_version
        self._current.update(assistant)
        self._add_version(assistant)

    def set_version(self, assistant_id: str, number: int) -> Assistant:
        assistant = self.get(assistant_id, lock=True)
        version = self._versions.get(self._owner, f"{assistant_id}/{number}")
        if version is None:
            raise not_found("version of this assistant with the number", number)
        assistant = assistant.model_copy(update=version.settings())
        self._current.update(assistant)
        return assistant

    def delete(self, assistant_id: str) -> None:
        if not self._current.delete(self._owner, assistant_id):
            raise not_found("assistant", assistant_id)
        self._versions.delete_all(self._owner, {"assistant_id": assistant_id})
        self._crons.delete_all(self._owner, {"assistant_id": assistant_id})

    def _add_version(self, assistant: Assistant) -> None:
        self._check_room()
        version = AssistantVersion(
            owner=self._owner,
            id=f"{assistant.id}/{assistant.version}",
            assistant_id=assistant.id,
            created_at=assistant.updated_at,
            **assistant.settings(),
        )
        self._versions.add(version)

    def _check_room(self) -> None:
        """Refuse a version past the limit. The one user of a server without `--auth` has none."""
        if not self._owner:
            return
        self._tables.lock(f"assistants of {self._owner}")
        limit = self._tables.limits.assistant_versions_per_user
        if self._versions.count(self._owner, {}) >= limit:
            raise conflict(f"Your assistants have {limit} versions, the limit. Delete an assistant first.")
