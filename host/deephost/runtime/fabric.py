"""`Fabric`: the SDK's entry point."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from deephost.resolve.checks.preflight import run_checks
from deephost.resolve.plan import make_plan
from deephost.runtime.doctor import report_of, run_doctor
from deephost.runtime.host.functions import Tools, read_functions
from deephost.runtime.host.gate import GateProxy
from deephost.runtime.host.questions import (
    ElicitationHandler,
    NetworkHandler,
    QuestionHandlers,
    elicitation_handler,
)
from deephost.runtime.messages.history import read_history
from deephost.runtime.pending import PendingRuntime
from deephost.runtime.runtime import Runtime
from deephost.runtime.session import Session
from deephost.runtime.storage.catalog import StoredRuntimes
from deephost.runtime.storage.uploads import Files, check_files
from deephost.runtime.turn.attachments import AttachmentSource
from deephost.runtime.turn.request import refuse_unsupported
from deephost.runtime.turn.results import lifecycle_event
from deephost.store.open_request import OpenRequest
from deephost.system.blocking import run_blocking
from deephost.system.event_loop import in_background
from deephost.types.errors import error_for
from deephost.types.gate import ModelGate
from deephost.types.inputs import input_text
from deephost.types.reports import DoctorReport, RunPlan
from deephost.types.results import RunRequest, RunResult
from deephost_config.loader import ConfigSource, PathLike


class Fabric(StoredRuntimes):
    """Runs agents. It holds no state, so make as many as you like.

    `config` is a `FabricConfig`, a mapping or the path of a JSON file. Relative paths in it start at
    `base_dir`: by default the file's folder, or else the current one.
    """

    def plan(self, config: ConfigSource, *, base_dir: PathLike | None = None) -> RunPlan:
        """Check the config and work out its folders. Starts nothing."""
        return make_plan(config, base_dir)

    def preflight(
        self, config: ConfigSource, *, base_dir: PathLike | None = None, env: Mapping[str, str] | None = None
    ) -> DoctorReport:
        """Run the quick checks that every start runs: those of `doctor` that need no host. It blocks."""
        plan = make_plan(config, base_dir, env)
        return report_of(plan.agent_name, run_checks(plan))

    async def doctor(
        self,
        config: ConfigSource,
        *,
        base_dir: PathLike | None = None,
        live: bool = False,
        env: Mapping[str, str] | None = None,
        tools: Tools | None = None,
    ) -> DoctorReport:
        """Report every fault. Contacts nothing, unless `live` asks to try the MCP servers and the models."""
        return await in_background(run_doctor(config, base_dir, env, live, tools))

    def start_runtime(
        self,
        config: ConfigSource,
        *,
        base_dir: PathLike | None = None,
        resume: str | None = None,
        fork: str | None = None,
        at_turn: int | None = None,
        name: str | None = None,
        user: str | None = None,
        labels: Mapping[str, str] | None = None,
        history: Sequence[Mapping[str, Any]] | None = None,
        wait_seconds: float = 0,
        env: Mapping[str, str] | None = None,
        tools: Tools | None = None,
        seed_workspace: PathLike | None = None,
        seed_exclude: Iterable[PathLike] = (),
        gate: ModelGate | None = None,
        on_network_request: NetworkHandler | None = None,
        on_elicitation: ElicitationHandler | None = None,
        overrides: object = None,
        streaming: bool = False,
        launch_collector: object = None,
        completion_wait_timeout: float = 1.0,
        service: object = None,
        expected_descriptor_sha256: str | None = None,
    ) -> PendingRuntime:
        """Start a new runtime, `resume` a stored one, or `fork` one with its turns up to `at_turn`.

        `name` resumes the runtime of that name, or creates it. `history` is a new runtime's earlier messages,
        in OpenAI's format. `wait_seconds` is how long to wait for a runtime that is open elsewhere.
        `user` is whose memory the runtime uses. Resumes and forks keep it, and a resume cannot name another.
        `seed_workspace` is a folder that a new runtime's own workspace starts as a copy of, without the
        paths in `seed_exclude`.
        `tools` are plain functions, sync or async, that the agent may call. They run in this process.
        `on_network_request` is awaited with each `host:port` that a command tries and the allow list lacks.
        `on_elicitation` gets an MCP server's question, and returns a mapping of answers, or None to decline.

        The keywords from `overrides` on are NeMo Fabric's. Every runtime can stream, so `streaming` and
        `completion_wait_timeout` change nothing; the others are refused if set.
        """

        async def start() -> Runtime:
            refuse_unsupported(
                overrides=overrides,
                launch_collector=launch_collector,
                service=service,
                expected_descriptor_sha256=expected_descriptor_sha256,
            )
            earlier = None if history is None else read_history(history)
            seed = None if seed_workspace is None else Path(seed_workspace).expanduser().resolve()
            if isinstance(seed_exclude, str | Path):
                raise error_for("config_invalid", "seed_exclude= must be a list of paths.")
            excluded = [(seed / path).resolve() for path in seed_exclude] if seed else []
            request = OpenRequest(
                resume,
                fork,
                at_turn,
                name,
                {} if labels is None else labels,
                earlier,
                wait_seconds,
                seed,
                excluded,
                user,
            )
            plan = make_plan(config, base_dir, env)
            functions = read_functions(tools)
            questions = QuestionHandlers(
                {"network": on_network_request, "elicitation": elicitation_handler(on_elicitation)}
            )
            session = await in_background(
                Session.open(plan, request, functions, questions), undo=Session.close
            )
            session.gate = None if gate is None else GateProxy(gate)
            return Runtime(session, wait_seconds)

        return PendingRuntime(start())

    async def run(
        self,
        config: ConfigSource,
        *,
        base_dir: PathLike | None = None,
        input: Any = None,
        request: RunRequest | None = None,
        attachments: Sequence[AttachmentSource] | None = None,
        files: Files | None = None,
        context: Mapping[str, Any] | None = None,
        idempotency_key: str | None = None,
        name: str | None = None,
        user: str | None = None,
        labels: Mapping[str, str] | None = None,
        history: Sequence[Mapping[str, Any]] | None = None,
        wait_seconds: float = 0,
        env: Mapping[str, str] | None = None,
        tools: Tools | None = None,
        on_elicitation: ElicitationHandler | None = None,
        expected_descriptor_sha256: str | None = None,
    ) -> RunResult:
        """Start a runtime, run one turn and stop it."""
        # Both are refused before a host is started for them.
        input_text(input)
        check_files(files)
        if idempotency_key is not None and name is None:
            raise error_for(
                "config_invalid", "idempotency_key= needs name=, as a key belongs to one runtime."
            )
        async with self.start_runtime(
            config,
            base_dir=base_dir,
            name=name,
            user=user,
            labels=labels,
            history=history,
            wait_seconds=wait_seconds,
            env=env,
            tools=tools,
            on_elicitation=on_elicitation,
            expected_descriptor_sha256=expected_descriptor_sha256,
        ) as runtime:
            started = lifecycle_event("runtime_start", "The runtime started.", runtime_id=runtime.runtime_id)
            result = await runtime.invoke(
                input=input,
                request=request,
                attachments=attachments,
                files=files,
                context=context,
                idempotency_key=idempotency_key,
            )
        stopped = lifecycle_event("runtime_stop", "The runtime stopped.", runtime_id=runtime.runtime_id)
        warnings = list(dict.fromkeys([*result.warnings, *runtime.warnings]))
        return result.model_copy(update={"events": [started, *result.events, stopped], "warnings": warnings})

    def run_sync(
        self,
        config: ConfigSource,
        *,
        base_dir: PathLike | None = None,
        input: Any = None,
        request: RunRequest | None = None,
        attachments: Sequence[AttachmentSource] | None = None,
        files: Files | None = None,
        context: Mapping[str, Any] | None = None,
        idempotency_key: str | None = None,
        name: str | None = None,
        user: str | None = None,
        labels: Mapping[str, str] | None = None,
        history: Sequence[Mapping[str, Any]] | None = None,
        wait_seconds: float = 0,
        env: Mapping[str, str] | None = None,
        tools: Tools | None = None,
        on_elicitation: ElicitationHandler | None = None,
    ) -> RunResult:
        """`run`, for code without asyncio. It works in a notebook too, where a loop is already running."""
        return run_blocking(
            self.run(
                config,
                base_dir=base_dir,
                input=input,
                request=request,
                attachments=attachments,
                files=files,
                context=context,
                idempotency_key=idempotency_key,
                name=name,
                user=user,
                labels=labels,
                history=history,
                wait_seconds=wait_seconds,
                env=env,
                tools=tools,
                on_elicitation=on_elicitation,
            )
        )
