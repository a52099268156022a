"""Which harness profile Deep Agents will apply to a model.

It has no public way to ask, so this is the one module that uses its private names. The tests of profiles
fail if those change.
"""

from dataclasses import dataclass
from importlib.metadata import entry_points

from deepagents import GeneralPurposeSubagentProfile
from deepagents._models import get_model_identifier, get_model_provider
from deepagents.profiles.harness.harness_profiles import (
    _HARNESS_PROFILES,
    _get_harness_profile,
    _harness_profile_for_model,
)
from langchain_core.language_models import BaseChatModel


@dataclass(frozen=True)
class Profile:
    key: str | None
    tool_names: list[str]
    adds_middleware: bool
    general_purpose: GeneralPurposeSubagentProfile


def profile_for(chat: BaseChatModel) -> Profile:
    profile = _harness_profile_for_model(chat, None)
    provider, name = get_model_provider(chat), get_model_identifier(chat) or ""
    keys = (f"{provider}:{name}", name if ":" in name else None, provider)
    middleware = profile.materialize_extra_middleware()
    return Profile(
        key=next((key for key in keys if key in _HARNESS_PROFILES), None),
        tool_names=[tool.name for added in middleware for tool in getattr(added, "tools", ())],
        adds_middleware=bool(middleware),
        general_purpose=profile.general_purpose_subagent or GeneralPurposeSubagentProfile(),
    )


def has_profile(spec: str) -> bool:
    return _get_harness_profile(spec) is not None


def plugins_installed() -> bool:
    return any(entry_points(group=f"deepagents.{kind}_profiles") for kind in ("harness", "provider"))
