"""MCP servers, connected for a runtime's life."""
