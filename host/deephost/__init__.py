"""A persistent host for LangChain Deep Agents. Only the names here are public."""

from importlib import import_module
from typing import TYPE_CHECKING

# First, so that Ctrl-C is handled during the slow imports below.
from deephost.system import early_interrupt as _early_interrupt  # noqa: F401

# isort: split
from deephost.fabric import Fabric
from deephost.runtime.runtime import Runtime, RuntimeStatus
from deephost.runtime.streams.invoke import InvokeStream
from deephost.runtime.streams.openai import OpenAIInvokeStream
from deephost.types.content import Attachment
from deephost.types.errors import (
    FabricCapabilityError,
    FabricNativeUnavailableError,
    FabricRuntimeError,
    FabricStateError,
)
from deephost.types.events import (
    ApprovalEvent,
    MessagesEvent,
    ReasoningEvent,
    RetryEvent,
    StreamEvent,
    TextEvent,
    TodosEvent,
    ToolEndEvent,
    ToolProgressEvent,
    ToolStartEvent,
    UsageEvent,
    WarningEvent,
)
from deephost.types.gate import ModelGate
from deephost.types.patch import Patch
from deephost.types.reports import (
    AdapterInfo,
    DoctorCheck,
    DoctorReport,
    RunPlan,
    RuntimeCapabilities,
    RuntimeHandle,
)
from deephost.types.results import (
    Approval,
    ArtifactManifest,
    ArtifactRef,
    Call,
    CommandResult,
    ErrorInfo,
    FabricEvent,
    RunOutput,
    RunRequest,
    RunResult,
    RunUsage,
    TelemetryRef,
    Todo,
)
from deephost.types.stored import RewindResult, RuntimeInfo, StoredTurn, Transcript
from deephost.types.tools import ToolRuntime
from deephost_config.agent import (
    InstructionConfig,
    InstructionsConfig,
    MetadataConfig,
    SkillConfig,
    ToolsConfig,
)
from deephost_config.base import FabricBaseModel
from deephost_config.environment import EnvironmentConfig
from deephost_config.errors import FabricConfigError, FabricError
from deephost_config.extensions import ExtensionsConfig
from deephost_config.harness import HarnessConfig
from deephost_config.mcp import McpConfig, McpServerConfig
from deephost_config.models import ModelConfig
from deephost_config.relay import (
    RelayAtifConfig,
    RelayAtofConfig,
    RelayAtofFileSinkConfig,
    RelayAtofStreamSinkConfig,
    RelayComponentConfig,
    RelayConfig,
    RelayConfigPolicy,
    RelayHttpStorageConfig,
    RelayObservabilityConfig,
    RelayOpenTelemetryConfig,
    RelayOpenTelemetryEndpointConfig,
    RelayS3StorageConfig,
)
from deephost_config.root import FabricConfig
from deephost_config.runtime import RuntimeConfig
from deephost_config.schema import config_schema
from deephost_config.telemetry import TelemetryConfig, TelemetryProviderConfig

if TYPE_CHECKING:
    from deephost.batch.batch import Batch
    from deephost.batch.results.model import TaskResult
    from deephost.batch.results.summary import BatchSummary

__all__ = [
    "AdapterInfo",
    "Approval",
    "ApprovalEvent",
    "ArtifactManifest",
    "ArtifactRef",
    "Attachment",
    "Batch",
    "BatchSummary",
    "Call",
    "CommandResult",
    "DoctorCheck",
    "DoctorReport",
    "EnvironmentConfig",
    "ErrorInfo",
    "ExtensionsConfig",
    "Fabric",
    "FabricBaseModel",
    "FabricCapabilityError",
    "FabricConfig",
    "FabricConfigError",
    "FabricError",
    "FabricEvent",
    "FabricNativeUnavailableError",
    "FabricRuntimeError",
    "FabricStateError",
    "HarnessConfig",
    "InstructionConfig",
    "InstructionsConfig",
    "InvokeStream",
    "McpConfig",
    "McpServerConfig",
    "MessagesEvent",
    "MetadataConfig",
    "ModelConfig",
    "ModelGate",
    "OpenAIInvokeStream",
    "Patch",
    "ReasoningEvent",
    "RelayAtifConfig",
    "RelayAtofConfig",
    "RelayAtofFileSinkConfig",
    "RelayAtofStreamSinkConfig",
    "RelayComponentConfig",
    "RelayConfig",
    "RelayConfigPolicy",
    "RelayHttpStorageConfig",
    "RelayObservabilityConfig",
    "RelayOpenTelemetryConfig",
    "RelayOpenTelemetryEndpointConfig",
    "RelayS3StorageConfig",
    "RetryEvent",
    "RewindResult",
    "RunOutput",
    "RunPlan",
    "RunRequest",
    "RunResult",
    "RunUsage",
    "Runtime",
    "RuntimeCapabilities",
    "RuntimeConfig",
    "RuntimeHandle",
    "RuntimeInfo",
    "RuntimeStatus",
    "SkillConfig",
    "StoredTurn",
    "StreamEvent",
    "TaskResult",
    "TelemetryConfig",
    "TelemetryProviderConfig",
    "TelemetryRef",
    "TextEvent",
    "Todo",
    "TodosEvent",
    "ToolEndEvent",
    "ToolProgressEvent",
    "ToolRuntime",
    "ToolStartEvent",
    "ToolsConfig",
    "Transcript",
    "UsageEvent",
    "WarningEvent",
    "config_schema",
]

__version__ = "0.3.0"

# Batches would be a tenth of every program's import, so they are loaded when they are first named.
_BATCH_MODULES = {"Batch": "batch", "BatchSummary": "results.summary", "TaskResult": "results.model"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _BATCH_MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"deephost.batch.{_BATCH_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return [*globals(), *_BATCH_MODULES]
