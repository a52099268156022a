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
    def __init__(self, on_fault: Callable[[Exception], None], may_bypass: bool, **description: Any) -> None:
        """`may_bypass` lets a call that Relay cannot encode run without it."""
        super().__init__(**description)
        self._on_fault, self._may_bypass = on_fault, may_bypass

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Handler[ModelRequest[Any], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        return await self._through(super().awrap_model_call, request, handler)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Handler[ToolCallRequest, ToolReply]
    ) -> ToolReply:
        async def delegate(request: ToolCallRequest) -> ToolReply:
            with delegation():
                return await handler(request)

        delegates = request.tool_call["name"] == "task"
        return await self._through(super().awrap_tool_call, request, delegate if delegates else handler)

    async def _through(
        self,
        relay: Callable[[Request, Handler[Request, Reply]], Awaitable[Reply]],
        request: Request,
        handler: Handler[Request, Reply],
    ) -> Reply:
        """Make the call once, by way of Relay, and give its own outcome whatever befalls the record."""
        replies: list[Reply] = []
        errors: list[Exception] = []
        running, cancelled = asyncio.Lock(), False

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
            raise errors[
                -1
            ]  # Relay turns a tool's exception into its own, which would lose the error's code.
        return replies[-1] if replies else await handler(request)
