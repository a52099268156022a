"""Sends a request and, if it is refused, finds the cause by experiment and works around it."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from typing import Any, Literal, cast

from langchain.agents.middleware import ModelResponse
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage

from deephost_adapter.agent.failures import Fault
from deephost_adapter.models.errors import RefusedRequest
from deephost_adapter.models.replies.finish_reasons import REFUSED, finish_reason_of
from deephost_adapter.models.requests import edits, probes
from deephost_adapter.models.requests.edits import Edit, History
from deephost_adapter.models.requests.marks import key_of
from deephost_adapter.models.requests.remedies import (
    GUESSES,
    NO_CACHE_MARKS,
    FormatChange,
    Remedy,
    hinted_at,
    mentions_media,
)
from deephost_adapter.models.requests.render import Rendered
from deephost_config.providers import RequestFormat

_ROUNDS = 3
"""How often a request must be refused right after a probe was accepted, before it is blamed."""
_TRIES_PER_ROUND = 3


@dataclass(frozen=True)
class Attempt:
    """One form of a request. Two are equal if they send the same."""

    rendered: Rendered
    forced: bool
    """Whether the model is made to call a tool."""
    settings: dict[str, Any]
    """Arguments of the call."""
    form: RequestFormat = field(compare=False)
    history: History = field(compare=False)
    remedies: dict[str, list[str]] = field(compare=False, default_factory=dict)
    is_probe: bool = False


@dataclass(frozen=True)
class Refusal:
    """An endpoint's rejection of one attempt."""

    error: Exception
    text: str
    reason: Literal["size", "content", "unknown", "unrelated"]
    """What its status and text say. `unrelated` is a status such as 404, which seldom means a refusal."""
    is_server_error: bool = False


Outcome = ModelResponse[Any] | Refusal


