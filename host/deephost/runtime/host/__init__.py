"""The caller's side of a running host, and its answers to what the host asks."""
