"""The cores and memory that this process may use, which in a container are not the host's."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

import joblib
import psutil


def available_cores() -> int:
    """Return how many cores this process may use, given its affinity and any CPU quota."""
    return joblib.cpu_count()


@cache
def available_memory(root: Path = Path("/")) -> int:
    """Return how many bytes this process may use. `root` is the root of the file system."""
    limits = [psutil.virtual_memory().total]
    for file in _limit_files(root):
        with suppress(OSError, ValueError):  # a group without a limit has no file, or says "max"
            limits.append(int(file.read_bytes()))
    return min(limits)


def _limit_files(root: Path) -> Iterator[Path]:
    """Where Linux may hold a memory limit: in our control group, or in any group above it."""
    membership, mount = root / "proc/self/cgroup", root / "sys/fs/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, path = line.split(":", 2)
        own = PurePosixPath(path.lstrip("/"))
        for group in [own, *own.parents]:
            if not controllers:  # cgroups, version 2
                yield mount / group / "memory.max"
            elif controllers == "memory":  # version 1
                yield mount / "memory" / group / "memory.limit_in_bytes"
