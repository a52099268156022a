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

from deephost.resolve.redactor import Redactor
from deephost_adapter.agent.failures import TurnFailure
from deephost_adapter.models.endings import BAD_CALL, REFUSED, ending_of
from deephost_adapter.models.errors import classify, is_bad_call, words_of
from deephost_adapter.models.sending.marks import MARK, Mark, key_of, mark_of
from deephost_adapter.models.sending.remedies import REMEDIES, Edit, History, Reform
from deephost_adapter.models.sending.render import render
from deephost_adapter.models.sending.search import Attempt, Refusal, Search
from deephost_config.models import ModelConfig
from deephost_config.providers import Api, Form, form_of

_BY_NAME = {remedy.name: remedy for remedy in REMEDIES}
_PROFILE_FLAGS = {
    "image/": "image_inputs",
    "audio/": "audio_inputs",
    "video/": "video_inputs",
    "application/": "pdf_inputs",
}


Call = Callable[[Attempt], Awaitable[ModelResponse[Any]]]


class Endpoint:
    def __init__(self, role: str, config: ModelConfig, chat: BaseChatModel, api: Api | None) -> None:
        self._role, self._config, self._chat, self._api = role, config, chat, api
        address = f"{config.provider} {config.endpoint} {api} {config.model}"
        self.origin = hashlib.sha256(address.encode()).hexdigest()[:12]
        self.form = _within_profile(form_of(config.traits, config.endpoint, config.model, api), chat)
        self._known: set[str] = set()
        self._edits: dict[str, list[Edit]] = {}
        self._unstored: list[dict[str, list[str]]] = []  # Learned from replies that are in no history yet.

    async def send(
        self,
        history: History,
        call: Call,
        warn: Callable[[str], None],
        redactor: Redactor,
        wants_call: bool = False,
    ) -> ModelResponse[Any]:
        """Marks the reply as this endpoint's. Raises the provider's error if it takes no form of the request."""
        history = self.edited(history)
        search = Search(partial(self._attempt, wants_call), history, self.form)
        while True:
            try:
                response = await call(search.attempt)
            except (TurnFailure, GraphBubbleUp):
                raise
            except Exception as error:
                if is_bad_call(error):  # Any remedy might seem to help, and would be kept for good.
                    ending = {"finish_reason": BAD_CALL, "finish_message": redactor.text(words_of(error))}
                    response = ModelResponse([AIMessage("", response_metadata=ending)])
                elif refusal := self._refusal(error, redactor):
                    search.after_error(refusal)
                    continue
                else:
                    raise
            reply = cast(AIMessage, response.result[0])
            if ending_of(reply) not in REFUSED:
                self._accept(search, reply, warn)
            elif search.after_declining():
                continue
            return response

    async def ask(self, prompt: str, warn: Callable[[str], None], redactor: Redactor) -> AIMessage:
        """A call with no history and no tools."""

        async def call(attempt: Attempt) -> ModelResponse[Any]:
            return ModelResponse([await self._chat.ainvoke(attempt.rendered.messages, **attempt.settings)])

        return cast(AIMessage, (await self.send([HumanMessage(prompt)], call, warn, redactor)).result[0])

    def warning_of_tools(self, count: int) -> str | None:
        if not (most := self.form.max_tools) or count <= most:
            return None
        return (
            f"The model is offered {count} tools, and OpenAI and many servers like it take at most {most}. "
            "Choose among them with tools.enabled or tools.blocked."
        )

    def edited(self, history: History) -> list[AnyMessage]:
        """The history without what this endpoint has refused, in this process or an earlier one."""
        for message in history:
            if (mark := mark_of(message, self.origin)) and "remedies" in mark:
                self._learn(stored := mark["remedies"])
                self._unstored = [learned for learned in self._unstored if not _within(learned, stored)]
        return [self._with_edits(message) for message in history] if self._edits else list(history)

    def _with_edits(self, message: AnyMessage) -> AnyMessage:
        for edit in self._edits.get(key_of(message), ()):
            message = edit.change(message)
        return message

    def _learn(self, remedies: dict[str, list[str]]) -> None:
        for name, keys in remedies.items():
            remedy = _BY_NAME.get(name)
            if isinstance(remedy, Reform) and name not in self._known:
                self.form = remedy.change(self.form)
            elif isinstance(remedy, Edit):
                for key in keys:
                    if remedy not in (edits := self._edits.setdefault(key, [])):
                        edits.append(remedy)
            self._known.add(name)

    def _attempt(self, wants_call: bool, history: History, form: Form) -> Attempt:
        settings: dict[str, Any] = {}
        if self._api:
            settings["fields"] = dict.fromkeys(form.without)
            if self._config.max_tokens:
                settings["fields"]["max_completion_tokens"] = form.max_tokens_field
        return Attempt(
            render(history, form, self.origin), wants_call and form.forced_choice, settings, form, history
        )

    def _refusal(self, error: Exception, redactor: Redactor) -> Refusal | None:
        failure = classify(error, self._role, self._config, redactor).error
        status = failure.metadata.get("status_code")
        certain = failure.code in ("model_rejected", "model_refused") and status in (None, 400, 415, 422)
        if certain or (status in (404, 500) and failure.code != "context_overflow"):
            return Refusal(error, redactor.text(words_of(error))[:2000], certain)
        return None

    def _accept(self, search: Search, reply: AIMessage, warn: Callable[[str], None]) -> None:
        attempt, model = search.attempt, f"The model {self._config.model!r}"
        mark = reply.additional_kwargs[MARK] = Mark(origin=self.origin)
        if remedies := [_BY_NAME[name] for name in attempt.remedies]:
            if any(r.name not in self._known or (isinstance(r, Edit) and r.loses_content) for r in remedies):
                how = ", and ".join(remedy.how for remedy in remedies)
                warn(f"{model} refused a request ({search.first_words:.200}). It was sent again {how}.")
            self._learn(attempt.remedies)
            self._unstored.append(attempt.remedies)
        for unstored in self._unstored:  # The reply that it was learned from may have been discarded.
            for name, keys in unstored.items():
                mark.setdefault("remedies", {}).setdefault(name, []).extend(keys)
        if unseen := attempt.rendered.unseen:
            warn(f"{model} cannot take {', '.join(dict.fromkeys(unseen)):.300}, and got a note instead.")


def _within(some: dict[str, list[str]], others: dict[str, list[str]]) -> bool:
    return all(name in others and set(keys) <= set(others[name]) for name, keys in some.items())


def _within_profile(form: Form, chat: BaseChatModel) -> Form:
    """Less what LangChain knows that the model cannot do."""
    profile: dict[str, Any] = dict(chat.profile or {})
    barred = tuple(prefix for prefix, flag in _PROFILE_FLAGS.items() if profile.get(flag) is False)
    return replace(
        form,
        media=tuple(pattern for pattern in form.media if not pattern.startswith(barred)),
        media_in_results=form.media_in_results and profile.get("image_tool_message") is not False,
        forced_choice=form.forced_choice and profile.get("tool_choice") is not False,
    )
