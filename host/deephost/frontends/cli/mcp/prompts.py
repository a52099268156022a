"""MCP servers' prompts as chat commands: `/SERVER:PROMPT ARGUMENTS`."""

import re
import shlex
from dataclasses import dataclass

from deephost import Runtime
from deephost.frontends.cli.errors import CommandError
from deephost.types.mcp import McpPrompt


@dataclass(frozen=True)
class PromptCommand:
    server: str
    prompt: McpPrompt

    @property
    def name(self) -> str:
        return ":".join(re.sub(r"[^\w-]", "-", part) for part in (self.server, self.prompt.name))

    @property
    def usage(self) -> str:
        return " ".join(one.name if one.required else f"[{one.name}]" for one in self.prompt.arguments)

    @property
    def help(self) -> str:
        return f"{self.usage}  {self.prompt.description or ''}".strip()

    async def fetch(self, runtime: Runtime, arguments: str) -> str:
        return await runtime.mcp_prompt(self.server, self.prompt.name, _parse_arguments(self, arguments))


async def load_prompt_commands(runtime: Runtime) -> list[PromptCommand]:
    servers = await runtime.mcp_servers()
    return [PromptCommand(server.name, prompt) for server in servers for prompt in server.prompts]


def _parse_arguments(command: PromptCommand, text: str) -> dict[str, str]:
    """Read arguments given in order or as NAME=VALUE. A prompt's only argument takes the whole text."""
    prompt = command.prompt
    names = [argument.name for argument in prompt.arguments]
    wrong = CommandError(f"Write: /{command.name} {command.usage}. Quote a value that has spaces.")
    try:
        words = [text] if len(names) == 1 and text else shlex.split(text)
    except ValueError:
        raise wrong from None
    values = {}
    in_order = []
    for word in words:
        name, equals, value = word.partition("=")
        if equals and name in names:
            values[name] = value
        else:
            in_order.append(word)
    unset = [name for name in names if name not in values]
    values.update(zip(unset, in_order, strict=False))
    is_missing = any(argument.required and argument.name not in values for argument in prompt.arguments)
    if is_missing or len(in_order) > len(unset):
        raise wrong
    return values
