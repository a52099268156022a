"""A function's signature and docstring as a tool's description, and a model's arguments as the function's."""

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
    """The providers' rule."""
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise ValueError(f"its name must be up to 64 ASCII letters, digits, _ and -, and is {name!r:.80}")


class Signature:
    def __init__(self, function: Any) -> None:
        """Raises `ValueError` with the reason why it cannot be a tool."""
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
            self._checker = _checker(offered, getattr(body, "__globals__", {}))
            schema = self._checker.json_schema(schema_generator=_PlainSchema)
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
        """By keyword where that is allowed, as decorators expect. Raises pydantic's `ValidationError`."""
        parameters, values = self._signature.parameters, dict.fromkeys(self._runtime_names, runtime)
        for name, value in self._checker.validate_json(json.dumps(arguments)).items():
            # Pydantic copies a default, and the function should get its own.
            if name in arguments or isinstance(parameters[name].default, FieldInfo):
                values[name] = value
        by_place = (each for each in parameters.values() if each.kind is Parameter.POSITIONAL_ONLY)
        return [values.pop(each.name, each.default) for each in by_place], values


def _layers(function: Any) -> Iterator[Any]:
    yield function
    if isinstance(function, partial):
        yield from _layers(function.func)


def _takes_runtime(parameter: Parameter) -> bool:
    """By the type's name, which deephost's and LangChain's share. `runtime: str` is an ordinary parameter."""
    hint = parameter.annotation
    if hint is Parameter.empty:
        return parameter.name == "runtime"
    name = hint if isinstance(hint, str) else getattr(get_origin(hint) or hint, "__name__", "")
    return bool(re.fullmatch(r"(\w+\.)*ToolRuntime(\[.*\])?", name))


def _checker(parameters: list[Parameter], names: dict[str, Any]) -> TypeAdapter[dict[str, Any]]:
    """Pydantic checks a call by making it, so it is given a function that only hands its arguments back."""

    def echo(**arguments: Any) -> dict[str, Any]:
        return arguments

    stand_in: Any = echo
    stand_in.__annotations__ = {
        each.name: Any if each.annotation is Parameter.empty else each.annotation for each in parameters
    }
    stand_in.__annotations__ = get_type_hints(echo, names, include_extras=True)
    stand_in.__signature__ = inspect.Signature(
        [each.replace(kind=Parameter.KEYWORD_ONLY, annotation=Any) for each in parameters]
    )
    return TypeAdapter(stand_in)


def _move_args(doc: str, schema: dict[str, Any]) -> str:
    """Put what the docstring says of each parameter in the schema. Returns the tool's description."""
    import docstring_parser  # Few programs need it.

    described = docstring_parser.parse(doc).params
    for parameter in described:
        if parameter.description and parameter.arg_name in schema["properties"]:
            schema["properties"][parameter.arg_name].setdefault("description", parameter.description)
    return (_ARGS_SECTION.sub("", doc + "\n") if described else doc).strip()
