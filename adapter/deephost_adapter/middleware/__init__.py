"""The middleware that deephost adds around every agent's model calls and tool calls."""
