"""What a model's harness profile adds to an agent."""

from dataclasses import dataclass
from importlib.metadata import entry_points

from deepagents import GeneralPurposeSubagentProfile
from langchain_core.language_models import BaseChatModel

from deephost_adapter.compat.profiles import harness_profile


@dataclass(frozen=True)
class Profile:
    """The key, tools and general-purpose subagent of a Deep Agents harness profile."""

    key: str | None
    tool_names: list[str]
    general_purpose: GeneralPurposeSubagentProfile


def profile_for(chat: BaseChatModel) -> Profile:
    key, profile = harness_profile(chat)
    middleware = profile.materialize_extra_middleware()
    return Profile(
        key=key,
        tool_names=[tool.name for added in middleware for tool in getattr(added, "tools", ())],
        general_purpose=profile.general_purpose_subagent or GeneralPurposeSubagentProfile(),
    )


def plugins_installed() -> bool:
    """Whether any installed package provides a harness or provider profile."""
    installed = entry_points()  # Reads a file of every package, so only once.
    return any(installed.select(group=f"deepagents.{kind}_profiles") for kind in ("harness", "provider"))
