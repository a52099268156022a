"""The conversation to export, in one form for both results files and stored runtimes."""

import asyncio
import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

from deephost import Fabric, FabricConfig, FabricError, RunUsage, TaskResult, Transcript
from deephost.types.content import Attachment
from deephost.types.recording import MAIN, Discarded, Recording, Thread
from deephost.types.results import Call, Message
from deephost.types.stored import join_messages

MISSING = {
    "prompt": "the system prompt and tools of some replies: an earlier release made them, or their host died",
    "subagents": "a subagent's conversation, of which only its answer was kept",
    "discarded": "discarded replies, which were not kept",
    "summaries": "the summary that the model got in place of older messages; the messages themselves are whole",
    "attachments": "an attachment's content, whose file is gone",
    "media": "a PDF or a sound, for which a note stands; --format openai has it",
}


@dataclass(frozen=True)
class Setting:
    """The system prompt and tools in use from the request that had `position` messages onwards."""

    position: int
    system: str
    tools: list[dict[str, Any]]


@dataclass(frozen=True)
class Conversation:
    """The messages of one agent, with the conversations of its subagents."""

    agent: str
    messages: Sequence[Message]
    settings: list[Setting]
    discarded: Sequence[Discarded]
    subagents: dict[str, "Conversation"]
    """By the id of the `task` call."""

    @property
    def opening(self) -> Setting:
        return self.settings[0] if self.settings else Setting(0, "", [])

    @property
    def model(self) -> str | None:
        names = (message.get("response_metadata", {}).get("model_name") for message in self.messages)
        return next(filter(None, names), None)


@dataclass
class Episode:
    """A task's or a runtime's conversation, with its calls, usage and metadata."""

    runtime_id: str
    agent_name: str
    messages: Sequence[Message]
    recording: Recording
    calls: Sequence[Call]
    warnings: Sequence[str]
    usage: RunUsage
    facts: dict[str, Any]
    """The fields that are exported beside the messages, such as the reward."""
    read: Callable[[str], bytes]
    given: int = 0
    """How many of the messages the runtime was created with."""
    missing: set[str] = field(default_factory=set)
    """Keys of `MISSING`. Complete once the episode has been written out."""

    @classmethod
    def of_task(cls, result: TaskResult) -> Self:
        kept = {ref.metadata.get("key"): ref.path for ref in result.artifacts.artifacts}
        facts = {
            name: result[name] for name in ("id", "sample", "status", "passed", "reward", "rewards", "model")
        }
        return cls(
            result.runtime_id,
            result.agent_name,
            result.output.messages,
            result.recording or Recording(),
            result.output.calls,
            result.warnings,
            result.usage,
            {**facts, "metadata": result.task_metadata},
            lambda key: kept[key].read_bytes() if key in kept and kept[key].is_file() else b"",
        )

    @classmethod
    def of_runtime(cls, config: FabricConfig, transcript: Transcript) -> Self:
        info = transcript.info
        turns = transcript.turns
        calls = [call for turn in turns for call in turn.calls]
        models = (call.name for call in calls if call.kind == "model" and not call.parent_id)
        status = turns[-1].status if turns else None
        return cls(
            info.runtime_id,
            info.agent_name,
            join_messages(transcript.history, turns),
            transcript.recording,
            calls,
            [warning for turn in turns for warning in turn.warnings],
            RunUsage.total(turn.usage for turn in turns),
            {
                "id": info.runtime_id,
                "status": status,
                "reward": None,
                "model": next(models, ""),
                "metadata": info.labels,
            },
            lambda key: asyncio.run(Fabric().read_attachment(config, info.runtime_id, key=key)),
            len(transcript.history),
        )

    def conversation(self) -> Conversation:
        """Build the main agent's conversation, and record in `missing` what it lacks."""
        main = self._conversation(self.recording.threads.get(MAIN) or Thread(agent="main"), self.messages)
        self.missing.update(self._missing_parts(main))
        return main

    def _conversation(self, thread: Thread, messages: Sequence[Message]) -> Conversation:
        recording = self.recording
        call_ids = (call["id"] for message in messages for call in message.get("tool_calls", ()))
        started = {
            key: recording.threads[key] for key in call_ids if key != MAIN and key in recording.threads
        }
        return Conversation(
            thread.agent,
            messages,
            [
                Setting(each.position, recording.text(each.system), recording.tools(each.tools))
                for each in thread.prompts
            ],
            thread.discarded,
            {key: self._conversation(inner, inner.messages) for key, inner in started.items()},
        )

    def _missing_parts(self, main: Conversation) -> Iterator[str]:
        known_from = main.settings[0].position if main.settings else None
        if any(message["role"] == "ai" for message in self.messages[self.given : known_from]):
            yield "prompt"
        if any(call.parent_id and call.parent_id not in self.recording.threads for call in self.calls):
            yield "subagents"
        was_discarded = any(
            warning.startswith("A reply of the model was discarded") for warning in self.warnings
        )
        if was_discarded and not any(thread.discarded for thread in self.recording.threads.values()):
            yield "discarded"
        if any(call.kind == "model" and call.name.endswith(" (summary)") for call in self.calls):
            yield "summaries"

    def content_of(self, file: Attachment) -> bytes | None:
        """Return an attachment's bytes. If they are gone or changed, record that and return None."""
        with suppress(FabricError, OSError):
            data = self.read(file.key)
            if hashlib.sha256(data).hexdigest() == file.key:
                return data
        self.missing.add("attachments")
        return None
