"""Relay's Deep Agents middleware, made safe for parallel subagents and unable to fail a turn."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from langchain.agents.middleware import ModelRequest, ModelResponse, ToolCallRequest
from langchain_core.messages import ToolMessage
from langgraph.types import Command
from nemo_relay.integrations.deepagents import NemoRelayDeepAgentsMiddleware

from deephost_adapter.telemetry.relay.scopes import delegation

Request = TypeVar("Request")
Reply = TypeVar("Reply")
Handler = Callable[[Request], Awaitable[Reply]]
ToolReply = ToolMessage | Command[Any]


class RelayMiddleware(NemoRelayDeepAgentsMiddleware):
    """Records model and tool calls with Relay. A failure to record goes to `on_fault`."""

    def __init__(self, on_fault: Callable[[Exception], None], may_bypass: bool, **description: Any) -> None:
        """`may_bypass` lets a call that Relay cannot encode run without it."""
        super().__init__(**description)
        self._on_fault = on_fault
        self._may_bypass = may_bypass

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Handler[ModelRequest[Any], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        return await self._call_through_relay(super().awrap_model_call, request, handler)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Handler[ToolCallRequest, ToolReply]
    ) -> ToolReply:
        async def delegate(request: ToolCallRequest) -> ToolReply:
            with delegation():
                return await handler(request)

        delegates = request.tool_call["name"] == "task"
        return await self._call_through_relay(
            super().awrap_tool_call, request, delegate if delegates else handler
        )

    async def _call_through_relay(
        self,
        relay: Callable[[Request, Handler[Request, Reply]], Awaitable[Reply]],
        request: Request,
        handler: Handler[Request, Reply],
    ) -> Reply:
        """Make the call exactly once, through Relay, and return its own outcome even if recording fails."""
        replies: list[Reply] = []
        errors: list[Exception] = []
        running = asyncio.Lock()
        cancelled = False

        async def call(request: Request) -> Reply:
            if cancelled:
                raise asyncio.CancelledError
            try:
                async with running:
                    replies.append(await handler(request))
            except Exception as error:
                errors.append(error)
                raise
            return replies[-1]

        try:
            return await relay(request, call)
        except asyncio.CancelledError:
            # Relay runs the call as a task, which it cancels but does not wait for.
            cancelled = True
            async with running:
                raise
        except Exception as fault:
            if not errors:
                # A guardrail may also come from the system's plugins, and only its text sets it apart.
                if not self._may_bypass or "guardrail rejected" in str(fault):
                    raise
                self._on_fault(fault)
        if errors:
            # Relay wraps a tool's exception in its own, which would lose the error's code.
            raise errors[-1]
        return replies[-1] if replies else await handler(request)
