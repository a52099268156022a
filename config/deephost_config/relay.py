"""`relay`: what NeMo Relay records and where it goes. Native telemetry shares the OpenTelemetry part."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, ValidationError

from deephost_config.base import WHOLE, Count, FabricBaseModel, PathText, Text, faults_of
from deephost_config.errors import Fault

PolicyAction = Literal["ignore", "warn", "error"]


def _url(*schemes: str) -> AfterValidator:
    """Return a validator for a URL with one of these schemes."""

    def check(value: str) -> str:
        try:
            url = urlsplit(value)
            is_valid = url.scheme in schemes and url.hostname and url.port != 0
        except ValueError:
            is_valid = False
        if not is_valid:
            raise ValueError(f"must be a URL that starts with {' or '.join(f'{s}://' for s in schemes)}")
        return value

    return AfterValidator(check)


def _check_file_name(value: str) -> str:
    if "/" in value or value in (".", ".."):
        raise ValueError("must be a file's name; put its folder in output_directory")
    return value


HttpUrl = Annotated[Text, _url("http", "https")]
FileName = Annotated[Text, AfterValidator(_check_file_name)]


class _Destination(FabricBaseModel):
    headers: dict[Text, str] = Field(default_factory=dict)
    """Headers to send."""
    header_env: dict[Text, Text] = Field(default_factory=dict)
    """More headers, each with the name of the environment variable that holds its value."""
    timeout_millis: Count = 3000
    """The longest that one request may take."""


class RelayConfigPolicy(FabricBaseModel):
    """What Relay does with a component's config that it does not understand."""

    unknown_component: PolicyAction = "warn"
    """For a component of an unknown kind."""
    unknown_field: PolicyAction = "warn"
    """For an unknown key."""
    unsupported_value: PolicyAction = "error"
    """For a value that it cannot use."""


class RelayAtofFileSinkConfig(FabricBaseModel):
    """A file of ATOF events, one on each line."""

    type: Literal["file"] = "file"
    """The kind of sink."""
    output_directory: PathText | None = None
    """Each runtime gets a folder in this one. By default `relay.output_dir`."""
    filename: FileName | None = None
    """By default `events.atof.jsonl`."""
    mode: Literal["append", "overwrite"] = "append"
    """Both do the same: a runtime starts its own file, and later turns add to it."""


class RelayAtofStreamSinkConfig(_Destination):
    """A server that takes ATOF events as they happen."""

    type: Literal["stream"] = "stream"
    """The kind of sink."""
    url: Annotated[Text, _url("http", "https", "ws", "wss")]
    """The server's address."""
    transport: Literal["http_post", "websocket", "ndjson"] = "http_post"
    """A request for each event, a WebSocket, or one long request."""
    field_name_policy: Literal["preserve", "replace_dots"] = "preserve"
    """`replace_dots` is for stores that take no dots in keys."""
    name: Text | None = None
    """A label for this sink."""


class RelayAtofConfig(FabricBaseModel):
    """ATOF: the raw events of every turn."""

    enabled: bool = False
    """Whether events are recorded."""
    sinks: (
        list[Annotated[RelayAtofFileSinkConfig | RelayAtofStreamSinkConfig, Field(discriminator="type")]]
        | None
    ) = None
    """Where they go. By default to one file."""


class RelayS3StorageConfig(FabricBaseModel):
    """An S3 bucket for trajectories. What is left out comes from the `AWS_*` variables."""

    type: Literal["s3"] = "s3"
    """The kind of storage."""
    bucket: Text
    """The bucket's name."""
    key_prefix: str | None = None
    """Put before each file's name."""
    access_key_id: Text | None = None
    """The access key's id."""
    secret_access_key_var: Text | None = None
    """The environment variable that holds the secret key."""
    session_token_var: Text | None = None
    """The environment variable that holds the session token."""
    region: Text | None = None
    """The bucket's region."""
    endpoint_url: HttpUrl | None = None
    """The address of a store other than Amazon's."""
    allow_http: bool | None = None
    """Allow an `endpoint_url` without TLS."""


class RelayHttpStorageConfig(_Destination):
    """A server that trajectories are posted to."""

    type: Literal["http"] = "http"
    """The kind of storage."""
    endpoint: HttpUrl
    """The server's address."""


class RelayAtifConfig(FabricBaseModel):
    """ATIF: one trajectory for each turn."""

    enabled: bool = False
    """Whether trajectories are recorded."""
    agent_name: Text = "NeMo Relay"
    """The agent's name in each trajectory."""
    agent_version: Text | None = None
    """The agent's version in each trajectory."""
    model_name: Text | None = None
    """By default the main model's."""
    tool_definitions: list[dict[str, Any]] | None = None
    """Tool schemas to put in each trajectory."""
    extra: dict[str, Any] | None = None
    """Anything else to record about the agent."""
    output_directory: PathText | None = None
    """Each runtime gets a folder in this one. By default `relay.output_dir`."""
    filename_template: FileName = "nemo-relay-atif-{session_id}.json"
    """The files' names. `{session_id}` differs for each turn."""
    storage: (
        list[Annotated[RelayS3StorageConfig | RelayHttpStorageConfig, Field(discriminator="type")]] | None
    ) = None
    """Send trajectories here in place of writing files."""

    def faults(self) -> Iterator[Fault]:
        if "{session_id}" not in self.filename_template:
            yield Fault(("filename_template",), "must hold {session_id}, or each turn would erase the last")


