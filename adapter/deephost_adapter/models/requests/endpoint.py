"""One model at one endpoint: sends it requests, and learns from what it refuses."""

import hashlib
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any, cast

from langchain.agents.middleware import ModelResponse
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage
from langgraph.errors import GraphBubbleUp

from deephost.resolve.redaction.redactor import Redactor
from deephost_adapter.agent.failures import TurnFailure
from deephost_adapter.models.errors import (
    EmptyReply,
    RefusedRequest,
    classify,
    error_text,
    is_bad_call,
    is_server_error,
)
from deephost_adapter.models.replies.finish_reasons import BAD_CALL, REFUSED, finish_reason_of
from deephost_adapter.models.replies.usage import has_token_counts
from deephost_adapter.models.requests.edits import Edit, History
from deephost_adapter.models.requests.marks import MARK, Mark, key_of, mark_of
from deephost_adapter.models.requests.recovery import Attempt, Outcome, Recovery, Refusal
from deephost_adapter.models.requests.remedies import BY_NAME, FormatChange
from deephost_adapter.models.requests.render import render
from deephost_config.models import ModelConfig
from deephost_config.providers import Api, RequestFormat, request_format_for

_MIN_CHARACTERS_FOR_OVERFLOW = 4000
_PROFILE_FLAGS = {
    "image/": "image_inputs",
    "audio/": "audio_inputs",
    "video/": "video_inputs",
    "application/": "pdf_inputs",
}


Call = Callable[[Attempt], Awaitable[ModelResponse[Any]]]


class Endpoint:
    """Sends requests to one model at one address, and remembers the remedies that it needs."""

    def __init__(self, role: str, config: ModelConfig, chat: BaseChatModel, api: Api | None) -> None:
        self._role = role
        self._config = config
        self._chat = chat
        self._api = api
        address = f"{config.provider} {config.endpoint} {api} {config.model}"
        self.origin = hashlib.sha256(address.encode()).hexdigest()[:12]
        self.form = _limit_to_profile(
            request_format_for(config.traits, config.endpoint, config.model, api), chat
        )
        self._server_errors = 0  # Calls in a row that ended with a server error.
        self._known_remedies: set[str] = set()
        self._edits: dict[str, list[Edit]] = {}
        self._unsaved_remedies: list[
            dict[str, list[str]]
        ] = []  # Learned from replies that are in no history yet.

    async def send(
        self,
        history: History,
        call: Call,
        warn: Callable[[str], None],
        redactor: Redactor,
        wants_call: bool = False,
        may_probe: bool = True,
    ) -> ModelResponse[Any]:
        """Sends a request, and marks the reply as this endpoint's. Raises if no form of the request is taken."""
        history = self.edited(history)
        prepare = partial(self._prepare, wants_call)
        # Some servers just fail on a request that is too long. That is checked once retries have not helped.
        may_be_overflow = self._server_errors >= self._config.max_retries and _is_long(history)
        send = partial(self._send_once, call, redactor, may_be_overflow)
        recovery = Recovery(prepare(history, self.form), prepare, send)
        try:
            attempt, response = await recovery.run(may_probe)
        except RefusedRequest as refused:
            if is_server_error(refused.error):
                self._server_errors += 1
            raise
        self._server_errors = 0
        reply = cast(AIMessage, response.result[0])
        if finish_reason_of(reply) not in REFUSED:
            self._accept(attempt, recovery.first_error, reply, warn)
        return response

    async def ask(
        self, prompt: str, warn: Callable[[str], None], redactor: Redactor, may_probe: bool = False
    ) -> AIMessage:
        """Makes a call with no history and no tools."""

        async def call(attempt: Attempt) -> ModelResponse[Any]:
            return ModelResponse([await self._chat.ainvoke(attempt.rendered.messages, **attempt.settings)])

        response = await self.send([HumanMessage(prompt)], call, warn, redactor, may_probe=may_probe)
        return cast(AIMessage, response.result[0])

    def tool_limit_warning(self, count: int) -> str | None:
        most = self.form.max_tools
        if not most or count <= most:
            return None
        return (
            f"The model is offered {count} tools, and OpenAI and many servers like it take at most {most}. "
            "Choose among them with tools.enabled or tools.blocked."
        )

    def edited(self, history: History) -> list[AnyMessage]:
        """Return the history without what this endpoint has refused, in this process or an earlier one."""
        for message in history:
            mark = mark_of(message, self.origin)
            if mark and "remedies" in mark:
                stored = mark["remedies"]
                self._learn(stored)
                self._unsaved_remedies = [
                    learned for learned in self._unsaved_remedies if not _is_subset(learned, stored)
                ]
        return [self._with_edits(message) for message in history] if self._edits else list(history)

    def _with_edits(self, message: AnyMessage) -> AnyMessage:
        for edit in self._edits.get(key_of(message), ()):
            message = edit.change(message)
        return message

    def _learn(self, remedies: dict[str, list[str]]) -> None:
        for name, keys in remedies.items():
            remedy = BY_NAME.get(name)
            if isinstance(remedy, FormatChange) and name not in self._known_remedies:
                self.form = remedy.change(self.form)
            elif isinstance(remedy, Edit):
                for key in keys:
                    edits = self._edits.setdefault(key, [])
                    if remedy not in edits:
                        edits.append(remedy)
            self._known_remedies.add(name)

    def _prepare(self, wants_call: bool, history: History, form: RequestFormat) -> Attempt:
        settings: dict[str, Any] = dict(self._config.traits.cache_arguments) if form.cache_marks else {}
        if self._api:
            settings["fields"] = dict.fromkeys(form.without)
            if self._config.max_tokens:
                settings["fields"]["max_completion_tokens"] = form.max_tokens_field
        return Attempt(
            render(history, form, self.origin), wants_call and form.forced_choice, settings, form, history
        )

    async def _send_once(
        self, call: Call, redactor: Redactor, may_be_overflow: bool, attempt: Attempt
    ) -> Outcome:
        """Make one request. Raises errors that no change to it could fix, such as a rate limit."""
        try:
            response = await call(attempt)
            _check_not_empty(attempt, cast(AIMessage, response.result[0]))
            return response
        except (TurnFailure, GraphBubbleUp):
            raise
        except Exception as error:
            text = redactor.text(error_text(error))
            if is_bad_call(error):  # The fault is in the reply, so the request was taken.
                ending = {"finish_reason": BAD_CALL, "finish_message": text}
                return ModelResponse([AIMessage("", response_metadata=ending)])
            failure = classify(error, self._role, self._config, redactor).error
            status = failure.metadata.get("status_code")
            if failure.code == "context_overflow":
                return Refusal(error, text[:2000], "size")
            if failure.code == "model_refused":
                return Refusal(error, text[:2000], "content")
            if failure.code == "model_rejected" and status in (None, 400, 415, 422):
                return Refusal(error, text[:2000], "unknown")
            if is_server_error(error) and may_be_overflow:
                return Refusal(error, text[:2000], "unknown", is_server_error=True)
            if failure.code == "model_rejected" or is_server_error(error):
                return Refusal(error, text[:2000], "unrelated")
            raise

    def _accept(
        self, attempt: Attempt, refused_with: str, reply: AIMessage, warn: Callable[[str], None]
    ) -> None:
        """Remember the remedies that worked, record them on the reply, and warn about them."""
        model = f"The model {self._config.model!r}"
        mark = Mark(origin=self.origin)
        reply.additional_kwargs[MARK] = mark
        remedies = [BY_NAME[name] for name in attempt.remedies]
        if remedies:
            is_new = any(remedy.name not in self._known_remedies for remedy in remedies)
            loses_content = any(isinstance(remedy, Edit) and remedy.loses_content for remedy in remedies)
            if is_new or loses_content:
                how = ", and ".join(remedy.how for remedy in remedies)
                warn(f"{model} refused a request ({refused_with:.200}). It was sent again {how}.")
            self._learn(attempt.remedies)
            self._unsaved_remedies.append(attempt.remedies)
        for unstored in self._unsaved_remedies:  # The reply that it was learned from may have been discarded.
            for name, keys in unstored.items():
                mark.setdefault("remedies", {}).setdefault(name, []).extend(keys)
        unseen = attempt.rendered.unseen
        if unseen:
            warn(f"{model} cannot take {', '.join(dict.fromkeys(unseen)):.300}, and got a note instead.")


