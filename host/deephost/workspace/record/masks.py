"""Swap each secret in a kept file for a mask, which only the same secret can fill again."""

import hashlib
import os
import re
from collections.abc import Iterable

_MASK = re.compile(rb"\[deephost-secret-[0-9a-f]{12}\]")


class Masks:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        values = sorted({os.fsencode(secret) for secret in secrets if secret}, key=len, reverse=True)
        self._masks = {value: _mask_of(value) for value in values}
        self._values = {mask: value for value, mask in self._masks.items()}

    def found_in(self, content: bytes) -> list[str]:
        """The secrets that `content` holds."""
        return [os.fsdecode(value) for value in self._masks if value in content]

    def hide(self, content: bytes) -> bytes:
        if not self.found_in(content):
            return content
        # In one pass, so that a secret which looks like part of a mask is not found in one.
        any_secret = re.compile(b"|".join(map(re.escape, self._masks)))
        return any_secret.sub(lambda found: self._masks[found[0]], content)

    def fill(self, content: bytes) -> bytes:
        """Put the secrets back. The masks of other secrets stay."""
        return _MASK.sub(lambda found: self._values.get(found[0], found[0]), content)


def has_mask(content: bytes) -> bool:
    return bool(_MASK.search(content))


def _mask_of(secret: bytes) -> bytes:
    return b"[deephost-secret-%b]" % hashlib.sha256(secret).hexdigest()[:12].encode()
