"""`b3os`: a Firecracker microVM at B3OS, which works on a copy of the workspace."""

from deephost_adapter.environments.b3os.workspace import open_environment

__all__ = ["open_environment"]
