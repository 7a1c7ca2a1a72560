"""What a host says about itself, and which of a cluster's kinds of machine a run takes."""

import socket
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from tilewright.devices import device_of
from tilewright.machine import Target
from tilewright.machine.host import available_threads
from tilewright.measure.pool import MOST_WORKERS
from tilewright.target import resolve_target

BOOT_ID = Path("/proc/sys/kernel/random/boot_id")  # containers on one machine differ in name, but share this


@dataclass(frozen=True)
class Host:
    identity: str
    width: int  # how many requests it compiles at once
    hardware: Target  # the machine as it is, whatever was asked for
    target: Target  # what the caller's target means there

    @property
    def kind(self) -> tuple[str, int, str]:
        """Equal for hosts whose timings may be compared."""
        return self.hardware.machine, self.hardware.threads, self.target.machine


def this_host(wanted: str | Target | None, threads: int | None) -> Host:
    target = runnable_target(wanted, threads)
    identity = BOOT_ID.read_text().strip() if BOOT_ID.exists() else socket.gethostname()
    return Host(identity, min(available_threads(), MOST_WORKERS), resolve_target(target.kind), target)


def runnable_target(wanted: str | Target | None, threads: int | None) -> Target:
    """The target, provided that this machine can run its code."""
    target = resolve_target(wanted, threads)
    device_of(target).check_measurable(target)
    return target


def by_preference(hosts: Iterable[Host]) -> list[list[Host]]:
    """Hosts by kind. First comes the very hardware that the target names, and then the kind with the most hosts."""
    kinds: dict[object, dict[str, Host]] = defaultdict(dict)
    for host in hosts:
        kinds[host.kind][host.identity] = host

    def preference(alike: list[Host]) -> tuple[object, ...]:
        has, wanted = alike[0].hardware, alike[0].target
        # A plain "llvm" names each host's own hardware, so then only the counts decide.
        return has.cpu != wanted.cpu, has.machine != wanted.machine, -len(alike), -has.threads, has.machine

    return sorted((list(alike.values()) for alike in kinds.values()), key=preference)
