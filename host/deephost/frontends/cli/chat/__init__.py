"""The interactive prompt of `deephost chat`, its slash commands and its session."""
