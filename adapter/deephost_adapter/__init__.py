"""Deep Agents behind deephost's Adapter protocol. Everything that imports LangChain is here."""
