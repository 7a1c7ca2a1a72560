"""What the operating system says about this machine: its caches, and how many CPUs this process may use."""

import math
import os
import subprocess
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath

from tilewright.machine.affinity import process_cpus

# For a machine that cannot be asked: small enough that tiles sized by them fit nearly any current CPU.
TYPICAL_CACHES = (32 << 10, 512 << 10, 8 << 20)


def available_threads() -> int:
    """The CPUs in this process's affinity mask, capped by its cgroup's quota."""
    # Rounded down: spinning workers would use up a fractional quota and get the whole process throttled.
    return max(1, int(min(len(process_cpus()), cpu_quota(Path("/")))))


def cpu_quota(root: Path) -> float:
    """The tightest quota, in CPUs, on this process's cgroup (v1 or v2) or any above it."""
    tightest = math.inf
    for group in _cgroups(root, "cpu"):
        limit = _read(group / "cpu.max") or f"{_read(group / 'cpu.cfs_quota_us')} {_read(group / 'cpu.cfs_period_us')}"
        quota, _, period = limit.partition(" ")
        if quota.isdigit() and period.isdigit():  # "max" and -1 mean no quota
            tightest = min(tightest, int(quota) / int(period))
    return tightest


@cache
def memory_bytes(root: Path = Path("/")) -> int:
    """The most that this process could have: the machine's memory or its cgroup's limit, and any swap."""
    groups = _cgroups(root, "memory")
    limits = [_read(group / "memory.max") or _read(group / "memory.limit_in_bytes") for group in groups]
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    swap = sum(int(line.split()[-3]) << 10 for line in _read(root / "proc/swaps").splitlines()[1:])
    return min([installed, *(int(limit) for limit in limits if limit.isdigit())]) + swap


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    # A container may see its own group mounted as the top, which the walk upwards reaches too.
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = PurePosixPath(path.lstrip("/"))
            yield from (root / "sys/fs/cgroup" / controllers / level for level in (group, *group.parents))


@cache
def cache_sizes() -> tuple[int, int, int]:
    """Bytes of L1 data, L2 and L3 cache. On a CPU with no L3, the L2 stands in as the last level."""
    sizes = _darwin_caches() if sys.platform == "darwin" else linux_caches(Path("/sys/devices/system/cpu/cpu0/cache"))
    if not (sizes.get(1) and sizes.get(2)):
        return TYPICAL_CACHES
    return sizes[1], sizes[2], sizes.get(3) or sizes[2]


def linux_caches(folder: Path) -> dict[int, int]:
    """Data cache sizes by level, from a CPU's `cache` folder in sysfs."""
    return {
        int(_read(index / "level")): int(size.removesuffix("K")) << 10
        for index in folder.glob("index*")
        if _read(index / "type") != "Instruction" and (size := _read(index / "size"))
    }


def _darwin_caches() -> dict[int, int]:
    levels = {"hw.l1dcachesize": 1, "hw.l2cachesize": 2, "hw.l3cachesize": 3}
    answer = subprocess.run(["/usr/sbin/sysctl", *levels], capture_output=True, text=True).stdout
    return {levels[name]: int(size) for name, size in (line.split(": ") for line in answer.splitlines())}


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
