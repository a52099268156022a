"""Tell what the agent's background jobs wrote from what the user did, when both could have.

The system does not say who changed a file. So a change is a job's only on evidence: the job had the file
open, or its command line or script names the file as an output.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

_NAME = re.compile(r"[\w.+@-]+")
_REDIRECTION = re.compile(r"""(?:>|\btee(?: -a)?) *['"]?([\w./+@-]+)""")


class JobSighting(NamedTuple):
    """The agent's background processes at one moment."""

    writes: dict[int, int]
    """How often each process has written to anything."""
    open_files: set[str]
    """The workspace's files that they have open for writing."""
    texts: set[str]
    """Their command lines, and the scripts that those name."""


@dataclass
class Jobs:
    """What is known of the jobs that have run since the workspace was last looked at."""

    writes: dict[int, int] = field(default_factory=dict)
    outputs: set[str] = field(default_factory=set)
    texts: set[str] = field(default_factory=set)
    recent: set[str] = field(default_factory=set)
    """The paths that appeared as a job was started, or since."""
    have_written: bool = False

    def __bool__(self) -> bool:
        return bool(self.writes or self.have_written)

    def see(self, sighting: JobSighting) -> None:
        self.have_written |= bool(self.writes) and sighting.writes != self.writes
        self.writes = sighting.writes
        self.outputs |= sighting.open_files
        self.texts |= sighting.texts

    def after_walk(self) -> "Jobs":
        """What is still of use once their changes are recorded."""
        return replace(self, have_written=False) if self.writes else Jobs()

    def claim(self, changed: Iterable[str], new: set[str]) -> set[str]:
        """Those of the changed paths that are a job's work. `new` are the ones that were not there before."""
        text = "\n".join(self.texts)
        named = set(_NAME.findall(text))
        redirected = {target.rpartition("/")[2] for target in _REDIRECTION.findall(text)}
        claimed = set()
        for path in sorted(changed):
            folder, _, name = path.rpartition("/")
            is_recent = path in new or path in self.recent
            is_named = name in redirected or (is_recent and name in named)
            if path in self.outputs or is_named or (path in new and self._is_output_folder(folder, text)):
                claimed.add(path)
                if is_recent:
                    self.outputs.add(path)
        for path in list(claimed):  # The folders that were made to hold them.
            while path.rpartition("/")[0] in new:
                path = path.rpartition("/")[0]
                claimed.add(path)
        return claimed

    def _is_output_folder(self, folder: str, text: str) -> bool:
        return folder in self.outputs or (folder in self.recent and f"{folder}/" in text)
