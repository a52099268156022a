"""`Job`: a batch's options, agent and tasks, all validated before anything runs."""

import inspect
import os
import re
from contextlib import AbstractAsyncContextManager
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, ValidationError

from deephost.batch.engines import Attempt
from deephost.batch.engines.local import open_local
from deephost.batch.grading.checks import TESTS
from deephost.batch.grading.scorer import Scorer, load_scorer
from deephost.batch.results.summary import Origin
from deephost.batch.tasks.fingerprints import Fingerprints
from deephost.batch.tasks.hidden_paths import hidden_paths
from deephost.batch.tasks.model import Task, TaskSource, load_tasks
from deephost.batch.worker.agent import PortableAgent, fingerprint
from deephost.batch.worker.attempt import Assignment, WorkerSpec
from deephost.sdk import Fabric
from deephost.types.errors import error_for, install_extra
from deephost.types.gate import ModelGate
from deephost.types.reports import RunPlan, raise_failures
from deephost_config.base import Amount, Count, FabricBaseModel, Text, faults_of
from deephost_config.errors import FabricConfigError
from deephost_config.root import FabricConfig

EngineName = Literal["local", "ray"]

# The other checks are about the machine that runs the tasks, which may not be this one.
_CHECKED_HERE = ("environment.workspace", "skills", "memory", "artifacts", "trust")
_MENTIONS_TESTS_FOLDER = re.compile(rf"(?<![\w.}}~/)]){TESTS}\b")


class Options(FabricBaseModel):
    """The arguments of a batch, other than its config, tasks and scorer."""

    concurrency: Count
    engine: EngineName
    ray_address: Text | None = None
    max_retries: Annotated[int, Field(ge=0)]
    out: Path | None = None
    retry_failed: bool
    samples: Annotated[Count, Field(le=10_000)]
    max_cost_usd: Amount | None = None
    requests_per_minute: Amount | None = None
    regrade: bool


def _validate_options(given: dict[str, object]) -> Options:
    try:
        options = Options.model_validate(given)
    except ValidationError as error:
        raise FabricConfigError.from_faults(faults_of(error), "The batch") from None
    if options.ray_address and options.engine != "ray":
        raise error_for("config_invalid", 'ray_address applies only with engine="ray".')
    if options.retry_failed and not options.out:
        raise error_for("config_invalid", "retry_failed applies only with out=, where the failures are.")
    if options.regrade and not (options.out and options.out.exists()):
        raise error_for(
            "config_invalid", "regrade applies only with out=, naming a results file that exists."
        )
    if options.regrade and options.retry_failed:
        raise error_for("config_invalid", "regrade calls no model, so it cannot go with retry_failed.")
    if options.engine == "ray" and not find_spec("ray"):
        raise error_for("dependency_missing", f"The package ray is not installed. {install_extra('ray')}")
    return options


class Job:
    """A validated batch. It makes each task's assignment, and opens the engine that runs them."""

    def __init__(
        self, plan: RunPlan, source: TaskSource, scorer: Scorer | str | None, **given: object
    ) -> None:
        self.plan = plan
        self.options = _validate_options(given)
        report = Fabric().preflight(plan.config, base_dir=plan.base_dir)
        raise_failures([check for check in report.checks if check.name in _CHECKED_HERE])
        self._agent = PortableAgent.of(plan, report)
        self._files_digest = self._agent.files_digest()
        self._default_origin = self._origin_of(self._agent.config)
        self._task_origins: dict[str, Origin] = {}
        self.tasks = load_tasks(source, plan.base_dir, self._register_task)
        _check_sandbox_supports(plan.config, self.tasks)
        tasks_file = Path(os.path.realpath(source)) if isinstance(source, str | os.PathLike) else None
        folders = [plan.base_dir, *([tasks_file.parent] if tasks_file else ()), Path.cwd()]
        self._scorer = None if scorer is None else load_scorer(scorer, folders)
        self.scorer_name: str = getattr(self._scorer, "__name__", "unnamed") if self._scorer else ""
        out = self.options.out
        self._hidden = hidden_paths(plan, self.tasks, tasks_file, out and out.resolve())
        # A scorer that lies in the workspace may be mended before a regrade.
        scorer_file = getattr(inspect.getmodule(self._scorer), "__file__", None) if self._scorer else None
        unhashed = {*self._hidden, os.path.realpath(scorer_file)} if scorer_file else self._hidden
        self.fingerprints = Fingerprints(plan.workspace, unhashed)

    def _register_task(self, task: Task) -> None:
        """Validate a task's own config, and record its origin. Raises `ValueError`."""
        if task.config:
            self._task_origins[str(task.id)] = self._origin_of(self._agent.config_for(task, self.plan))

    def _origin_of(self, config: FabricConfig) -> Origin:
        model = config.main_model
        name = model.model if model.traits.real else f"{model.provider}:{model.model}"
        return Origin(name, fingerprint(config, self._files_digest))

    def origin(self, task: Task) -> Origin:
        """Return the model and config fingerprint with which `task` runs now."""
        return self._task_origins.get(str(task.id), self._default_origin)

    def assignment(self, task: Task, sample: int) -> Assignment:
        labels: dict[str, object] = {
            "id": task.id,
            "sample": sample,
            "task_metadata": task.metadata,
            "scorer": self.scorer_name,
        }
        return Assignment(
            task,
            self._agent.config_for(task, self.plan),
            Path(task.workspace) if task.workspace else self.plan.workspace,
            labels if self.options.regrade else {**labels, **self.origin(task)._asdict()},
        )

    def open_engine(self, gate: ModelGate, count: int) -> AbstractAsyncContextManager[Attempt]:
        """Open the chosen engine, sized for `count` attempts."""
        spec = WorkerSpec(self._agent.without(self._hidden), self._scorer, self.options.regrade)
        if self.options.engine == "local":
            return open_local(spec, self._hidden, gate)
        from deephost.batch.engines.cluster import open_cluster

        concurrency = min(self.options.concurrency, count)
        return open_cluster(spec, self._hidden, gate, concurrency, self.options.ray_address)


def _check_sandbox_supports(config: FabricConfig, tasks: list[Task]) -> None:
    """Raise if a task's setup or check needs something that the sandbox provider lacks."""
    sandbox = config.sandbox_provider
    provider = f"environment.provider {config.environment_provider!r}"
    for task in tasks:
        if (task.check or task.setup) and not sandbox.has_shell:
            raise error_for(
                "config_invalid",
                f"Task {task.id!r:.80} has a {'check' if task.check else 'setup'}, but {provider} has no sandbox "
                "to run it in. Set it to 'bubblewrap' or 'b3os', or to 'shell' to run the model's code unconfined.",
            )
        check = task.check
        if check and check.files and not sandbox.confined and _MENTIONS_TESTS_FOLDER.search(check.command):
            raise error_for(
                "config_invalid",
                f"The check of task {task.id!r:.80} names {TESTS}, which {provider} cannot make. "
                "Write $DEEPHOST_TESTS in its place, or use 'bubblewrap'.",
            )
