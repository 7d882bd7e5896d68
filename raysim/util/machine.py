"""What this machine can spare."""

from pathlib import Path

import psutil

GIB = 2**30
# Small models gain little from more threads, and the rest of a big machine is left to others.
MOST_THREADS_BY_DEFAULT = 4


def usable_cpus() -> int:
    """This machine's CPUs, within the process's affinity and cgroup."""
    import joblib

    return int(joblib.cpu_count())


def free_memory() -> int:
    """Bytes that this machine can spare, within the process's cgroup."""
    free: int = psutil.virtual_memory().available
    for limit in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        try:
            free = min(free, int(Path(limit).read_text()) - psutil.Process().memory_info().rss)
        except (OSError, ValueError):
            continue
    return free
