"""The base class and the field types that all config sections share."""

import difflib
import json
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from pathlib import PurePath
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ModelWrapValidatorHandler,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic_core import ErrorDetails, InitErrorDetails, PydanticCustomError

from deephost_config.errors import FabricConfigError, Fault
from deephost_config.limits import check_limits

# The validation context that turns on the rules that span several keys. They apply when a config is loaded or
# used, not while a program is still editing it.
WHOLE = {"whole": True}


class WrittenFloat(float):
    """A number from a file that keeps its spelling, since as text `1.10` differs from `1.1`."""

    def __init__(self, text: str | float) -> None:
        self.text = str(text)


def _as_text(value: Any) -> Any:
    if isinstance(value, WrittenFloat):
        return value.text
    if isinstance(value, int | float):
        return json.dumps(value)
    return str(value) if hasattr(value, "__fspath__") else value


def _reject_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number, not true or false")
    return value


def _reject_nul(value: str) -> str:
    if "\0" in value:
        raise ValueError("must not hold a NUL character")
    return value


def _path_to_text(value: Any) -> Any:
    return str(value) if isinstance(value, PurePath) else value


Text = Annotated[str, Field(min_length=1), AfterValidator(_reject_nul)]
PathText = Annotated[Text, BeforeValidator(_path_to_text)]
Argument = Annotated[str, BeforeValidator(_as_text)]
"""Text for a program, which may be given as a number, a boolean or a path."""
Count = Annotated[int, Field(gt=0), BeforeValidator(_reject_boolean)]
Amount = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_reject_boolean)]


def nearest(name: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """Return the known name that `name` is most likely a typo of."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    by_folded = {candidate.casefold(): candidate for candidate in known}
    matches = difflib.get_close_matches(folded, by_folded, n=1, cutoff=cutoff)
    return by_folded[matches[0]] if matches else None


def faults_of(error: ValidationError) -> list[Fault]:
    """Convert pydantic's errors to faults with plain messages."""
    return [Fault(detail["loc"], _describe(detail)) for detail in error.errors()]


def _describe(detail: ErrorDetails) -> str:
    kind = detail["type"]
    value = detail["input"]
    if kind == "missing":
        return "is required"
    if kind in ("string_too_short", "too_short"):
        return "must not be empty"
    if kind in ("model_type", "dict_type", "model_attributes_type"):
        return f"must be a mapping (a JSON object), not {type(value).__name__}"
    message = detail["msg"].removeprefix("Value error, ").replace("Input should", "must", 1)
    # Other values are not echoed: a key pasted in the wrong place must not reach a log.
    if kind == "literal_error" or (kind != "fault" and isinstance(value, int | float)):
        message += f", not {value!r:.40}"
    return message


class FabricBaseModel(BaseModel):
    """A config section. It refuses unknown keys and reports all its faults at once."""

    model_config = ConfigDict(
        extra="forbid",
        validate_assignment=True,
        hide_input_in_errors=True,
        defer_build=True,
    )

    refused: ClassVar[Mapping[str, str]] = {}
    """Keys that people may expect but deephost cannot honour, each with the reason."""

    @classmethod
    def model_rebuild(cls, **options: Any) -> bool | None:
        """Build the validators of the default subsections first, so that this one reuses them."""
        for field in cls.model_fields.values():
            section = field.default_factory
            if isinstance(section, type) and issubclass(section, FabricBaseModel):
                section.model_rebuild()
        return super().model_rebuild(**options)

    @classmethod
    def from_mapping(cls, mapping: Mapping[str, Any]) -> Self:
        """Validate `mapping`, raising one `FabricConfigError` that lists every fault."""
        check_limits(mapping)
        try:
            return cls.model_validate(mapping, context=WHOLE)
        except ValidationError as error:
            raise FabricConfigError.from_faults(faults_of(error)) from None

    def to_mapping(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_none=True, warnings=False)

    @property
    def extra_fields(self) -> dict[str, Any]:
        """Always empty, as unknown keys are refused. NeMo Fabric programs read it."""
        return {}

    @classmethod
    def normalize(cls, data: dict[str, Any]) -> dict[str, Any]:
        """Rewrite other accepted spellings to this section's own keys."""
        return data

    def faults(self) -> Iterator[Fault]:
        """Yield the violations of rules that span several keys of this section."""
        return iter(())

    @classmethod
    def _or_default(cls, key: str, value: Any) -> Any:
        """Replace None by the field's default, since programs often write None for "not set"."""
        field = cls.model_fields.get(key) if value is None else None
        return field.get_default(call_default_factory=True) if field and not field.is_required() else value

    def __setattr__(self, key: str, value: Any) -> None:
        super().__setattr__(key, self._or_default(key, value))

    @model_validator(mode="wrap")
    @classmethod
    def _collect_faults(
        cls, data: Any, handler: ModelWrapValidatorHandler[Self], info: ValidationInfo
    ) -> Self:
        if isinstance(data, str | list):
            keys = ", ".join([*cls.model_fields][:3])
            raise ValueError(f"must be a mapping (a JSON object) with keys such as {keys}")
        if not isinstance(data, Mapping):
            return handler(data)
        data = cls.normalize(dict(data))
        fields = cls.model_fields
        faults = [Fault((str(key),), cls._explain_unknown_key(str(key))) for key in data if key not in fields]
        try:
            section = handler(
                {key: cls._or_default(key, value) for key, value in data.items() if key in fields}
            )
        except ValidationError as error:
            faults += faults_of(error)
        else:
            if info.context == WHOLE:
                faults += section.faults()
            if not faults:
                return section
        raise ValidationError.from_exception_data(
            cls.__name__, list(map(_as_detail, faults)), hide_input=True
        )

    @classmethod
    def _explain_unknown_key(cls, key: str) -> str:
        if key in cls.refused:
            return cls.refused[key]
        suggestion = nearest(key, cls.model_fields)
        if suggestion:
            return f"unknown key; did you mean {suggestion!r}?"
        return f"unknown key; the keys here are {', '.join(cls.model_fields) or 'none'}"


def _as_detail(fault: Fault) -> InitErrorDetails:
    message = fault.message.encode(errors="backslashreplace").decode()
    return {
        "type": PydanticCustomError("fault", "{text}", {"text": message}),
        "loc": fault.path,
        "input": None,
    }
