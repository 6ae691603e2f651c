"""Checks estimated allocations against the available memory."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

lazy import psutil

from polars_mine.exceptions import LimitError

_MIN_BYTES_FOR_CHECK = 2**27

_CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
# By controller ("" in cgroup v2): the limit file, the usage file and the reclaimable statistic.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def _read_cgroup_headroom() -> Iterator[int]:
    """Yield the free bytes under the limit of this process's cgroup and of each ancestor."""
    paths = dict.fromkeys(_CGROUP_FILES, "/")
    with suppress(OSError):
        for line in _CGROUP_MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            paths |= dict.fromkeys(controllers.split(","), path)
    for controller, (limit_file, usage_file, reclaimable) in _CGROUP_FILES.items():
        cgroup = Path(paths[controller].lstrip("/"))
        for ancestor in (cgroup, *cgroup.parents):
            directory = _CGROUP_ROOT / controller / ancestor
            with suppress(OSError, ValueError):  # no such controller, or a limit of "max"
                limit, usage = (
                    int((directory / file_name).read_text())
                    for file_name in (limit_file, usage_file)
                )
                tokens = (directory / "memory.stat").read_text().split()
                yield limit - usage + int(tokens[tokens.index(reclaimable) + 1])


def get_available_bytes() -> int:
    """Return the bytes that this process can allocate under system, cgroup and rlimit limits."""
    free_bytes = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        process = psutil.Process()
        memory_info = process.memory_info()
        for resource, used_bytes in (
            (psutil.RLIMIT_AS, memory_info.vms),
            (psutil.RLIMIT_DATA, memory_info.data),
        ):
            if (limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
                free_bytes.append(limit - used_bytes)
        free_bytes.extend(_read_cgroup_headroom())
    return max(int(min(free_bytes)), 0)


def check_memory(byte_count: float, description: str, error_hint: str) -> None:
    """Raise `LimitError` if `byte_count` exceeds 90% of the available memory."""
    if byte_count > _MIN_BYTES_FOR_CHECK and byte_count > 0.9 * (
        available := get_available_bytes()
    ):
        raise LimitError(
            f"{description} would need {byte_count / 1e9:,.2f} GB of memory, "
            f"and {available / 1e9:,.2f} GB is available. {error_hint}"
        )
