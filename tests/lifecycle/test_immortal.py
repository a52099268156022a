import subprocess
import sys

import pytest

from deephost.process.templates.immortal import IS_SUPPORTED

CHECK = """
import gc, sys, weakref
from deephost.process.templates.immortal import make_objects_immortal

class Thing: ...
def function(): return "a constant", 1.5
old = [Thing(), {"a key": (12345.0, b"bytes")}]
gc.freeze()
make_objects_immortal()

for each in (Thing, old, old[0], *old[1], old[1]["a key"][0], function.__code__, function()[1]):
    count = sys.getrefcount(each)
    another = [each]
    assert sys.getrefcount(each) == count, each
old.append(1)
assert old[1:] == [{"a key": (12345.0, b"bytes")}, 1]

new = Thing()
new.cycle = new, old
reference = weakref.ref(new)
del new
gc.collect()
assert reference() is None
"""


@pytest.mark.skipif(not IS_SUPPORTED, reason="needs Python 3.12 or 3.13")
def test_old_objects_keep_their_count_and_new_ones_are_still_freed():
    subprocess.run([sys.executable, "-c", CHECK], check=True)
