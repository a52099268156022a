"""The model providers known by name, and the module that each needs.

LangChain may know more. Those work too, but a missing package is then found at start and not by the checks.
"""

OPENAI_STYLE = ("openai", "nvidia", "openai-compatible", "b3os")

_NAMED_AFTER_PROVIDER = (
    "anthropic azure_ai baseten cohere deepseek fireworks gigachat google_genai google_vertexai groq "
    "huggingface ibm litellm meta mistralai ollama openrouter perplexity together upstage xai"
)

PROVIDER_MODULES: dict[str, str] = {
    "scripted": "langchain_core",
    **dict.fromkeys((*OPENAI_STYLE, "azure_openai"), "langchain_openai"),
    **dict.fromkeys(("bedrock", "bedrock_converse", "anthropic_bedrock"), "langchain_aws"),
    **{name: f"langchain_{name}" for name in _NAMED_AFTER_PROVIDER.split()},
}
