"""Ask the user an MCP server's question, one field at a time."""

import json
import signal
from itertools import zip_longest
from typing import Any

from deephost.frontends.cli.mcp.login import confirm, open_page
from deephost.frontends.cli.output.terminal import (
    escape_controls,
    exclusive_prompt,
    print_message,
    print_note,
)
from deephost.types.mcp import Elicitation

_BOOLEANS = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}


async def ask_on_terminal(question: Elicitation) -> dict[str, Any] | None:
    """The runtime's `on_elicitation` callback."""
    async with exclusive_prompt():
        print_message((f"MCP server {question.server!r} asks: ", "yellow"), question.message)
        if question.url:
            return await _offer_page(question.url)
        fields = question.requested_schema.get("properties")
        if not fields:
            return {} if await confirm("Agree?") else None
        try:
            return await _fill_form(fields, question.requested_schema.get("required") or [])
        except EOFError:
            return None
        except KeyboardInterrupt:
            signal.raise_signal(signal.SIGINT)  # The prompt consumed Ctrl-C, which must cancel the turn.
            return None


async def _offer_page(url: str) -> dict[str, Any] | None:
    print_message((url, "cyan"))
    if not url.startswith(("https://", "http://")) or not await confirm("Open this page?"):
        return None
    open_page(url)
    return {}


async def _fill_form(fields: dict[str, Any], required: list[str]) -> dict[str, Any]:
    from deephost.frontends.cli.conversation.prompts import Prompt

    prompt = Prompt()
    prompt.discard_typeahead()
    print_note("Enter takes the default in brackets. Ctrl-D declines.")
    answers = {}
    for name, field in fields.items():
        hint = _hint(field)
        if hint:
            print_note(hint)
        default = f" [{as_typed(field['default'])}]" if "default" in field else ""
        label = escape_controls(f"{field.get('title') or name}{default}: ")
        while True:
            typed = (await prompt.read(label)).strip()
            if not typed and (default or name not in required):
                break  # The host fills in the default.
            try:
                answers[name] = parse_answer(typed, field)
                break
            except ValueError as error:
                print_note((str(error), "yellow not dim"))
    return answers


def _hint(field: dict[str, Any]) -> str:
    """Describe a field, with its choices."""
    item = field.get("items") or field
    titled = [*item.get("oneOf", ()), *item.get("anyOf", ())]
    titles = [
        *zip_longest(item.get("enum", ()), item.get("enumNames", ())),
        *((one.get("const"), one.get("title")) for one in titled),
    ]
    choices = [f"{value} ({title})" if title else str(value) for value, title in titles]
    how = "Any of, with commas between" if "items" in field else "One of"
    parts = [
        field.get("description"),
        f"{how}: {', '.join(choices)}" if choices else None,
        "Yes or no." if field.get("type") == "boolean" else None,
    ]
    return "\n".join(filter(None, parts))


def as_typed(value: Any) -> str:
    """Write a value as the user would type it."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def parse_answer(typed: str, field: dict[str, Any]) -> Any:
    """Convert typed text to the field's type. Raises `ValueError` with what is wrong."""
    from jsonschema import Draft202012Validator, FormatChecker
    from referencing import Registry

    if not typed:
        raise ValueError("An answer is required.")
    value: Any = typed
    if field.get("type") == "boolean":
        value = _BOOLEANS.get(typed.lower(), typed)
    elif field.get("type") == "array":
        value = [part.strip() for part in typed.split(",")]
    elif field.get("type") in ("number", "integer"):
        try:
            value = json.loads(typed, parse_constant=str)
        except ValueError:
            raise ValueError("That is not a number.") from None
    # An empty registry, so that a reference in a server's schema is never fetched.
    validator = Draft202012Validator(field, registry=Registry(), format_checker=FormatChecker())
    for error in validator.iter_errors(value):
        raise ValueError(f"{error.message}.")
    return value
