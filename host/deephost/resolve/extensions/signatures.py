"""Derive a tool's schema from a function's signature and docstring, and bind a model's arguments to it."""

import inspect
import json
import re
from collections.abc import Iterator
from functools import partial
from inspect import Parameter
from typing import Any, get_origin, get_type_hints

from pydantic import PydanticUserError, TypeAdapter
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

from deephost.types.tools import ToolSpec

_ARGS_SECTION = re.compile(r"^(Args|Arguments|Parameters):\n([ \t].*\n|\n)*", re.MULTILINE)


class _PlainSchema(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def check_tool_name(name: str) -> None:
    """Raise `ValueError` unless model providers accept `name` for a tool."""
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise ValueError(f"its name must be up to 64 ASCII letters, digits, _ and -, and is {name!r:.80}")


class Signature:
    """A function's parameters as a tool spec, with a validator for a model's arguments."""

    def __init__(self, function: Any) -> None:
        """Inspect the function. Raises `ValueError` with the reason why it cannot be a tool."""
        *partials, inner = _layers(function)
        body = inspect.unwrap(inner if inspect.isroutine(inner) else type(inner).__call__)
        if inspect.isgeneratorfunction(body) or inspect.isasyncgenfunction(body):
            raise ValueError("it is a generator; return its result in one piece")
        name = getattr(function, "__name__", None) or getattr(inner, "__name__", type(inner).__name__)
        check_tool_name(name)
        self.is_async = any(map(inspect.iscoroutinefunction, (inner, body)))
        self._signature = inspect.signature(function)
        # What a partial has fixed is not the model's to see or change.
        fixed = {keyword for layer in partials for keyword in layer.keywords}
        offered = [
            parameter
            for parameter in self._signature.parameters.values()
            if parameter.name not in fixed
            and parameter.kind not in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
        ]
        self._runtime_names = [parameter.name for parameter in offered if _takes_runtime(parameter)]
        offered = [parameter for parameter in offered if parameter.name not in self._runtime_names]
        try:
            self._validator = _validator(offered, getattr(body, "__globals__", {}))
            schema = self._validator.json_schema(schema_generator=_PlainSchema)
            json.dumps(schema, allow_nan=False)
        except (NameError, PydanticUserError, ValueError) as error:
            cause = str(error).partition("\n")[0].partition(". Set ")[0]
            raise ValueError(
                f"its parameters cannot be described to a model ({cause}). Give each a type that JSON can "
                "hold, defined at a module's top level, or fix its value with functools.partial"
            ) from None
        own_doc = vars(function).get("__doc__") if partials else None
        doc = inspect.cleandoc(own_doc or inner.__doc__ or body.__doc__ or "")
        self.spec = ToolSpec(name=name, description=_move_args(doc, schema) or name, parameters=schema)

    def bind(self, arguments: dict[str, Any], runtime: object) -> tuple[list[Any], dict[str, Any]]:
        """Validate a model's arguments, and return the call's positional and keyword arguments.

        Keywords are used where allowed, as decorators expect. Raises pydantic's `ValidationError`.
        """
        parameters = self._signature.parameters
        values = dict.fromkeys(self._runtime_names, runtime)
        for name, value in self._validator.validate_json(json.dumps(arguments)).items():
            # Pydantic copies a default, and the function should get its own.
            if name in arguments or isinstance(parameters[name].default, FieldInfo):
                values[name] = value
        positional = (param for param in parameters.values() if param.kind is Parameter.POSITIONAL_ONLY)
        return [values.pop(param.name, param.default) for param in positional], values


def _layers(function: Any) -> Iterator[Any]:
    """Yield the function, and then what each `functools.partial` wraps."""
    yield function
    if isinstance(function, partial):
        yield from _layers(function.func)


def _takes_runtime(parameter: Parameter) -> bool:
    """Whether a parameter takes the tool runtime.

    The type's name decides, as deephost's and LangChain's share it. `runtime: str` is an ordinary parameter.
    """
    hint = parameter.annotation
    if hint is Parameter.empty:
        return parameter.name == "runtime"
    name = hint if isinstance(hint, str) else getattr(get_origin(hint) or hint, "__name__", "")
    return bool(re.fullmatch(r"(\w+\.)*ToolRuntime(\[.*\])?", name))


def _validator(parameters: list[Parameter], names: dict[str, Any]) -> TypeAdapter[dict[str, Any]]:
    """Build a validator for the parameters.

    Pydantic validates a call by making it, so it is given a function that only returns its arguments.
    """

    def echo(**arguments: Any) -> dict[str, Any]:
        return arguments

    stub: Any = echo
    stub.__annotations__ = {
        param.name: Any if param.annotation is Parameter.empty else param.annotation for param in parameters
    }
    stub.__annotations__ = get_type_hints(echo, names, include_extras=True)
    stub.__signature__ = inspect.Signature(
        [param.replace(kind=Parameter.KEYWORD_ONLY, annotation=Any) for param in parameters]
    )
    return TypeAdapter(stub)


def _move_args(doc: str, schema: dict[str, Any]) -> str:
    """Move the docstring's parameter descriptions into the schema, and return the rest of it."""
    import docstring_parser  # Few programs need it.

    described = docstring_parser.parse(doc).params
    for parameter in described:
        if parameter.description and parameter.arg_name in schema["properties"]:
            schema["properties"][parameter.arg_name].setdefault("description", parameter.description)
    return (_ARGS_SECTION.sub("", doc + "\n") if described else doc).strip()
