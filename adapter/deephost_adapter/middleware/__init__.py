"""What deephost adds around each model call and tool call of every agent."""
