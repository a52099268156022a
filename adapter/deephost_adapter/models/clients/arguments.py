"""The constructor arguments that all chat model classes share."""

from typing import Any

from deephost_config.models import ModelConfig

NO_KEY = "none"
"""A placeholder for clients that require a key even if the server does not."""


def common_arguments(config: ModelConfig) -> dict[str, Any]:
    """Return the arguments for a role. The client's own retries are off, since they ignore the turn's deadline."""
    arguments = config.model_dump(include={"temperature", "top_p", "max_tokens"}, exclude_none=True)
    arguments["model"] = config.model.removeprefix(config.traits.name_prefix)
    if config.endpoint:
        arguments["base_url"] = config.endpoint
    return {**arguments, "max_retries": 0, "timeout": config.timeout_seconds, **config.settings}
