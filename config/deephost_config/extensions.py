"""`extensions`: the user's own Python code, which runs in the host."""

import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from deephost_config.base import FabricBaseModel, PathText


def is_reference(text: str) -> bool:
    """Whether the text has the form `module:name`."""
    return bool(re.fullmatch(r"\w+(\.\w+)*:\w+(\.\w+)*", text))


def _reject_callable(value: object) -> object:
    if callable(value):
        raise ValueError("must be text, as 'module:name'; a function itself goes in tools= of run()")
    return value


def _check_reference(text: str) -> str:
    if not is_reference(text) or text.partition(":")[0].endswith(".py"):
        raise ValueError("must be written as 'module:name', such as 'my_tools:search' for my_tools.py")
    if text.startswith("__main__:"):
        raise ValueError("cannot name __main__, which a host does not load; move the code to a module")
    return text


def _check_graph_reference(text: str) -> str:
    if re.fullmatch(r"[^\0]+\.py:\w+(\.\w+)*", text):
        return text
    if not is_reference(text):
        raise ValueError("must be written as 'file.py:name' or 'module:name', such as 'agent.py:agent'")
    return _check_reference(text)


GraphReference = Annotated[str, AfterValidator(_check_graph_reference)]
Reference = Annotated[str, BeforeValidator(_reject_callable), AfterValidator(_check_reference)]


class ExtensionsConfig(FabricBaseModel):
    """Your own graph, tools and middleware. They run in the host, outside any sandbox."""

    graph: GraphReference | None = None
    """`file.py:name` or `module:name`: a compiled graph with `messages` in its state, or a function that makes one."""
    tools: list[Reference] = Field(default_factory=list)
    """Each `module:name` is a function, a LangChain tool, or a list of them."""
    middleware: list[Reference] = Field(default_factory=list)
    """Each `module:name` is a LangChain middleware, its class, or a list of them. The first is outermost."""
    path: list[PathText] = Field(default_factory=list)
    """Folders to import them from, beside the installed packages. By default, the base folder."""

    @property
    def folders(self) -> list[str]:
        return self.path or ["."]
