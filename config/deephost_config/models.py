"""`models.ROLE`: which model to call, and how."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from deephost_config.base import Amount, Count, FabricBaseModel, PathText, Text, nearest
from deephost_config.errors import Fault
from deephost_config.providers import PROVIDERS, Provider, provider_named
from deephost_config.variables import all_variables_in, expand_values

_CREDENTIAL_SETTING = re.compile(r"(.*_)?(api_key|credentials|password|access_token)")


def check_http_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("must be a URL that starts with http:// or https://")
    return url


def _check_base_url(url: str) -> str:
    return url if all_variables_in(url) else check_http_url(url)


def _check_variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError(
            "must be the name of an environment variable, such as MY_API_KEY, not the key itself"
        )
    return name


VariableName = Annotated[str, AfterValidator(_check_variable_name)]


class PriceConfig(FabricBaseModel):
    """What a model costs. A cost that the provider reports takes precedence."""

    input: float = Field(ge=0, allow_inf_nan=False)
    """USD per million input tokens."""
    output: float = Field(ge=0, allow_inf_nan=False)
    """USD per million output tokens."""
    cached_input: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    """USD per million input tokens that were read from the provider's cache. Default: `input`."""
    cache_write: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    """USD per million input tokens that were written to the provider's cache. Default: `input`."""


class ModelConfig(FabricBaseModel):
    """One model role."""

    refused: ClassVar[Mapping[str, str]] = {
        "api_key": "keys do not go in a config; put it in an environment variable and name that in api_key_env"
    }

    provider: Text
    """`openai`, `nvidia`, `openai-compatible`, `b3os`, `gigachat`, `scripted`, or a LangChain provider."""
    model: PathText
    """The model's name. For `scripted`, the path of its script."""
    api_key_env: VariableName | None = None
    """The environment variable that holds the key. Only `openai` has a default, `OPENAI_API_KEY`."""
    auth: Literal["api_key", "none", "access_token", "password"] = "api_key"
    """`none` for a server that needs no key. For `gigachat`, what `api_key_env` holds."""
    base_url: Annotated[str, AfterValidator(_check_base_url)] | None = None
    """The endpoint. Required for `nvidia` and `openai-compatible`. `${NAME}` is expanded."""
    api: Literal["responses", "chat"] | None = None
    """Which of OpenAI's APIs to call. Default: `responses` for OpenAI itself, `chat` for any other server."""
    temperature: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    """Sampling temperature."""
    top_p: float | None = Field(default=None, ge=0, le=1)
    """Nucleus sampling mass."""
    max_tokens: Count | None = None
    """The most tokens in one reply."""
    context_window: Count | None = None
    """The model's window in tokens, which decides when history is summarized."""
    timeout_seconds: Amount = 300
    """The longest that one model call may take."""
    max_retries: int = Field(default=2, ge=0)
    """Further tries after a rate limit, a server error, a timeout or a lost connection."""
    price: PriceConfig | None = None
    """Used for `usage.cost_usd` and `runtime.max_cost_usd`."""
    settings: dict[str, Any] = Field(default_factory=dict)
    """Further arguments for the LangChain model class. `${NAME}` is expanded."""

    @property
    def traits(self) -> Provider:
        """The description of this model's provider."""
        return provider_named(self.provider)

    @property
    def key_variable(self) -> str | None:
        """The environment variable that holds the key, or None if no key is needed."""
        if self.auth == "none" or not self.traits.real:
            return None
        return self.api_key_env or self.traits.key_variable

    @property
    def endpoint(self) -> str | None:
        """The base URL: the configured one, or else the provider's default."""
        return self.base_url or self.traits.base_url

    def expanded(self, environ: Mapping[str, str]) -> Self:
        """Return a copy with its variables expanded. It may hold secrets, so never store it."""
        if not self.traits.real:
            return self
        written = {"base_url": self.base_url, "settings": self.settings}
        return self.model_copy(update=expand_values(written, environ))

    def faults(self) -> Iterator[Fault]:
        meant = None if self.provider in PROVIDERS else nearest(self.provider, PROVIDERS, 0.8)
        if meant:
            yield Fault(("provider",), f"unknown provider {self.provider!r}; did you mean {meant!r}?")
            return
        if self.traits.needs_base_url and not self.base_url:
            yield Fault(("base_url",), f"is required for provider {self.provider!r}")
        if self.auth == "none" and self.api_key_env:
            yield Fault(("auth",), 'is "none" while api_key_env names a key; remove one of the two')
        if self.auth != "none" and self.traits.real and not self.key_variable:
            yield Fault(
                ("api_key_env",),
                f"is required for provider {self.provider!r}: name the variable that holds its key, "
                'or set "auth": "none" if it needs none',
            )
        if self.auth != "none" and self.auth not in self.traits.credentials:
            supported = (name for name, provider in PROVIDERS.items() if self.auth in provider.credentials)
            yield Fault(
                ("auth",), f"{self.auth!r} applies to provider {', '.join(map(repr, supported))} only"
            )
        if self.api and not self.traits.has_apis:
            supported = (name for name, provider in PROVIDERS.items() if provider.has_apis)
            yield Fault(("api",), f"applies only to the providers {', '.join(supported)}")
        if self.auth == "password" and "user" not in self.settings:
            yield Fault(("settings", "user"), 'is required with "auth": "password"')
        for key in self.settings:
            if _CREDENTIAL_SETTING.fullmatch(key):
                yield Fault(("settings", key), self.refused["api_key"])
            elif key in type(self).model_fields:
                yield Fault(("settings", key), "set this beside `settings`, not inside it")
