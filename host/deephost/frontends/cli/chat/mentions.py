"""Finds the `@file` mentions in a message."""

import os
import re
from pathlib import Path

from deephost.frontends.cli.errors import CommandError
from deephost.frontends.cli.output.terminal import print_note

MENTION = re.compile(r'(?<![^\s(])@(?:"([^"\n]+)"|([^\s\0]+))')


def mentioned_files(text: str, folder: Path) -> list[Path]:
    """Return the files that a message mentions. A word that names no file, such as a decorator, stays text."""
    files = []
    for match in MENTION.finditer(text):
        written = match[1] or match[2]
        paths = (folder / os.path.expanduser(name) for name in (written, written.rstrip(".,;:!?)'`")))
        path = next(filter(os.path.isfile, paths), None)
        if path is None:
            if "/" in written and not os.path.isdir(folder / written):
                print_note(f"@{written} is no file, so it is sent as text.")
            continue
        real = path.resolve()
        if Path(os.path.abspath(path)).is_relative_to(folder) and not real.is_relative_to(folder):
            raise CommandError(
                f"@{written} leads to {real} by a symlink, which the agent could have made. "
                "If you mean that file, name it."
            )
        files.append(path)
    return list(dict.fromkeys(files))
