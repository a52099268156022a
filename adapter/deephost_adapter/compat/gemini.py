"""Sends tool schemas to Gemini as plain JSON Schema.

langchain-google-genai converts them to Gemini's older dialect, in which a free object or a `oneOf` becomes a
string, a nested optional field becomes required, and an enum of numbers fails the whole request.
"""

from collections.abc import Sequence
from typing import Any

from google.genai.types import FunctionDeclaration
from langchain_google_genai import ChatGoogleGenerativeAI


class GeminiChat(ChatGoogleGenerativeAI):
    def _format_tools(self, tools: Sequence[Any] | None = None, functions: Any = None) -> list[Any] | None:
        return super()._format_tools([_as_declaration(tool) for tool in tools or ()], functions)


def _as_declaration(tool: Any) -> Any:
    match tool:
        case {"type": "function", "function": {"name": name, "parameters": schema} as function}:
            return FunctionDeclaration(
                name=name, description=function.get("description"), parameters_json_schema=schema
            )
    return tool
