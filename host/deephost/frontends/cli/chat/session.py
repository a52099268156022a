"""The runtime behind a chat, which `/new`, `/resume`, `/reload` and `/model` replace."""

from pathlib import Path
from typing import Any

from deephost import Fabric, FabricConfig, FabricError, Runtime, Transcript
from deephost.frontends.cli.chat.skills import load_skill_commands
from deephost.frontends.cli.config.loader import command_line, load_agent
from deephost.frontends.cli.conversation.lifecycle import stop
from deephost.frontends.cli.errors import CommandError
from deephost.frontends.cli.mcp.prompts import PromptCommand, load_prompt_commands
from deephost.frontends.cli.mcp.startup import start_signed_in
from deephost.frontends.cli.output.formats import short_id
from deephost.frontends.cli.output.terminal import print_message
from deephost.sdk import ApprovalRules


class ChatSession:
    """A chat's config, its current runtime, and the state that lasts between messages."""

    runtime: Runtime

    def __init__(self, path: Path, agent: FabricConfig, **overrides: Any) -> None:
        self._path = path
        self._overrides = overrides
        self._use(agent)
        self._is_new = True
        self.always = ApprovalRules()
        self.prompts: list[PromptCommand] = []
        self.attachments: list[Path | dict[str, Any]] = []
        """What goes with the next message."""
        self.undone_at: dict[int, float] = {}
        """When `/undo` last took each turn back."""

    def _use(self, agent: FabricConfig) -> None:
        self.agent = agent
        self.plan = Fabric().plan(agent)
        self.skills = load_skill_commands(self.plan)

    @property
    def folder(self) -> Path:
        """The folder that `@file` paths are relative to."""
        return self.plan.workspace or Path.cwd()

    async def _start(self, agent: FabricConfig, resume: str | None) -> Runtime:
        runtime = await start_signed_in(agent, resume)
        self.prompts = await load_prompt_commands(runtime)
        return runtime

    async def open(self, resume: str | None) -> None:
        self.runtime = await self._start(self.agent, resume)
        self._is_new = resume is None

    async def close(self) -> None:
        """Stop the runtime and print how to resume it. A new runtime with no turn is removed instead."""
        await stop(self.runtime)
        if self._is_new and not self.runtime.invocations:
            await Fabric().remove_runtime(self.agent, self.runtime.runtime_id)
        else:
            resume = short_id(self.runtime.runtime_id)
            print_message(
                ("Go on with: ", "dim"),
                (command_line("chat", self._path, **self._overrides, resume=resume), "cyan"),
            )

    async def transcript(self) -> Transcript:
        return await Fabric().read_runtime(self.agent, self.runtime.runtime_id)

    async def switch(self, resume: str | None = None) -> None:
        """Reload the config, and switch to a stored runtime or a new one."""
        agent = load_agent(self._path, **self._overrides)
        runtime = await self._start(agent, resume)
        await self.close()
        self._use(agent)
        self.runtime = runtime
        self._is_new = resume is None
        self.always.clear()
        self.attachments.clear()
        self.undone_at.clear()

    async def reload(self, **changes: str) -> None:
        """Restart the runtime with the config as it is now. If that fails, keep the old config."""
        overrides = {**self._overrides, **changes}
        agent = load_agent(self._path, **overrides)
        for check in Fabric().preflight(agent).checks:
            if check.status == "fail":  # Fail before the sandbox and the MCP servers are stopped.
                raise CommandError(str(check))
        self._is_new = self._is_new and not self.runtime.invocations
        await stop(self.runtime)
        try:
            self.runtime = await self._start(agent, self.runtime.runtime_id)
        except FabricError:
            self.runtime = await self._start(self.agent, self.runtime.runtime_id)
            raise
        self._use(agent)
        self._overrides = overrides
