"""Builds the LangChain chat model for each provider."""
