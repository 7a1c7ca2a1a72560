"""What runs inside a Dask worker. It only relays: candidates compile and run in processes of their own."""

import asyncio
import fcntl
import os
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tilewright.errors import TargetError, TuningError
from tilewright.machine import Target
from tilewright.measure.cluster.machines import Host, this_host
from tilewright.measure.pool import LocalWorkers
from tilewright.measure.wire import Message
from tilewright.records import versions

IDLE_SECONDS = 60.0  # a killed coordinator releases nothing, so unused processes end by themselves

_Work = Callable[[LocalWorkers, float], dict[int, Message]]


async def installed() -> tuple[str, str]:
    """Every release must keep this function as it is, to be told apart from the others."""
    return versions()


async def describe(wanted: str | Target | None, threads: int | None) -> Host | str:
    """This host, or why it cannot serve the target."""
    try:
        return await asyncio.to_thread(this_host, wanted, threads)
    except TargetError as error:
        return str(error)


async def compile_all(key: str, seconds: float, requests: Sequence[Message]) -> dict[int, Message]:
    def work(pool: LocalWorkers, deadline: float) -> dict[int, Message]:
        pool.width = len(requests)
        return pool.compile(requests, deadline)

    return await _serve(key, work, seconds)


async def time_one(key: str, seconds: float, request: Message, context: Message | None) -> dict[int, Message]:
    """The context holds the task's arrays, so it is sent only after a reply of "unopened"."""
    opening = None if context is None else lambda: context
    return await _serve(key, lambda pool, deadline: dict(pool.time([request], opening, deadline)), seconds)


async def release(key: str) -> None:
    if session := _sessions.pop(key, None):
        await asyncio.to_thread(session.close)


class _Session:
    """The processes that one coordinator has on this host."""

    def __init__(self) -> None:
        self.pool, self.in_use = LocalWorkers(1), threading.Lock()
        self.requests = 0  # one that the coordinator gave up on may overlap the next
        self.expiry: asyncio.Task[None] | None = None

    def close(self) -> None:
        while not self.in_use.acquire(timeout=0.05):
            self.pool.interrupt()
        self.pool.close()
        self.in_use.release()


_sessions: defaultdict[str, _Session] = defaultdict(_Session)


async def _serve(key: str, work: _Work, seconds: float) -> dict[int, Message]:
    session, deadline = _sessions[key], time.monotonic() + seconds

    def alone() -> dict[int, Message]:
        try:
            with host_to_ourselves(), session.in_use:
                return work(session.pool, deadline) if _sessions.get(key) is session else {}
        except OSError as error:  # The coordinator would take it for a lost connection.
            raise TuningError(str(error)) from error

    async def expire() -> None:
        await asyncio.sleep(IDLE_SECONDS)
        await release(key)

    session.requests += 1
    if session.expiry:
        session.expiry.cancel()
    try:
        return await asyncio.to_thread(alone)
    finally:
        session.requests -= 1
        if not session.requests:
            session.expiry = asyncio.create_task(expire())


@contextmanager
def host_to_ourselves() -> Iterator[None]:
    """Keeps out the other runs that share the cluster, whichever of the host's Dask workers they use."""
    path = Path(tempfile.gettempdir(), f"tilewright-{os.getuid()}.lock")
    descriptor = os.open(path, os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
