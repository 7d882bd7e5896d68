"""What this machine can spare."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

GIB = 2**30
# Small models gain little from more threads, and the rest of a big machine is left to others.
MOST_THREADS_BY_DEFAULT = 4
_VERSION_1 = "sys/fs/cgroup/memory", "memory.limit_in_bytes"
_VERSION_2 = "sys/fs/cgroup", "memory.max"


def usable_cpus() -> int:
    """This machine's CPUs, within the process's affinity and cgroup."""
    import joblib

    return int(joblib.cpu_count())


def free_memory() -> int:
    """Bytes that this machine can spare, within the process's cgroup and all those above it."""
    used: int = psutil.Process().memory_info().rss
    free: int = psutil.virtual_memory().available
    return max(0, min([free, *(limit - used for limit in cgroup_limits())]))


def free_to_this_process() -> int:
    """The same, within the limits that `ulimit` puts on one process."""
    free, process = free_memory(), psutil.Process()
    if sys.platform == "linux":
        held = process.memory_info()
        for kind, used in ((psutil.RLIMIT_AS, held.vms), (psutil.RLIMIT_DATA, held.data)):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                free = min(free, limit - used)
    return max(0, free)


def cgroup_limits(root: Path = Path("/")) -> Iterator[int]:
    """Slurm limits a job's cgroup, and runs its processes in cgroups further down."""
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, own = line.split(":", 2)
            if controllers and "memory" not in controllers.split(","):
                continue
            top, name = _VERSION_1 if controllers else _VERSION_2
            group = Path(own.lstrip("/"))
            for each in (group, *group.parents):
                with contextlib.suppress(OSError, ValueError):  # It may be hidden, or say "max".
                    yield int((root / top / each / name).read_text())
