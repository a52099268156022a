"""The SDK's entry points, for a front end that the public `Fabric` is itself built on, as it is on the batch.

Any other front end imports `Fabric` and `Runtime` from `deephost`. The rest is for front ends alone, and is not public.
"""

from deephost.process.templates.resident_client import resident_templates
from deephost.resolve.mcp.servers import mcp_env_files
from deephost.resolve.protection.activity import STATE_VARIABLE, state_folder
from deephost.resolve.protection.trust import trust_files, untrusted_files
from deephost.resolve.redaction.redactor import Redactor
from deephost.resolve.redaction.sources import redactor_for
from deephost.resolve.redaction.values import secrets_typed_in
from deephost.runtime.fabric import Fabric
from deephost.runtime.messages.completions import Completion
from deephost.runtime.runtime import Runtime
from deephost.runtime.turn.screen import InputScreen
from deephost.store import database_for, import_runtimes

__all__ = [
    "STATE_VARIABLE",
    "Completion",
    "Fabric",
    "InputScreen",
    "Redactor",
    "Runtime",
    "database_for",
    "import_runtimes",
    "mcp_env_files",
    "redactor_for",
    "resident_templates",
    "secrets_typed_in",
    "state_folder",
    "trust_files",
    "untrusted_files",
]
