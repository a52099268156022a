"""Converts messages between the stored form and the formats of OpenAI and LangChain."""
