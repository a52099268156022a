"""The adapter that NeMo Fabric calls."""

import asyncio
from typing import Any

from nemo_fabric_adapter_contract.models import AgentRunRequest, AgentRunResult, RuntimeContext
from nemo_fabric_adapters.common.lifecycle import LifecycleError, OpenAIChunkEmitter, invocation_deadline

from deephost import ErrorInfo, Fabric, FabricConfigError, FabricError, RunRequest, RunResult, Runtime
from deephost.frontends.nemo.config import build_config, harness_settings
from deephost.frontends.nemo.results import failed_result, to_nemo_result


class Adapter:
    """Serves one NeMo Fabric runtime with one deephost runtime."""

    _runtime: Runtime

    async def start(self, payload: dict[str, Any]) -> None:
        try:
            self._runtime = await Fabric().start_runtime(
                build_config(payload),
                base_dir=payload["base_dir"],
                name=harness_settings(payload).get("name"),
                labels={"nemo_runtime_id": payload["runtime_context"]["runtime_id"]},
            )
        except FabricError as error:
            raise LifecycleError(error.code or "internal", error.message, retryable=error.retryable) from None

    async def invoke(self, request: AgentRunRequest, context: RuntimeContext) -> AgentRunResult:
        return await self._run_with_deadline(request, context, None)

    async def invoke_openai_stream(
        self, request: AgentRunRequest, context: RuntimeContext, emit: OpenAIChunkEmitter
    ) -> AgentRunResult:
        return await self._run_with_deadline(request, context, emit)

    async def stop(self) -> None:
        if hasattr(self, "_runtime"):  # It is called after a failed start too.
            await self._runtime.stop()

    async def _run_with_deadline(
        self, request: AgentRunRequest, context: RuntimeContext, emit: OpenAIChunkEmitter | None
    ) -> AgentRunResult:
        """Run a turn, and cancel it at its deadline. Otherwise NeMo Fabric would soon drop the whole runtime."""
        turn = asyncio.create_task(self._turn(request, context.request_id, emit))
        left = invocation_deadline(context) - asyncio.get_running_loop().time()
        _, late = await asyncio.wait([turn], timeout=None if context.deadline_millis is None else left)
        if late:
            await self._runtime.cancel()
        try:
            return to_nemo_result(await turn, context.artifacts.root, timed_out=bool(late))
        except FabricError as error:
            return failed_result(ErrorInfo.from_exception(error))

    async def _turn(
        self, request: AgentRunRequest, request_id: str, emit: OpenAIChunkEmitter | None
    ) -> RunResult:
        arguments: dict[str, Any]
        decisions = request.extensions.get("decisions")
        if decisions is None:
            own = RunRequest(
                input=request.input,
                request_id=request_id,
                context=request.context,
                relay_session_root=request.relay_session_root,
            )
            arguments = {"request": own}
        elif request.input:
            raise FabricConfigError("Give an input or decisions, not both.", code="config_invalid")
        else:
            arguments = {"decisions": decisions, "context": request.context}
        if emit is None:
            if decisions is None:
                return await self._runtime.invoke(**arguments)
            return await self._runtime.decide(**arguments)
        stream = self._runtime.invoke_openai_stream(**arguments)
        async for chunk in stream:
            await emit(chunk)
        return await stream.result()
