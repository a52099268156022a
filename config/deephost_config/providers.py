"""The table of differences between model providers and between their endpoints.

Other code reads this table, and never compares provider names. Further providers that LangChain knows work
too, but a missing package is then found only at start.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal
from urllib.parse import urlsplit

Api = Literal["responses", "chat"]

IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_PDF = "application/pdf"
_OFFICE = ("application/msword", "application/vnd.ms-*", "application/vnd.openxmlformats-officedocument.*")

# Placeholders for the reasoning or the signature of a reply that another model wrote.
BLANK_REASONING = {"reasoning_content": " "}
NO_SIGNATURE = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}

CACHE_CONTROL = {"type": "ephemeral"}


@dataclass(frozen=True)
class RequestFormat:
    """The request format that an endpoint accepts."""

    media: tuple[str, ...] = IMAGES
    """Patterns of the media types that it accepts."""
    media_in_results: bool = False
    """Whether a tool result may hold media. If not, the media follows in a user message."""
    forced_choice: bool = True
    """Whether the model can be made to call a tool."""
    strict_order: bool = False
    """The user and the assistant take turns, and the id of a call is nine letters or digits."""
    single_calls: bool = False
    """A reply may hold only one tool call."""
    plain_schemas: bool = False
    """Each argument of a tool has one type, and an enum may hold only strings."""
    max_tools: int | None = None
    max_tokens_field: str = "max_tokens"
    without: tuple[str, ...] = ()
    """Fields of the request that are left out."""
    extra_fields: bool = True
    """Whether the fields that it added to a reply, or to a call, are sent back to it."""
    reply_needs: Mapping[str, Any] = field(default_factory=dict)
    """Fields that every earlier reply must have, with the value for a reply that has none."""
    call_needs: Mapping[str, Any] = field(default_factory=dict)
    """The same, for the first tool call of each reply."""
    cache_marks: bool = False
    """The model caches a prompt only if the request asks for that, with `cache_control`."""


_CHAT = RequestFormat(media=(*IMAGES, _PDF, "audio/wav", "audio/mpeg"), max_tools=128)
_RESPONSES = RequestFormat(media=(*IMAGES, _PDF, *_OFFICE), media_in_results=True, max_tools=128)
_CLAUDE = RequestFormat(media=(*IMAGES, _PDF), media_in_results=True)
_GEMINI = RequestFormat(media=("image/*", "audio/*", "video/*", _PDF))


@dataclass(frozen=True)
class Provider:
    """What deephost needs to know about a model provider."""

    modules: tuple[str, ...] = ()
    """The modules that must be installed. The first holds the model class."""
    extra: str | None = None
    """The extra of deephost that installs them, if there is one."""
    python: str | None = None
    """The oldest Python that they run on, if it is newer than deephost's."""
    client: Literal["langchain", "openai", "azure", "gemini", "ollama", "gigachat", "scripted"] = "langchain"
    """How the adapter builds the model."""
    form: RequestFormat = RequestFormat()
    has_apis: bool = False
    """Whether `api` chooses between OpenAI's two APIs."""
    base_url: str | None = None
    needs_base_url: bool = False
    key_variable: str | None = None
    """The variable that is read when the config names none."""
    credentials: Mapping[str, str] = field(default_factory=lambda: {"api_key": "api_key"})
    """For each kind of `auth`, the argument of the model class that takes it."""
    own_variables: tuple[str, ...] = ()
    """Prefixes of the variables in which its client may find credentials even with a `base_url`."""
    name_prefix: str = ""
    """Dropped from the model's name."""
    window: int | None = None
    """The context window of its models, where LangChain knows none."""
    trigger_variable: str | None = None
    """The variable in which its harness profile takes the share of the window at which to summarize."""
    signals_end: bool = False
    """Whether a stream always says why it ended, so that one which does not was cut."""
    cache_arguments: Mapping[str, Any] = field(default_factory=dict)
    """The arguments of a call that ask for caching. Deep Agents itself asks Anthropic and Bedrock."""
    default_role: Mapping[str, str] | None = None
    """The role that `--model provider:name` stands for. By default, its key is in PROVIDER_API_KEY."""

    @property
    def real(self) -> bool:
        """False for the scripted provider, which calls no model."""
        return self.client != "scripted"

    @property
    def module(self) -> str:
        return self.modules[0] if self.modules else "langchain_core"


_KEYLESS = {"auth": "none"}
_OPENAI_COMPATIBLE = Provider(
    ("langchain_openai",),
    client="openai",
    form=_CHAT,
    has_apis=True,
    signals_end=True,
    cache_arguments={"cache_marks": True},
)
_AWS = Provider(("langchain_aws",), form=_CLAUDE, own_variables=("AWS_",), default_role=_KEYLESS)
_NAMED_AFTER_PROVIDER = (
    "azure_ai baseten cohere deepseek fireworks groq ibm meta perplexity together upstage xai"
)
_LITELLM_CACHE_POINTS = [{"location": "message", "role": "system"}, {"location": "message", "index": -1}]

