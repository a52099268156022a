"""Shows long output in the user's pager."""

import asyncio
import os
import shutil
import subprocess

from rich.text import Text

from deephost.frontends.cli.output.terminal import stderr


async def page(lines: list[Text]) -> None:
    """Print the lines, through `$PAGER` or `less` if they do not fit the screen."""
    with stderr.capture() as captured:
        stderr.print(Text("\n").join(lines), soft_wrap=True)
    pager = os.environ.get("PAGER", shutil.which("less") and "less")
    if pager and len(lines) >= stderr.height:
        environ = {**os.environ, "LESS": f"{os.environ.get('LESS', '')} -R"}  # Lets less show colours.
        text = captured.get().encode(stderr.encoding, "replace")
        done = await asyncio.to_thread(subprocess.run, pager, shell=True, input=text, env=environ)
        if done.returncode not in (126, 127):  # The shell's codes for a program that it cannot start.
            return
    stderr.file.write(captured.get())
    stderr.file.flush()
