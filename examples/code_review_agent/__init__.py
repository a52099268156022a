"""An agent that reviews a small repository, with a skill and an MCP server."""

from pathlib import Path

from deephost import FabricConfig
from examples.code_review_agent.telemetry import with_relay_openinference, with_relay_otel

__all__ = ["BASE_DIR", "PROVIDERS", "deepagents_config", "with_relay_openinference", "with_relay_otel"]

BASE_DIR = Path(__file__).resolve().parent
PROVIDERS = {path.stem: path for path in sorted((BASE_DIR.parent / "configs").glob("*.json"))}


def deepagents_config(provider: str | None = None) -> FabricConfig:
    """The agent of `agent.json`: on the scripted model, or on the model of one of `PROVIDERS`."""
    config = FabricConfig.from_file(BASE_DIR / "agent.json")
    if provider:
        config.models = FabricConfig.from_file(PROVIDERS[provider]).models
    return config