def _check_not_empty(attempt: Attempt, reply: AIMessage) -> None:
    """Raise if nothing shows that the model read a long request or a probe. It may itself choose to say nothing."""
    has_content = reply.content or reply.tool_calls or reply.invalid_tool_calls
    if has_content or has_token_counts(reply) or finish_reason_of(reply) not in ("stop", "length"):
        return
    if attempt.is_probe or _is_long(attempt.history):
        raise EmptyReply("its reply was empty, and counted no tokens")


def _is_long(history: History) -> bool:
    """Whether the conversation is long enough that its size could be why a request fails."""
    size = sum(len(str(message.content)) for message in history if message.type != "system")
    return size >= _MIN_CHARACTERS_FOR_OVERFLOW


def _is_subset(some: dict[str, list[str]], others: dict[str, list[str]]) -> bool:
    return all(name in others and set(keys) <= set(others[name]) for name, keys in some.items())


def _limit_to_profile(form: RequestFormat, chat: BaseChatModel) -> RequestFormat:
    """Remove from a format what LangChain's profile says that the model cannot do."""
    profile: dict[str, Any] = dict(chat.profile or {})
    barred = tuple(prefix for prefix, flag in _PROFILE_FLAGS.items() if profile.get(flag) is False)
    return replace(
        form,
        media=tuple(pattern for pattern in form.media if not pattern.startswith(barred)),
        media_in_results=form.media_in_results and profile.get("image_tool_message") is not False,
        forced_choice=form.forced_choice and profile.get("tool_choice") is not False,
    )
