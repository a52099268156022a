"""The output formats of `deephost run`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from deephost import RunPlan, RunResult, Runtime
from deephost.frontends.cli.output.terminal import escape_controls, print_json, stderr, stdout

if TYPE_CHECKING:
    from deephost.frontends.cli.conversation.progress import Progress


@dataclass
class Printer:
    """Runs turns and prints them as events, as JSON, as a live display or as plain text."""

    as_json: bool
    events: bool
    _progress: "Progress | None" = None

    async def step(self, runtime: Runtime, plan: RunPlan, **request: Any) -> RunResult:
        """Run one turn, streaming it only if its events are printed or shown."""
        if self.events:
            stream = runtime.stream(**request)
            async for event in stream:
                print_json(event.to_mapping(), indent=None)
            result = await stream.result()
            print_json({"type": "result", "result": result.to_mapping()}, indent=None)
            return result
        if stderr.file.isatty():
            from deephost.frontends.cli.conversation.progress import Progress

            stream = runtime.stream(**request)
            self._progress = self._progress or Progress(plan, hold_answer=True)
            await self._progress.follow(stream)
            return await stream.result()
        # Nobody is watching, and not every model server can stream.
        if "decisions" in request:
            return await runtime.decide(request["decisions"])
        return await runtime.invoke(**request)

    def finish(self, result: RunResult) -> None:
        """Print the final result on stdout."""
        if self.as_json:
            print_json(result.to_mapping())
        elif self.events or result.status != "succeeded":
            return
        elif result.output.structured is not None:
            print_json(result.output.structured)
        elif stdout.file.isatty():
            from deephost.frontends.cli.output.markdown import TerminalMarkdown

            stdout.print(TerminalMarkdown(result.output.response))
            stdout.print()
        else:
            print(escape_controls(result.output.response).removesuffix("\n"))