class RelayOpenTelemetryEndpointConfig(_Destination):
    """One OTLP collector."""

    type: Literal["full", "gen_ai", "openinference"]
    """The spans' conventions. `full`, Relay's own, needs Relay."""
    endpoint: HttpUrl
    """The collector's address. Over HTTP, one with no path gets `/v1/traces`."""
    transport: Literal["http_binary", "grpc"] = "http_binary"
    """Protobuf over HTTP, or gRPC."""
    service_name: Text = "unknown_service"
    """`service.name`. Left as it is, native telemetry uses `OTEL_SERVICE_NAME` or the agent's name."""
    service_namespace: Text | None = None
    """`service.namespace`."""
    service_version: Text | None = None
    """`service.version`."""
    instrumentation_scope: Text = "opentelemetry"
    """The name of the spans' instrumentation scope."""
    resource_attributes: dict[Text, str] = Field(default_factory=dict)
    """More attributes of the resource."""
    attribute_mappings: list[dict[str, str]] = Field(default_factory=list)
    """Relay only: copy the attribute `key` to `alias`."""
    mark_projection: Literal["inherit", "event", "tool"] = "inherit"
    """Relay only: how its marks are shown."""
    mark_exclude_names: list[Text] = Field(default_factory=lambda: ["llm.chunk"])
    """Relay only: marks that `mark_projection` leaves alone."""


class RelayOpenTelemetryConfig(FabricBaseModel):
    """Traces sent by OTLP."""

    refused: ClassVar[Mapping[str, str]] = dict.fromkeys(
        RelayOpenTelemetryEndpointConfig.model_fields, "belongs in an entry of endpoints"
    )

    enabled: bool = False
    """Whether traces are sent."""
    endpoints: list[RelayOpenTelemetryEndpointConfig] = Field(default_factory=list)
    """The collectors. Each gets every trace."""

    def faults(self) -> Iterator[Fault]:
        if self.enabled and not self.endpoints:
            yield Fault(("endpoints",), "is empty; add a collector, or set enabled to false")


class RelayObservabilityConfig(FabricBaseModel):
    """What is recorded."""

    refused: ClassVar[Mapping[str, str]] = {
        "openinference": "is now an entry of opentelemetry.endpoints with type 'openinference'"
    }

    version: Literal[4] = 4
    """The version of this section's format."""
    atof: RelayAtofConfig | None = None
    """Raw events. Relay only."""
    atif: RelayAtifConfig | None = None
    """Trajectories. Relay only."""
    opentelemetry: RelayOpenTelemetryConfig | None = None
    """Traces."""
    policy: RelayConfigPolicy | None = None
    """Relay only: what it does with values here that it cannot use."""
    enable_full_payloads: bool = False
    """Relay: record each model request whole. Native telemetry: the same as `capture_content`."""
    insecure_http_hosts: list[Text] | None = None
    """Relay only: the hosts, other than this machine, that it may send to without TLS."""

    @property
    def collectors(self) -> list[RelayOpenTelemetryEndpointConfig]:
        return self.opentelemetry.endpoints if self.opentelemetry and self.opentelemetry.enabled else []


class RelayComponentConfig(FabricBaseModel):
    """A Relay plugin component, such as `pii_redaction`."""

    kind: Text
    """The plugin's name."""
    enabled: bool = True
    """Whether it runs."""
    config: dict[str, Any] = Field(default_factory=dict)
    """Its settings, which Relay checks. For `observability` they are those of `relay.observability`."""

    def faults(self) -> Iterator[Fault]:
        if self.kind == "observability":
            try:
                RelayObservabilityConfig.model_validate(self.config, context=WHOLE)
            except ValidationError as error:
                yield from (Fault(("config", *fault.path), fault.message) for fault in faults_of(error))


class RelayConfig(FabricBaseModel):
    """NeMo Relay's settings. They apply when `telemetry.providers` names `relay`."""

    project: Text | None = None
    """A label, recorded on each turn's scope."""
    output_dir: PathText | None = None
    """Each runtime gets a folder for its files in this one. By default they go in its own state folder."""
    observability: RelayObservabilityConfig | None = None
    """What is recorded. By default ATOF and ATIF files."""
    components: list[RelayComponentConfig] = Field(default_factory=list)
    """Other Relay plugins."""
    policy: RelayConfigPolicy | None = None
    """What Relay does with `components` that it does not understand."""

    @property
    def recording(self) -> RelayObservabilityConfig:
        """The observability settings in effect, from a component or from `observability`."""
        for component in self.components:
            if component.kind == "observability":
                return RelayObservabilityConfig.model_validate(component.config if component.enabled else {})
        return self.observability or RelayObservabilityConfig(
            atof=RelayAtofConfig(enabled=True), atif=RelayAtifConfig(enabled=True)
        )

    def faults(self) -> Iterator[Fault]:
        found = [index for index, part in enumerate(self.components) if part.kind == "observability"]
        duplicates = found if self.observability else found[1:]
        for index in duplicates:
            yield Fault(("components", index), "observability is configured twice; Relay takes one")
