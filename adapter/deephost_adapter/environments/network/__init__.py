"""Limits a sandbox's network to an allow list, with a proxy in the host that listens inside the sandbox."""
