"""Renders a model request in the format that its endpoint accepts. This is the last step before the model."""

from functools import partial
from typing import Any, cast

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain.agents.structured_output import ToolStrategy
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AnyMessage, SystemMessage

from deephost_adapter.agent.attachments import check_attachments, with_attached_media
from deephost_adapter.agent.turn import current_scope, use_scope
from deephost_adapter.compat import stack
from deephost_adapter.middleware.handlers import ModelHandler
from deephost_adapter.models.build import Model
from deephost_adapter.models.context.budget import Budget, estimate_prompt
from deephost_adapter.models.errors import Overflow
from deephost_adapter.models.requests.recovery import Attempt
from deephost_adapter.models.requests.render import render
from deephost_adapter.models.requests.schemas import with_plain_schema
from deephost_config.providers import IMAGES, RequestFormat

_COMMON_FORMAT = RequestFormat(media=(*IMAGES, "application/pdf"))


class RequestRenderer(AgentMiddleware[Any, Any, Any]):
    """Checks a request's size, inlines its media, and sends it through the model's endpoint."""

    name = stack.CONTENT_FILTER  # Replaces that middleware, which is the innermost.

    def __init__(self, model: Model) -> None:
        self._model = model
        self._warned_of_tool_limit = False

    async def awrap_model_call(self, request: ModelRequest[Any], handler: ModelHandler) -> ModelResponse[Any]:
        if not self._model.is_same_model(request.model):
            return await handler(_render_for_unknown_model(request))
        self._check_size(request)
        if not self._model.config.traits.real:
            return await handler(request)
        scope = current_scope()
        warn = partial(scope.turn.warn, agent=scope.agent)
        answer = request.response_format if isinstance(request.response_format, ToolStrategy) else None
        too_many = self._model.endpoint.tool_limit_warning(len(request.tools) + bool(answer))
        if too_many and not self._warned_of_tool_limit:
            self._warned_of_tool_limit = True
            warn(too_many)

        async def call(attempt: Attempt) -> ModelResponse[Any]:
            if not attempt.is_probe:
                return await handler(_apply_attempt(request, attempt, answer))
            with use_scope(scope, side_call="probe"):
                return await handler(_apply_attempt(request, attempt, answer))

        messages = with_attached_media(request.messages)
        check_attachments(messages, self._model)
        history: list[AnyMessage] = [*filter(None, [request.system_message]), *messages]
        response = await self._model.endpoint.send(history, call, warn, scope.turn.redactor, bool(answer))
        check_attachments(messages, self._model)  # The endpoint may have just refused the media.
        return response

    def _check_size(self, request: ModelRequest[Any]) -> None:
        """Raise `Overflow` if the request exceeds the window, since some servers would silently truncate it.

        Also records the size of the prompt, which is complete only here.
        """
        model = self._model
        prompt = estimate_prompt(request)
        model.prompt_tokens[current_scope().agent] = prompt
        current_scope().notes.window = model.window
        budget = Budget.of(model, prompt)
        if model.window and budget.tokens(model.endpoint.edited(request.messages)) > budget.room:
            message = f"The request does not fit the window of {model.config.model!r}. "
            raise Overflow("context_overflow", message, role=model.role)


def _render_for_unknown_model(request: ModelRequest[Any]) -> ModelRequest[Any]:
    """Render the request in a common format, for a model that a middleware has swapped in."""
    history = [*filter(None, [request.system_message]), *with_attached_media(request.messages)]
    rendered = render(history, _COMMON_FORMAT, origin="unknown")
    return _apply_attempt(request, Attempt(rendered, True, {}, _COMMON_FORMAT, history), None)


def _apply_attempt(
    request: ModelRequest[Any], attempt: Attempt, answer: ToolStrategy[Any] | None
) -> ModelRequest[Any]:
    """Return the request with the messages, tools and settings of one attempt."""
    messages = attempt.rendered.messages
    model = request.model
    system = messages[0] if messages and isinstance(messages[0], SystemMessage) else None
    messages = messages[1:] if system else messages
    if answer and not attempt.forced:
        model = cast(BaseChatModel, _WithoutToolChoice(model))
        system = _append_line(
            system, f"Give your final answer by calling the tool {answer.schema_specs[0].name}."
        )
    if attempt.form.plain_schemas:
        request = request.override(tools=[with_plain_schema(tool) for tool in request.tools])
    settings = {**request.model_settings, **attempt.settings}
    return request.override(model=model, system_message=system, messages=messages, model_settings=settings)


def _append_line(system: SystemMessage | None, line: str) -> SystemMessage:
    if system is None:
        return SystemMessage(line)
    if isinstance(system.content, str):
        return SystemMessage(f"{system.content}\n\n{line}")
    return SystemMessage([*system.content, {"type": "text", "text": line}])


class _WithoutToolChoice:
    """Wraps a model to drop `tool_choice`, which LangChain always forces for structured output."""

    def __init__(self, chat: BaseChatModel) -> None:
        self._chat = chat

    def bind_tools(self, tools: Any, *, tool_choice: Any = None, **settings: Any) -> Any:
        return self._chat.bind_tools(tools, **settings)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._chat, name)
