"""Each user's items, which outlive runtimes: what LangGraph calls the store. No LangChain is loaded here."""
