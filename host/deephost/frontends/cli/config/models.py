"""Builds a model role from `--model provider:name`, for a provider that the config does not use."""

from deephost import FabricConfigError, ModelConfig
from deephost.frontends.cli.errors import CommandError
from deephost_config.providers import default_role


def model_role_from_spec(spec: str, **fields: str) -> dict[str, str]:
    """Return a validated model role, with the provider's default settings and `fields`."""
    provider, _, name = spec.partition(":")
    if not name or not provider.replace("-", "_").isidentifier():
        raise CommandError(f"--model takes provider:name, such as openai:gpt-5.4-mini, not {spec!r}.")
    role = {"provider": provider, "model": name, **default_role(provider), **fields}
    try:
        ModelConfig.from_mapping(role)
    except FabricConfigError as error:
        fault = error.details["faults"][0]
        where = "; add a role of this provider to the config's models" if fault["path"] == "base_url" else ""
        raise CommandError(f"--model {spec}: {fault['path']}: {fault['message']}{where}") from None
    return role
