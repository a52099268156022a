"""The base of every request body."""

from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, model_validator

from deephost.frontends.server.errors import unsupported


class Body(BaseModel):
    """A request body. An undeclared field is refused by name, unless it is empty, as clients send many such."""

    model_config = ConfigDict(extra="forbid")

    advice: ClassVar[Mapping[str, str]] = {}
    """What to do instead, by the name of a refused field."""
    where: ClassVar[str] = ""
    """The prefix of a nested body's field names in error messages."""
    nullable: ClassVar[tuple[str, ...]] = ()
    """The fields for which null is a value. For the others it is as if they were left out."""

    @model_validator(mode="before")
    @classmethod
    def _refuse_others(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        for name, value in data.items():
            if value and name not in cls.model_fields:
                raise unsupported(f"the field {cls.where + name!r:.80}", cls.advice.get(name, ""))
        given = {name: value for name, value in data.items() if value is not None or name in cls.nullable}
        return {name: value for name, value in given.items() if name in cls.model_fields}