PROVIDERS: dict[str, Provider] = {
    **{name: Provider((f"langchain_{name}",)) for name in _NAMED_AFTER_PROVIDER.split()},
    "scripted": Provider(client="scripted", default_role={}),
    "openai": replace(_OPENAI_COMPATIBLE, key_variable="OPENAI_API_KEY", name_prefix="openai/"),
    "openai-compatible": replace(_OPENAI_COMPATIBLE, needs_base_url=True, default_role=_KEYLESS),
    "nvidia": replace(
        _OPENAI_COMPATIBLE,
        needs_base_url=True,
        default_role={"base_url": "https://integrate.api.nvidia.com/v1", "api_key_env": "NVIDIA_API_KEY"},
    ),
    "b3os": replace(_OPENAI_COMPATIBLE, base_url="https://beta-api.b3os.org/v1/infer"),
    "azure_openai": replace(_OPENAI_COMPATIBLE, client="azure"),
    "anthropic": Provider(("langchain_anthropic",), form=_CLAUDE, signals_end=True),
    "anthropic_bedrock": _AWS,
    "bedrock": _AWS,
    "bedrock_converse": _AWS,
    "gigachat": Provider(
        ("langchain_gigachat", "deepagents_gigachat"),
        extra="gigachat",
        python="3.12",
        client="gigachat",
        form=RequestFormat(media=(), single_calls=True, plain_schemas=True),
        credentials={"api_key": "credentials", "access_token": "access_token", "password": "password"},
        window=261_120,
        trigger_variable="DEEPAGENTS_GIGACHAT_SUMMARIZATION_TRIGGER",
        signals_end=True,
        default_role={"api_key_env": "GIGACHAT_CREDENTIALS"},
    ),
    "google_genai": Provider(
        ("langchain_google_genai",),
        client="gemini",
        form=_GEMINI,
        signals_end=True,
        default_role={"api_key_env": "GOOGLE_API_KEY"},
    ),
    "google_vertexai": Provider(("langchain_google_vertexai",), form=_GEMINI, default_role=_KEYLESS),
    "huggingface": Provider(("langchain_huggingface",), default_role={"api_key_env": "HF_TOKEN"}),
    "litellm": Provider(
        ("langchain_litellm",), cache_arguments={"cache_control_injection_points": _LITELLM_CACHE_POINTS}
    ),
    "openrouter": Provider(("langchain_openrouter",), cache_arguments={"cache_control": CACHE_CONTROL}),
    "mistralai": Provider(
        ("langchain_mistralai",),
        form=RequestFormat(strict_order=True),
        default_role={"api_key_env": "MISTRAL_API_KEY"},
    ),
    "ollama": Provider(
        ("langchain_ollama",),
        client="ollama",
        window=32_768,
        form=RequestFormat(plain_schemas=True),
        signals_end=True,
        default_role=_KEYLESS,
    ),
}

_OPENAI_HOST = "api.openai.com"

# Each pattern is searched for in "HOST MODEL". Except for caching, a row only saves one refused request: the
# format of an endpoint without a row is learned from its refusals.
_ENDPOINTS: dict[str, dict[str, Any]] = {
    r"^(api\.openai\.com|\S+\.azure\.com) ": {"max_tokens_field": "max_completion_tokens"},
    r"^api\.deepseek\.com ": {"reply_needs": BLANK_REASONING, "forced_choice": False},
    r"^api\.moonshot\.(ai|cn) ": {"reply_needs": BLANK_REASONING, "forced_choice": False},
    r"^generativelanguage\.googleapis\.com ": {"call_needs": NO_SIGNATURE},
    r"^api\.mistral\.ai | .*(mistral|devstral|ministral|magistral|codestral)": {"strict_order": True},
    r" .*claude-((opus|sonnet)-5[-.][56]|(fable|mythos)-5[-.][12])": {"forced_choice": False},
    r" .*(claude|\b(opus|sonnet|haiku)\b)": {"cache_marks": True},
    r"^openrouter\.ai (qwen/|deepseek/deepseek-v3\.2)": {"cache_marks": True},
}


def provider_named(name: str) -> Provider:
    return PROVIDERS.get(name) or Provider()


def default_role(name: str) -> Mapping[str, str]:
    """Return the usual settings of a provider's role, such as the variable that holds its key."""
    role = provider_named(name).default_role
    return {"api_key_env": f"{name.upper().replace('-', '_')}_API_KEY"} if role is None else role


def _host(provider: Provider, url: str | None) -> str:
    """Return the endpoint's host name. Without a URL, OpenAI's client calls OpenAI."""
    if url:
        return urlsplit(url).hostname or ""
    return _OPENAI_HOST if provider.client == "openai" else ""


def default_api(provider: Provider, url: str | None) -> Api | None:
    """Return `responses` for OpenAI itself, whose current models need it for tools, and else None."""
    return "responses" if provider.has_apis and _host(provider, url) == _OPENAI_HOST else None


def request_format_for(provider: Provider, url: str | None, model: str, api: Api | None) -> RequestFormat:
    """Return the provider's request format, adjusted for known hosts and models."""
    form = _RESPONSES if api == "responses" else provider.form
    for pattern, changes in _ENDPOINTS.items():
        if re.search(pattern, f"{_host(provider, url)} {model}", re.IGNORECASE):
            form = replace(form, **changes)
    return form
