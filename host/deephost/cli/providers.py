"""What `--model provider:name` stands for when the config has no role of that provider."""

from deephost.cli.errors import CommandError

# Any provider not listed keeps its key in PROVIDER_API_KEY.
_USUAL: dict[str, dict[str, str]] = {
    "scripted": {},
    "nvidia": {"base_url": "https://integrate.api.nvidia.com/v1", "api_key_env": "NVIDIA_API_KEY"},
    "gigachat": {"api_key_env": "GIGACHAT_CREDENTIALS"},
    "google_genai": {"api_key_env": "GOOGLE_API_KEY"},
    "mistralai": {"api_key_env": "MISTRAL_API_KEY"},
    "huggingface": {"api_key_env": "HF_TOKEN"},
    # These take no key, or find their cloud's credentials by themselves.
    **{
        provider: {"auth": "none"}
        for provider in (
            "ollama",
            "openai-compatible",
            "bedrock",
            "bedrock_converse",
            "anthropic_bedrock",
            "google_vertexai",
        )
    },
}


def usual_model(spec: str) -> dict[str, str]:
    """The mapping for a model role."""
    provider, _, name = spec.partition(":")
    if not name or not provider.replace("-", "_").isidentifier():
        raise CommandError(f"--model takes provider:name, such as openai:gpt-5-mini, not {spec!r}.")
    usual = _USUAL.get(provider, {"api_key_env": f"{provider.upper().replace('-', '_')}_API_KEY"})
    return {"provider": provider, "model": name, **usual}
