"""Keeps a conversation within the model's window, by summarizing its older part."""

import os
from dataclasses import dataclass, field, replace
from typing import Any

from deepagents.backends.protocol import BackendProtocol
from deepagents.middleware.summarization import SUMMARIZATION_EVENT_KEY
from langchain.agents.middleware import ExtendedModelResponse, ModelRequest
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage
from langgraph.types import Command

from deephost.types.content import attachments_in
from deephost.types.results import new_id
from deephost_adapter.agent.attachments import with_attached_text
from deephost_adapter.agent.failures import ModelFailure
from deephost_adapter.agent.turn import current_scope
from deephost_adapter.compat.summarization import Event, SummarizationBase
from deephost_adapter.middleware.handlers import ModelHandler
from deephost_adapter.models.build import Model
from deephost_adapter.models.context.budget import Budget, estimate_prompt, estimate_tokens, reported_scale
from deephost_adapter.models.context.summarizer import summarize
from deephost_adapter.models.errors import OVERFLOW_ADVICE, Overflow
from deephost_adapter.models.requests.edits import unanswered

_FULL_SHARE = 0.85
"""A conversation that fills more than this share of the window is summarized."""
_KEPT_SHARE = 0.1
"""The latest messages that fit in this share of the room for messages are kept word for word."""
_MAX_SUMMARY_WORDS = 4000
_MAX_SUMMARIES_IN_A_ROW = 3
_MAX_EXCERPT_LENGTH = 4000


@dataclass
class _Conversation:
    """The messages of one model call, and the changes to the state that are stored if it is answered."""

    messages: list[AnyMessage]
    state: dict[str, Any]
    update: dict[str, Any] = field(default_factory=dict)

    @property
    def event(self) -> Event:
        return self.update.get(SUMMARIZATION_EVENT_KEY) or self.state.get(SUMMARIZATION_EVENT_KEY) or {}

    @property
    def start(self) -> int:
        """The index of the first message that the summary does not replace."""
        return int(self.event.get("cutoff_index", 0))

    @property
    def since_summary(self) -> list[AnyMessage]:
        """The messages that came after the summary was made."""
        return self.messages[self.event.get("created_at_index", self.start) :]

    @property
    def summaries_in_a_row(self) -> int:
        """How many of this turn's last model calls each needed a summary."""
        event = self.state.get(SUMMARIZATION_EVENT_KEY) or {}
        since = [message.type for message in self.messages[event.get("created_at_index", 0) :]]
        return int(event.get("in_a_row", 0)) if since.count("ai") == 1 and "human" not in since else 0


