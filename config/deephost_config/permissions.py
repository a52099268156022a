"""`permissions`: which paths the file tools may read and write."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from deephost_config.base import FabricBaseModel, Text

Operation = Literal["read", "write"]
PermissionMode = Literal["allow", "interrupt", "deny"]
"""Ordered from the least to the most strict."""


def _check_pattern(pattern: str) -> str:
    if not pattern.startswith("/") or {"..", "~"}.intersection(pattern.split("/")):
        raise ValueError("must start with '/', which stands for the workspace, and hold no '..' or '~'")
    return pattern


class PermissionConfig(FabricBaseModel):
    """One rule for the file tools, as Deep Agents writes it. The first rule that matches a path decides."""

    operations: list[Operation] = Field(min_length=1)
    """`read` is for `read_file`, `ls`, `glob` and `grep`; `write` for `write_file`, `edit_file` and `delete`."""
    paths: list[Annotated[Text, AfterValidator(_check_pattern)]] = Field(min_length=1)
    """Patterns such as `/secrets/**` or `/**/*.{pem,key}`, where `/` is the workspace."""
    mode: PermissionMode = "allow"
    """`interrupt` makes the call wait for a decision."""
