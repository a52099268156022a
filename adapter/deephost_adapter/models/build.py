"""Build the chat model for a role."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from langchain.agents.middleware import AgentMiddleware
from langchain_core.language_models import BaseChatModel

from deephost.types.errors import error_for, root_cause
from deephost_adapter.models.clients.arguments import NO_KEY
from deephost_adapter.models.clients.builders import BUILDERS
from deephost_adapter.models.clients.scripted import ScriptedModel
from deephost_adapter.models.profiles import Profile, profile_for
from deephost_adapter.models.requests.endpoint import Endpoint
from deephost_config.models import ModelConfig
from deephost_config.providers import Api
from deephost_config.script import load_script

_MIN_REPLY_TOKENS = 1024


@dataclass
class Model:
    """A role's chat model, with its config, harness profile and endpoint."""

    role: str
    config: ModelConfig
    chat: BaseChatModel
    profile: Profile
    endpoint: Endpoint
    fitted_middleware: Callable[[bool], Sequence[AgentMiddleware[Any, Any, Any]]] = lambda can_execute: ()
    """Returns middleware that replaces parts of the profile, given whether the agent can run commands."""
    prompt_tokens: dict[str, int] = field(default_factory=dict)
    """By agent, the estimated size of the system prompt and the tools in its last request."""

    def fit_profile(self, workspace: Path, root: str) -> None:
        """Adapt the harness profile to a workspace, which the agent sees at the path `root`."""
        if self.config.traits.client == "gigachat" and self.profile.key:
            from deephost_adapter.compat.gigachat import GigaChatProfile

            self.fitted_middleware = GigaChatProfile(workspace, root).middleware

    def is_same_model(self, chat: Any) -> bool:
        """Whether `chat` is this model, and not another that a middleware has swapped in."""
        bare = getattr(chat, "bound", chat)
        return bare is self.chat or (type(bare) is type(self.chat) and _name_of(bare) == _name_of(self.chat))

    def or_substitute(self, chat: Any) -> "Model":
        """Return this model, or for a swapped-in one a copy with its name and the same retries."""
        return (
            self
            if self.is_same_model(chat)
            else replace(self, config=config_for_model(self.config, _name_of(chat)))
        )

    @property
    def window(self) -> int | None:
        """The context window in tokens, if it is known."""
        return (self.chat.profile or {}).get("max_input_tokens")

    @window.setter
    def window(self, tokens: int) -> None:
        self.chat.profile = {**(self.chat.profile or {}), "max_input_tokens": tokens}


def _name_of(chat: Any) -> str:
    names = (getattr(chat, key, None) for key in ("model_name", "model", "model_id"))
    return next((name for name in names if isinstance(name, str)), type(chat).__name__)


def config_for_model(config: ModelConfig, name: str) -> ModelConfig:
    """Return the config for a model that user code made. Only the role's has a price and URL."""
    if name in (config.model, config.model.partition("/")[2]):
        return config
    return config.model_copy(update={"model": name, "price": None, "base_url": None})


async def open_model(role: str, config: ModelConfig, base_dir: Path, stack: AsyncExitStack) -> Model:
    """Build a role's model. `stack` closes its HTTP clients."""
    config = config.expanded(os.environ)
    key = None
    if config.key_variable:
        key = os.environ.get(config.key_variable, "").strip() or NO_KEY
    try:
        if not config.traits.real:
            chat: BaseChatModel = ScriptedModel(script=load_script(config, base_dir))
        elif config.traits.client == "openai":
            from deephost_adapter.models.clients.openai_compatible import open_chat  # Slow to import.

            chat = await open_chat(config, key, stack)
        else:
            chat = BUILDERS[config.traits.client](config, key)
    except ImportError as error:
        raise error_for("dependency_missing", f"models.{role}: {error}") from None
    except (TypeError, ValueError) as error:
        raise error_for("config_invalid", f"models.{role} cannot be built: {root_cause(error)}") from None
    model = Model(role, config, chat, profile_for(chat), Endpoint(role, config, chat, _api_of(chat, config)))
    window = config.context_window or model.window or config.traits.window
    if window:
        model.window = window
    _fit_default_reply_limit(model)
    return model


def _api_of(chat: BaseChatModel, config: ModelConfig) -> Api | None:
    if not config.traits.has_apis:
        return None
    from deephost_adapter.compat.openai_requests import RequestBuilderMixin
    from deephost_adapter.models.clients.openai_compatible import choose_api

    return choose_api(chat, config) if isinstance(chat, RequestBuilderMixin) else None


def _fit_default_reply_limit(model: Model) -> None:
    """Lower a client's default `max_tokens` to a tenth of the window.

    Claude's client defaults to the longest possible reply, and that much of the window is kept free. A tenth
    leaves room to summarize at 85%.
    """
    config = model.config
    default = getattr(model.chat, "max_tokens", None)
    chosen = config.max_tokens or any(re.match(r"max_\w*tokens", key) for key in config.settings)
    if model.window and default and not chosen:
        # It must exceed a budget for thinking, which counts towards it.
        thinking = (getattr(model.chat, "thinking", None) or {}).get("budget_tokens", 0)
        fitted = min(default, max(model.window // 10, thinking + _MIN_REPLY_TOKENS))
        setattr(model.chat, "max_tokens", fitted)  # noqa: B010
