"""The public `Fabric`: the SDK's, with the batch front end as one more method."""

from __future__ import annotations

from typing import TYPE_CHECKING

from deephost import sdk
from deephost_config.loader import ConfigSource, PathLike

if TYPE_CHECKING:
    from deephost.batch.batch import Batch
    from deephost.batch.grading.scorer import Scorer
    from deephost.batch.job import EngineName
    from deephost.batch.tasks.model import TaskSource


class Fabric(sdk.Fabric):
    __doc__ = sdk.Fabric.__doc__

    def batch(
        self,
        config: ConfigSource,
        tasks: TaskSource,
        *,
        base_dir: PathLike | None = None,
        concurrency: int = 8,
        engine: EngineName = "local",
        ray_address: str | None = None,
        max_retries: int = 2,
        out: PathLike | None = None,
        retry_failed: bool = False,
        samples: int = 1,
        scorer: Scorer | str | None = None,
        max_cost_usd: float | None = None,
        requests_per_minute: float | None = None,
        regrade: bool = False,
    ) -> Batch:
        """Run each task in a runtime and a workspace of its own, and yield results as they finish.

        `tasks` is a JSON Lines file or an iterable of mappings. With `out`, results are appended to that
        file too, and the tasks that it already has a score for are skipped. See docs/evaluation.md.
        """
        from deephost.batch.batch import Batch
        from deephost.batch.job import Job

        job = Job(
            self.plan(config, base_dir=base_dir),
            tasks,
            scorer,
            concurrency=concurrency,
            engine=engine,
            ray_address=ray_address,
            max_retries=max_retries,
            out=out,
            retry_failed=retry_failed,
            samples=samples,
            max_cost_usd=max_cost_usd,
            requests_per_minute=requests_per_minute,
            regrade=regrade,
        )
        return Batch(job)
