"""MCP on the terminal: signing in, answering a server's questions, and using its prompts."""