class Recovery:
    """Searches for a version of one request that the endpoint accepts."""

    def __init__(
        self,
        original: Attempt,
        prepare: Callable[[History, RequestFormat], Attempt],
        send: Callable[[Attempt], Awaitable[Outcome]],
    ) -> None:
        self._original = original
        self._prepare = prepare
        self._send = send
        self._refusal: Refusal
        """The latest refusal of the original."""
        self._is_flaky = False
        """Whether the endpoint has both refused and accepted the same probe. Its refusals then prove nothing."""
        self.first_error = ""

    async def run(self, may_probe: bool) -> tuple[Attempt, ModelResponse[Any]]:
        """Returns the attempt that was answered, and the answer. Raises `RefusedRequest` if there is none."""
        async with aclosing(self._attempts(may_probe)) as attempts:
            async for attempt in attempts:
                sent, outcome = await self._send_with_hints(attempt)
                if not isinstance(outcome, Refusal):
                    return await self._without_declined_input(sent, outcome)
                if attempt is self._original:
                    self._original = sent
                    self._refusal = outcome
        raise self._failure("size" if self._refusal.reason == "size" else "history")

    async def _attempts(self, may_probe: bool) -> AsyncGenerator[Attempt]:
        """Yields what to send next. It is resumed only if that was refused."""
        yield self._original
        if self._refusal.reason == "unknown":
            yield self._original
        if not may_probe and not self._refusal.is_server_error:
            raise self._failure(None)
        history = self._original.history

        # A gateway may refuse anything for a while, so the request must fail while another works.
        for _ in range(_ROUNDS):
            if self._may_be_transient:
                if not await self._accepts(probes.empty(history)):
                    if not await self._refuses_cache_marks():
                        raise self._failure("endpoint")
                    self._original = self._remedied(self._original, [NO_CACHE_MARKS])
                for _ in range(_TRIES_PER_ROUND):
                    yield self._original
        self._raise_if_flaky()
        if not may_probe:
            raise self._failure("size")  # The server fails on this request only, so the caller shortens it.

        if self._refusal.reason == "unknown":
            guesses = self._distinct(self._remedied(self._original, guess) for guess in GUESSES)
            if guesses and (self._original.forced or not await self._accepts(probes.outline(history))):
                for attempt in guesses:
                    yield attempt

        if self._refusal.reason != "size":
            edited = await self._without_refused_content()
            self._raise_if_flaky()
            if edited is not self._original:
                self._original = edited
                yield self._original

        new = edits.unanswered(self._original.history)
        for attempt in self._with_fewer_media(spared=new):
            yield attempt
        if edits.with_media(new) and not await self._accepts(probes.only(history, new)):
            for attempt in self._with_fewer_media(spared=[]):
                yield attempt

    @property
    def _may_be_transient(self) -> bool:
        """Whether the refusal names nothing in the request."""
        return self._refusal.reason == "unknown" and not mentions_media(self._refusal.text)

    async def _refuses_cache_marks(self) -> bool:
        """Whether an empty probe is refused only for its `cache_control`, which every request carries."""
        form = self._original.form
        if not form.cache_marks:
            return False
        probe = probes.empty(self._original.history)
        for _ in range(_ROUNDS):
            if not await self._accepts(probe, NO_CACHE_MARKS.change(form)) or await self._accepts(probe):
                return False
        return not self._is_flaky

    def _raise_if_flaky(self) -> None:
        if self._is_flaky:
            raise self._failure("endpoint")

    async def _without_refused_content(self) -> Attempt:
        """Returns the original, with the least edit of each new message that is refused on its own."""
        attempt = self._original
        history = attempt.history
        new = edits.unanswered(history)
        if len(new) > 1 and await self._accepts(probes.only(history, new)):
            return attempt
        for message in reversed(new):  # If the current input is refused, the others need no probe.
            if await self._is_refused_alone(message):
                attempt = self._edited(attempt, await self._smallest_edit(message), [message])
        return attempt

    async def _is_refused_alone(self, message: AnyMessage) -> bool:
        """Whether the message is refused for what it holds. Raises if filler of its size is refused too."""
        history = self._original.history
        alone = probes.only(history, [message])
        filler = probes.filler(history, message)
        if await self._accepts(alone):
            return False
        if self._refusal.reason != "unknown":
            return True
        for _ in range(_ROUNDS):
            if not await self._accepts(filler):
                is_up = await self._accepts(probes.empty(history))
                raise self._failure("size" if is_up and not await self._accepts(filler) else "endpoint")
            if await self._accepts(alone):
                return False
        return True

    async def _smallest_edit(self, message: AnyMessage) -> Edit:
        """Return the smallest edit that gets a message accepted.

        Raises if the text of the current input is refused, since that is never withheld.
        """
        history = self._original.history
        if edits.with_media([message]):
            for edit in (edits.REFUSED_FILES, edits.REFUSED_MEDIA):
                if await self._accepts(probes.only(history, [edit.change(message)])):
                    return edit
        if isinstance(message, HumanMessage) and message is history[-1]:
            raise self._failure("content")
        return edits.WITHHELD

    async def _accepts(self, probe: History, form: RequestFormat | None = None) -> bool:
        """Whether the endpoint takes the probe in one of two tries."""
        attempt = self._prepare(probe, form or self._original.form)
        attempt = replace(attempt, forced=False, is_probe=True)
        for is_retry in (False, True):
            _, outcome = await self._send_with_hints(attempt)
            if not isinstance(outcome, Refusal):
                self._is_flaky |= is_retry
                return True
        return False

    async def _send_with_hints(self, attempt: Attempt) -> tuple[Attempt, Outcome]:
        """Sends the attempt, and again with each remedy that a refusal's words call for."""
        while True:
            outcome = await self._send(attempt)
            if not isinstance(outcome, Refusal):
                return attempt, outcome
            self.first_error = self.first_error or outcome.text
            hints = () if outcome.reason == "size" else hinted_at(outcome.text)
            remedied = (self._remedied(attempt, [remedy]) for remedy in hints)
            retry = next((each for each in remedied if each is not attempt), None)
            if retry:
                attempt = retry
            elif outcome.reason == "unrelated":
                raise RefusedRequest(outcome.error, None)
            else:
                return attempt, outcome

    async def _without_declined_input(
        self, attempt: Attempt, response: ModelResponse[Any]
    ) -> tuple[Attempt, ModelResponse[Any]]:
        """Retry a declined reply without the earlier inputs that the model declined.

        A model keeps declining as long as such an input is in the conversation.
        """
        if finish_reason_of(cast(AIMessage, response.result[0])) not in REFUSED:
            return attempt, response
        shorter = self._edited(attempt, edits.WITHHELD, edits.failed_inputs(attempt.history))
        if shorter is attempt:
            return attempt, response
        self.first_error = self.first_error or "it declined to answer"
        outcome = await self._send(shorter)
        return (attempt, response) if isinstance(outcome, Refusal) else (shorter, outcome)

    def _with_fewer_media(self, spared: History) -> list[Attempt]:
        """Attempts with fewer and fewer media. Those of the latest input always stay."""
        history = self._original.history
        inputs = [message for message in history if isinstance(message, HumanMessage)]
        staying = {id(message) for message in (*spared, *inputs[-1:])}
        media = edits.with_media([message for message in history if id(message) not in staying])
        return self._distinct(
            self._edited(self._original, edits.OLD_MEDIA, oldest) for oldest in edits.oldest_first(media)
        )

    def _distinct(self, attempts: Iterable[Attempt]) -> list[Attempt]:
        found = [self._original]
        for attempt in attempts:
            if attempt not in found:
                found.append(attempt)
        return found[1:]

    def _remedied(self, attempt: Attempt, remedies: Sequence[Remedy]) -> Attempt:
        for remedy in remedies:
            if remedy.name in attempt.remedies:
                continue
            if isinstance(remedy, FormatChange):
                attempt = self._changed(attempt, attempt.history, remedy.change(attempt.form), remedy, [])
            else:
                attempt = self._edited(attempt, remedy, attempt.history)
        return attempt

    def _edited(self, attempt: Attempt, edit: Edit, messages: History) -> Attempt:
        chosen = {key_of(message) for message in messages}
        history = [edit.change(old) if key_of(old) in chosen else old for old in attempt.history]
        keys = [key_of(old) for old, new in zip(attempt.history, history, strict=True) if new is not old]
        return self._changed(attempt, history, attempt.form, edit, keys)

    def _changed(
        self, attempt: Attempt, history: History, form: RequestFormat, remedy: Remedy, keys: list[str]
    ) -> Attempt:
        """Returns `attempt` itself if the remedy changes nothing, so that it is not remembered."""
        changed = self._prepare(history, form)
        if attempt.is_probe:
            changed = replace(changed, forced=False, is_probe=True)
        if changed == attempt:
            return attempt
        keys = [*attempt.remedies.get(remedy.name, ()), *keys]
        return replace(changed, remedies={**attempt.remedies, remedy.name: keys})

    def _failure(self, fault: Fault | None) -> RefusedRequest:
        return RefusedRequest(self._refusal.error, fault)
