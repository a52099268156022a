"""A sandbox's way out to the hosts on an allow list: a proxy in the host, which listens inside the sandbox."""
