"""`deephost acp`."""

import asyncio
import os
import stat
import sys
from importlib.util import find_spec
from pathlib import Path

from deephost import FabricConfig, FabricConfigError
from deephost.frontends.cli import options
from deephost.frontends.cli.config.loader import load_config
from deephost.frontends.cli.errors import CommandError
from deephost.types.errors import install_extra


def acp(config: options.Config, model: options.Model = None, env_file: options.EnvFile = None) -> None:
    """Be an editor's agent, over the Agent Client Protocol on stdin and stdout."""
    if not find_spec("acp"):
        raise CommandError(f"The protocol's SDK is missing. {install_extra('acp')}")
    modes = [os.fstat(stream.fileno()).st_mode for stream in (sys.stdin, sys.stdout)]
    if not all(stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) for mode in modes):
        raise CommandError(
            "acp is for an editor to start, with pipes as stdin and stdout. Here, use: deephost chat"
        )
    from deephost.frontends.acp.stdio import serve

    def config_for(workspace: Path | None) -> FabricConfig:
        """Load the config for one session.

        An editor shows a request's error, but seldom a failed start's stderr.
        """
        try:
            return load_config(config, env_file=env_file, model=model, workspace=workspace)
        except CommandError as error:
            raise FabricConfigError(str(error), stage="config", code="config_invalid") from None

    asyncio.run(serve(config_for))
