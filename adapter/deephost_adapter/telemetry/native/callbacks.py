"""Turn LangChain's runs into a trace's spans: one for each model call, tool call and subagent."""

from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.outputs import LLMResult
from langgraph.types import Command

from deephost_adapter.agent.turn import current_scope
from deephost_adapter.telemetry.native.steps import AgentRun, ModelCall, Step, ToolCall
from deephost_adapter.telemetry.native.trace import OpenSpan, Outcome, Trace


class SpanCallbacks(BaseCallbackHandler):
    """Starts and ends spans as LangChain's runs do.

    Parents come from run ids and not from the current context, so parallel work nests correctly.
    """

    run_inline = True

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._spans: dict[UUID, OpenSpan] = {}
        self._parents: dict[UUID | None, OpenSpan] = {}
        """For every run, graph nodes too, the span that its children go under."""

    def on_chain_start(
        self, serialized: Any, inputs: Any, *, run_id: UUID, parent_run_id: UUID | None = None, **kwargs: Any
    ) -> None:
        parent = self._parents.get(parent_run_id, self._trace.root)
        agent = (kwargs.get("metadata") or {}).get("lc_agent_name")
        if isinstance(parent.step, ToolCall) and agent and kwargs.get("name") == agent:
            self._start(AgentRun(agent, _last_text(inputs) or ""), run_id, parent_run_id)
        else:
            self._parents[run_id] = parent

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **kwargs: Any) -> None:
        step = self._step(run_id)
        if isinstance(step, AgentRun):
            step.output = _last_text(outputs)
        self._end(run_id, Outcome())

    def on_chat_model_start(
        self,
        serialized: Any,
        messages: list[list[BaseMessage]],
        *,
        run_id: UUID,
        parent_run_id: UUID | None = None,
        **kwargs: Any,
    ) -> None:
        metadata = kwargs.get("metadata") or {}
        parameters = kwargs.get("invocation_params") or {}
        settings = {
            "temperature": metadata.get("ls_temperature"),
            "max_tokens": metadata.get("ls_max_tokens"),
            "top_p": parameters.get("top_p"),
        }
        call = ModelCall(
            model=metadata.get("ls_model_name") or "unknown",
            provider=current_scope().model.provider,  # LangChain calls every compatible server "openai".
            messages=messages[0],
            settings={name: value for name, value in settings.items() if value is not None},
        )
        self._start(call, run_id, parent_run_id)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        choices = [choice for row in response.generations for choice in row]
        reply = getattr(choices[0], "message", None) if choices else None
        step = self._step(run_id)
        if isinstance(step, ModelCall) and isinstance(reply, AIMessage):
            step.reply = reply
        self._end(run_id, Outcome())

    def on_tool_start(
        self,
        serialized: dict[str, Any],
        input_str: str,
        *,
        run_id: UUID,
        parent_run_id: UUID | None = None,
        **kwargs: Any,
    ) -> None:
        inputs = kwargs.get("inputs")
        arguments = input_str if inputs is None else inputs
        call = ToolCall(
            serialized["name"], kwargs.get("tool_call_id"), serialized.get("description"), arguments
        )
        self._start(call, run_id, parent_run_id)

    def on_tool_end(self, output: Any, *, run_id: UUID, **kwargs: Any) -> None:
        message = _last_message(output.update) if isinstance(output, Command) else output
        text = message.text if isinstance(message, BaseMessage) else str(message)
        step = self._step(run_id)
        if isinstance(step, ToolCall):
            step.output = text
        failed = isinstance(message, ToolMessage) and message.status == "error"
        self._end(run_id, Outcome("failed", "tool_error", text) if failed else Outcome())

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        self._end(run_id, Outcome.of(error))

    on_llm_error = on_tool_error = on_chain_error

    def _start(self, step: Step, run_id: UUID, parent_run_id: UUID | None) -> None:
        parent = self._parents.get(parent_run_id, self._trace.root)
        opened = self._trace.start(step, parent)
        self._spans[run_id] = opened
        self._parents[run_id] = opened

    def _step(self, run_id: UUID) -> Step | None:
        return self._spans[run_id].step if run_id in self._spans else None

    def _end(self, run_id: UUID, outcome: Outcome) -> None:
        self._parents.pop(run_id, None)
        opened = self._spans.pop(run_id, None)
        if opened:
            self._trace.end(opened, outcome)


def _last_message(state: Any) -> Any:
    messages = state.get("messages") if isinstance(state, dict) else None
    return messages[-1] if isinstance(messages, list) and messages else None


def _last_text(state: Any) -> str | None:
    message = _last_message(state)
    return message.text if isinstance(message, BaseMessage) else None
