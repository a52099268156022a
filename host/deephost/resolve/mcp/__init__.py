"""Resolve MCP server entries, from the config and from MCP config files."""