class Summarization(SummarizationBase):
    """Summarizes before a call that would nearly fill the window, and after one that was refused as too long."""

    def __init__(self, model: Model, backend: BackendProtocol) -> None:
        super().__init__(model.chat, backend=backend)
        self._agent_model = model
        self._full_share = float(os.environ.get(model.config.traits.trigger_variable or "") or _FULL_SHARE)

    async def awrap_model_call(self, request: ModelRequest[Any], handler: ModelHandler) -> Any:
        conversation = _Conversation(list(request.messages), dict(request.state))
        visible = self._visible(conversation)
        budget = self._budget(request, conversation, visible)
        if self._is_full(conversation, budget, visible):
            await self._summarize(conversation, budget, budget)
            visible = self._visible(conversation)
        while True:
            try:
                response = await handler(request.override(messages=visible))
                break
            except ModelFailure as failure:
                if failure.fault not in ("size", "history"):
                    raise
                budget = self._budget(request, conversation, visible)  # The prompt has been measured now.
                if not await self._make_room(conversation, budget, budget.shrunk_to(visible)):
                    raise self._with_sizes(failure, budget, visible) from None
                visible = self._visible(conversation)
        if not conversation.update:
            return response
        return ExtendedModelResponse(model_response=response, command=Command(update=conversation.update))

    async def compact(self, state: dict[str, Any]) -> dict[str, Any]:
        """Summarizes all but the last reply. Returns the state's update, which is empty if there is too little."""
        conversation = _Conversation(list(state.get("messages", ())), state)
        if len(self._visible(conversation)) > 2:
            budget = Budget.of(
                self._agent_model, self._agent_model.prompt_tokens.get(current_scope().agent, 0)
            )
            await self._replace_older(conversation, _cutoff(conversation, budget, 0), budget, inputs=[])
        return conversation.update

    def _visible(self, conversation: _Conversation) -> list[AnyMessage]:
        """Return the messages as the model will see them, with text attachments inlined."""
        return with_attached_text(self.visible(conversation.messages, conversation.event or None))

    def _budget(
        self, request: ModelRequest[Any], conversation: _Conversation, visible: list[AnyMessage]
    ) -> Budget:
        # Later middleware adds to the prompt, so its true size is known only from an earlier call.
        prompt = self._agent_model.prompt_tokens.get(current_scope().agent) or estimate_prompt(request)
        if not any(isinstance(message, AIMessage) for message in conversation.since_summary):
            return Budget.of(self._agent_model, prompt)  # Any count is of a request from before the summary.
        return Budget.of(
            self._agent_model, prompt, reported_scale(prompt, self._agent_model.endpoint.edited(visible))
        )

    def _is_full(self, conversation: _Conversation, budget: Budget, visible: list[AnyMessage]) -> bool:
        """Whether the window is nearly full, and a summary would free enough of it to be worth a call."""
        share = self._full_share
        trigger = min(budget.room, max(share * budget.window - budget.prompt, share * budget.room))
        if not budget.room or budget.tokens(self._agent_model.endpoint.edited(visible)) < trigger:
            return False
        cutoff = _cutoff(conversation, budget, budget.room * _KEPT_SHARE)
        older = conversation.messages[conversation.start : cutoff]
        inputs = _current_inputs(
            conversation.messages, cutoff
        )  # A summary repeats these, so they free nothing.
        freed = budget.tokens(with_attached_text([message for message in older if message not in inputs]))
        return freed >= trigger / 4 and budget.tokens(unanswered(visible)) < budget.room

    async def _make_room(self, conversation: _Conversation, budget: Budget, shrunk: Budget) -> bool:
        """Summarize or shorten results after the request was refused. Returns False if neither can help."""
        latest = unanswered(self._visible(conversation))
        if budget.tokens(latest) > budget.room and await self._shorten_results(conversation, shrunk):
            return True
        if self._agent_model.window and estimate_tokens(latest[-1:]) > budget.unscaled().room:
            return False  # No summary would help.
        return await self._summarize(conversation, budget, shrunk) or await self._shorten_results(
            conversation, shrunk
        )

    async def _summarize(self, conversation: _Conversation, budget: Budget, shrunk: Budget) -> bool:
        """Summarize all but the latest messages, or the second time all but the last. False if none are left."""
        is_first = SUMMARIZATION_EVENT_KEY not in conversation.update
        cutoff = _cutoff(conversation, budget, shrunk.room * _KEPT_SHARE if is_first else 0)
        if cutoff <= conversation.start:
            return False
        scope = current_scope()
        in_a_row = conversation.summaries_in_a_row + 1
        inputs = self._agent_model.endpoint.edited(_current_inputs(conversation.messages, cutoff))
        input_tokens = budget.tokens(with_attached_text(inputs))
        beside_inputs = replace(shrunk, prompt=shrunk.prompt + input_tokens)
        if in_a_row >= _MAX_SUMMARIES_IN_A_ROW and beside_inputs.is_cramped:
            stopped = f"The turn was stopped, as {in_a_row} model calls in a row needed a summary."
            sizes = (
                f"{shrunk.describe()} The input, which is kept word for word, takes about {input_tokens:,}."
            )
            raise Overflow("context_overflow", f"{stopped} {sizes} {shrunk.advice}")
        if budget.is_cramped:
            scope.turn.warn(f"The history must be summarized often. {budget.describe()}", scope.agent)
        elif in_a_row >= _MAX_SUMMARIES_IN_A_ROW:
            scope.turn.warn(
                "Several model calls in a row needed a summary. Use a larger window.", scope.agent
            )
        await self._replace_older(conversation, cutoff, beside_inputs, inputs)
        conversation.event["in_a_row"] = in_a_row
        return True

    async def _replace_older(
        self, conversation: _Conversation, cutoff: int, budget: Budget, inputs: list[AnyMessage]
    ) -> None:
        """Replace the messages before `cutoff` with a summary that repeats `inputs` and the plan."""
        kept = len(conversation.messages) - cutoff
        older = await self.save_media(self._visible(conversation)[:-kept])
        summary = await summarize(self._agent_model, older, min(budget.room // 8, _MAX_SUMMARY_WORDS))
        conversation.update |= await self.archive(older, summary, conversation.state | conversation.update)
        event = conversation.event
        event["summary_message"] = _with_inputs_and_plan(
            event["summary_message"], inputs, conversation.state.get("todos")
        )
        event["cutoff_index"] = cutoff
        event["created_at_index"] = len(conversation.messages)

    async def _shorten_results(self, conversation: _Conversation, budget: Budget) -> bool:
        """Moves the latest long tool results to files, and keeps the start and end of each. Done once."""
        if "messages" in conversation.update:
            return False
        results = [
            message for message in unanswered(conversation.messages) if isinstance(message, ToolMessage)
        ]
        shortened = {}
        for result in results:
            length = max(200, min(_MAX_EXCERPT_LENGTH, budget.room // len(results)))
            if len(result.text) > 2 * length:
                path = await self.save_result(new_id("result"), result.text)
                if path:
                    shortened[result.id] = _excerpt(result, length, path)
        if shortened:
            conversation.messages = [shortened.get(message.id, message) for message in conversation.messages]
            conversation.update["messages"] = list(shortened.values())
        return bool(shortened)

    def _with_sizes(self, failure: ModelFailure, budget: Budget, visible: list[AnyMessage]) -> ModelFailure:
        """Adds the sizes to an overflow, and says whether the latest messages are too large to keep."""
        if failure.fault != "size":
            return failure
        latest = budget.tokens(unanswered(visible))
        room = budget.shrunk_to(visible).room
        sizes = f"The latest input or tool results take about {latest:,} tokens"
        if self._agent_model.window:
            sizes += f". {budget.describe()}"
        else:
            sizes += f", and the system prompt and the tools {budget.prompt:,}."
        cause = failure.error.message.removesuffix(OVERFLOW_ADVICE)
        metadata = {**failure.error.metadata, "input_too_large": 0 < room < 2 * latest}
        return Overflow("context_overflow", f"{cause}{sizes} {budget.advice}", **metadata)


def _cutoff(conversation: _Conversation, budget: Budget, kept_tokens: float) -> int:
    """Return the index of the first message to keep. The last one always stays, and a result stays with its call."""
    messages = conversation.messages
    cutoff = len(messages)
    tokens = 0
    for index in reversed(range(conversation.start + 1, len(messages))):
        tokens += budget.tokens(with_attached_text([messages[index]]))
        if tokens > kept_tokens and cutoff < len(messages):
            break
        if not isinstance(messages[index], ToolMessage):
            cutoff = index
    return cutoff if cutoff < len(messages) else conversation.start


def _current_inputs(messages: list[AnyMessage], cutoff: int) -> list[AnyMessage]:
    """Return this turn's input and steering, or a subagent's task, from the messages before `cutoff`."""
    input_id = current_scope().turn.request.message.id
    inputs: list[AnyMessage] = []
    for index in reversed(range(len(messages))):
        message = messages[index]
        if isinstance(message, HumanMessage) and index < cutoff:
            inputs.append(message)
        is_final_reply = isinstance(message, AIMessage) and not message.tool_calls
        if message.id == input_id or is_final_reply:
            break
    return inputs[::-1]


def _with_inputs_and_plan(summary: AnyMessage, inputs: list[AnyMessage], todos: Any) -> AnyMessage:
    """Adds the inputs and the plan to a summary, word for word."""
    text = str(summary.text)
    files = []
    for message in inputs:
        text += f"\n\nThe user's input at the time of this summary:\n<input>\n{message.text}\n</input>"
        files += [file.to_mapping() for file in attachments_in(message.content)]
    if todos:
        steps = "\n".join(f"- [{todo['status']}] {todo['content']}" for todo in todos)
        text += f"\n\nYour plan at the time of this summary:\n<plan>\n{steps}\n</plan>"
    return summary.model_copy(update={"content": [{"type": "text", "text": text}, *files] if files else text})


def _excerpt(result: ToolMessage, length: int, path: str) -> AnyMessage:
    """Return the result with its middle replaced by a note that names the file with the full text."""
    whole = result.text
    note = f"[The middle does not fit the context window. All {len(whole):,} characters are in {path}]"
    text = f"{whole[: length // 2]}\n{note}\n{whole[-length // 2 :]}"
    media = [dict(block) for block in result.content_blocks if block["type"] != "text"]
    return result.model_copy(update={"content": [{"type": "text", "text": text}, *media] if media else text})
