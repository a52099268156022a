"""Finds the harness profile that Deep Agents will apply to a model. It has no public way to ask."""

from deepagents import HarnessProfile
from langchain_core.language_models import BaseChatModel

from deephost_adapter.compat.private_api import private_attribute

_MODELS = "deepagents._models"
_PROFILES = "deepagents.profiles.harness.harness_profiles"


def harness_profile(chat: BaseChatModel) -> tuple[str | None, HarnessProfile]:
    """Return the key that the model's profile is registered under, if any, and the profile."""
    profile = private_attribute(_PROFILES, "_harness_profile_for_model")(chat, None)
    provider = private_attribute(_MODELS, "get_model_provider")(chat)
    name = private_attribute(_MODELS, "get_model_identifier")(chat) or ""
    keys = (f"{provider}:{name}", name if ":" in name else None, provider)
    registered = private_attribute(_PROFILES, "_HARNESS_PROFILES")
    return next((key for key in keys if key in registered), None), profile


def has_profile(spec: str) -> bool:
    return private_attribute(_PROFILES, "_get_harness_profile")(spec) is not None
