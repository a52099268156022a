"""Where the agent finds its workspace and its skills."""

from pathlib import Path

from deephost_config.root import FabricConfig
from deephost_config.sandboxes import SKILLS


def workspace_root(config: FabricConfig, workspace: Path) -> str:
    """Return the path at which the agent sees its workspace."""
    # A default workspace is inside the runtime's state folder, whose path is hidden from the agent.
    real = config.environment.workspace and _setting(config, "real_path")
    root = config.sandbox_provider.root
    return str(workspace) if real or not root else _in_sandbox(config, root)


def skills_root(config: FabricConfig) -> str:
    """Return the path at which the agent sees its skills."""
    return _in_sandbox(config, SKILLS)


def _in_sandbox(config: FabricConfig, path: str) -> str:
    return str(_setting(config, "sandbox_root") or "").rstrip("/") + path


def _setting(config: FabricConfig, key: str) -> object:
    """Return a setting if the provider defines it. A user's provider may use any key for itself."""
    accepted = config.sandbox_provider.settings
    return config.environment.settings.get(key) if accepted and key in accepted.model_fields else None
