"""Readings from /proc and the disk, with the standard library alone so that every side can take them."""

import os
import re
from contextlib import suppress
from pathlib import Path


def _memory_mb(pid, fields):
    text = Path(f"/proc/{pid}/smaps_rollup").read_text()
    return sum(map(int, re.findall(rf"^(?:{fields}):\s+(\d+)", text, re.MULTILINE))) * 1024 / 1e6


def private_mb(pid):
    return _memory_mb(pid, "Private_Clean|Private_Dirty")


def rss_mb(pid):
    return _memory_mb(pid, "Rss")


def descriptors(pid):
    return len(os.listdir(f"/proc/{pid}/fd"))


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


def descendants():
    parents = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            parents[int(name)] = parent_of(name)
    family = [os.getpid()]
    for pid in family:
        family += [child for child, parent in parents.items() if parent == pid]
    return family[1:]


def size_mb(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6
