"""Apply the rules of a checkout's `.gitignore` files, as git does."""

import codecs
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pathspec import RegexPattern

# More stars than people write can make a match take minutes.
_MAX_STARS = 6
_POSIX_CLASSES = {"digit": "0-9", "lower": "a-z", "upper": "A-Z", "alpha": "a-zA-Z", "alnum": "a-zA-Z0-9"}


@dataclass(frozen=True)
class Ignores:
    """The rules that hold in one folder."""

    files: tuple[tuple[str, bytes], ...] = ()
    """Each file's folder, with a final slash, and its text. The one that wins comes first."""

    def then(self, folder: str, text: bytes) -> "Ignores":
        """Add the rules of a deeper folder."""
        return Ignores(((folder, text), *self.files)) if text else self

    def cover(self, path: str, is_folder: bool) -> bool:
        """Whether the rules ignore an entry of a folder that is not ignored itself."""
        for folder, text in self.files:
            for pattern, only_folders in _compile(text):
                found = pattern.match_file(path[len(folder) :]) if is_folder or not only_folders else None
                # pathspec also matches the folders above, which would let `!folder/` bring back all that is in it.
                if found and not found.match[0].endswith("/"):
                    return bool(pattern.include)
        return False


@lru_cache(maxsize=256)
def _compile(text: bytes) -> "list[tuple[RegexPattern, bool]]":
    """Each rule, the last first, and whether it is only for folders."""
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern  # Only a turn that writes needs it.

    rules: list[tuple[RegexPattern, bool]] = []
    for line in reversed(text.removeprefix(codecs.BOM_UTF8).splitlines()):
        rule = os.fsdecode(line)
        if len(re.findall(r"\*+", rule)) <= _MAX_STARS:
            only_folders = rule.rstrip(" ").endswith("/")
            rule = rule.rstrip(" ").removesuffix("/") if only_folders else rule
            with suppress(ValueError, re.error):  # Git passes over a rule that is not valid.
                rules.append((GitIgnoreSpecPattern(_for_pathspec(rule)), only_folders))
    return rules


def _for_pathspec(line: str) -> str:
    """Spell out two forms that pathspec reads otherwise than git."""
    for name, characters in _POSIX_CLASSES.items():
        line = line.replace(f"[:{name}:]", characters)
    return re.sub(r"/\*\*( *)$", r"/**/*\1", line)  # `a/**` does not ignore the folder `a`.
