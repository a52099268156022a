"""The SDK's entry points, for a front end that the public `Fabric` is itself built on, as it is on the batch.

Any other front end imports `Fabric` and `Runtime` from `deephost`. The rest is for front ends alone, and is not public.
"""

from deephost.process.templates.resident_client import resident_templates
from deephost.resolve.extensions.locations import own_files
from deephost.resolve.knowledge.prompts import memory_path, read_prompt_file
from deephost.resolve.knowledge.skills import find_skills
from deephost.resolve.knowledge.subagent_files import read_subagent_file
from deephost.resolve.mcp.servers import mcp_env_files
from deephost.resolve.plan import make_plan
from deephost.resolve.protection.activity import STATE_VARIABLE, state_folder
from deephost.resolve.protection.trust import trust_files, untrusted_files
from deephost.resolve.redaction.redactor import Redactor
from deephost.resolve.redaction.sources import redactor_for
from deephost.resolve.redaction.values import secrets_typed_in
from deephost.runtime.approval_rules import ApprovalRules
from deephost.runtime.describe import describe_graph
from deephost.runtime.fabric import Fabric
from deephost.runtime.mcp_account import McpAccount
from deephost.runtime.messages.answers import Answer, Delta, is_delta
from deephost.runtime.messages.completions import Completion
from deephost.runtime.messages.formats import (
    langchain_to_openai,
    to_langchain_block,
    to_langchain_message,
    to_openai_message,
)
from deephost.runtime.messages.parts import (
    Media,
    MessageError,
    UnsupportedMessageError,
    read_content,
    read_part,
    to_openai_part,
)
from deephost.runtime.messages.response_items import next_input, read_items, reference_in
from deephost.runtime.messages.responses import ResponseBuilder
from deephost.runtime.messages.updates import read_update
from deephost.runtime.runtime import Runtime
from deephost.runtime.storage.catalog import read_stored
from deephost.runtime.storage.text_files import read_text_files
from deephost.runtime.storage.transfers import download_from_stored, upload_to_stored
from deephost.runtime.storage.uploads import Uploads, check_upload_path
from deephost.runtime.turn.screen import InputScreen
from deephost.store import database_for, import_items, import_runtimes, items_for
from deephost.store.items.filters import check_filter
from deephost.store.items.union import ItemUnion
from deephost.store.open_request import OpenRequest
from deephost.store.record import id_for
from deephost.system.buffer import BoundedBuffer
from deephost.workspace.diff import hunks as diff_hunks

__all__ = [
    "STATE_VARIABLE",
    "Answer",
    "ApprovalRules",
    "BoundedBuffer",
    "Completion",
    "Delta",
    "Fabric",
    "InputScreen",
    "ItemUnion",
    "McpAccount",
    "Media",
    "MessageError",
    "OpenRequest",
    "Redactor",
    "ResponseBuilder",
    "Runtime",
    "UnsupportedMessageError",
    "Uploads",
    "check_filter",
    "check_upload_path",
    "database_for",
    "describe_graph",
    "diff_hunks",
    "download_from_stored",
    "find_skills",
    "id_for",
    "import_items",
    "import_runtimes",
    "is_delta",
    "items_for",
    "langchain_to_openai",
    "make_plan",
    "mcp_env_files",
    "memory_path",
    "next_input",
    "own_files",
    "read_content",
    "read_items",
    "read_part",
    "read_prompt_file",
    "read_stored",
    "read_subagent_file",
    "read_text_files",
    "read_update",
    "redactor_for",
    "reference_in",
    "resident_templates",
    "secrets_typed_in",
    "state_folder",
    "to_langchain_block",
    "to_langchain_message",
    "to_openai_message",
    "to_openai_part",
    "trust_files",
    "untrusted_files",
    "upload_to_stored",
]
