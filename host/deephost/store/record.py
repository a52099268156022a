"""A runtime's id, and the few facts about it that are not in its journal."""

import hashlib
import json
import re
import secrets
import time
import uuid
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field

from deephost.store.protocol import NewRuntime

FORMAT_VERSION = 3
RUNTIME_ID = re.compile(r"runtime-[0-9a-f]{16}")


def id_for(name: str | None) -> str:
    """Derive an id from a name, so that no index is needed, or make a random one."""
    digits = secrets.token_hex(8) if name is None else hashlib.sha256(name.encode()).hexdigest()[:16]
    return f"runtime-{digits}"


class RuntimeRecord(BaseModel):
    """A runtime's metadata: `runtime.json` in a folder store."""

    model_config = ConfigDict(defer_build=True)

    format_version: int
    thread_id: str
    agent_name: str
    created_at: float
    forked_from: str | None = None
    name: str | None = None
    labels: dict[str, str] = Field(default_factory=dict)
    user: str | None = None

    @classmethod
    def of(cls, new: NewRuntime, forked_from: str | None = None, source_user: str | None = None) -> Self:
        return cls(
            format_version=FORMAT_VERSION,
            thread_id=uuid.uuid4().hex,
            agent_name=new.agent_name,
            created_at=time.time(),
            forked_from=forked_from,
            name=new.name,
            labels=dict(new.labels),
            user=new.user or source_user,
        )

    @classmethod
    def decode(cls, encoded: bytes) -> Self:
        """Parse a record. Raises `ValueError` if it is damaged or has a newer format."""
        data = json.loads(encoded)
        version = data.get("format_version") if isinstance(data, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise ValueError(f"it has format {version}, newer than {FORMAT_VERSION}, so upgrade deephost")
        record = cls.model_validate(data)
        if "user" not in data and "thread_id" in record.labels:
            record.user = record.labels.get("user")  # The server of 0.2.0 named the user only in a label.
        return record

    def encode(self) -> bytes:
        return self.model_dump_json(indent=2).encode() + b"\n"

    def info_fields(self, runtime_id: str) -> dict[str, Any]:
        return {
            "agent_name": self.agent_name,
            "forked_from": self.forked_from,
            # A copy of a folder under another id is not the runtime that the name leads to.
            "name": self.name if id_for(self.name) == runtime_id else None,
            "labels": self.labels,
            "user": self.user,
        }
