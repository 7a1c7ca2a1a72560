"""What runs inside a Dask worker. It only relays: candidates compile and run in processes of their own."""

import asyncio
import fcntl
import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tilewright.errors import TargetError, TuningError
from tilewright.machine import Target
from tilewright.measure.cluster.machines import Host, this_host
from tilewright.measure.pool import LocalWorkers
from tilewright.measure.wire import Message, failure
from tilewright.records import versions

IDLE_SECONDS = 60.0  # a killed coordinator releases nothing, so unused processes end by themselves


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

    return await _Session.of(key).serve(work, seconds)


async def time_one(key: str, seconds: float, request: Message, context: Message | None) -> dict[int, Message]:
    """The context holds the task's arrays, so it is sent only after a reply of "unopened"."""

    def needed() -> Message:
        if context is None:
            raise _Unopened
        return context

    try:
        return await _Session.of(key).serve(lambda pool, end: dict(pool.time([request], needed, end)), seconds)
    except _Unopened:
        return {0: failure("unopened", "the host lacks the task's arrays")}


async def release(key: str) -> None:
    if session := _sessions.get(key):
        await session.end()


class _Unopened(Exception):
    pass


class _Session:
    """The processes that one coordinator has on this host."""

    def __init__(self, key: str) -> None:
        self._key, self._pool = key, LocalWorkers(1)
        self._in_use = threading.Lock()
        self._requests = 0  # one that the coordinator gave up on may overlap the next
        self._expiry: asyncio.Task[None] | None = None

    @staticmethod
    def of(key: str) -> "_Session":
        if key not in _sessions:
            _sessions[key] = _Session(key)
        return _sessions[key]

    async def serve(
        self, work: Callable[[LocalWorkers, float], dict[int, Message]], seconds: float
    ) -> dict[int, Message]:
        deadline = time.monotonic() + seconds

        def alone() -> dict[int, Message]:
            try:
                with host_to_ourselves(), self._in_use:
                    return work(self._pool, deadline) if _sessions.get(self._key) is self else {}
            except OSError as error:  # The coordinator would take it for a lost connection.
                raise TuningError(str(error)) from error

        self._requests += 1
        if self._expiry:
            self._expiry.cancel()
        try:
            return await asyncio.to_thread(alone)
        finally:
            self._requests -= 1
            if not self._requests:
                self._expiry = asyncio.create_task(self._expire())

    async def end(self) -> None:
        def close() -> None:
            while not self._in_use.acquire(timeout=0.05):
                self._pool.interrupt()
            self._pool.close()
            self._in_use.release()

        if _sessions.get(self._key) is self:
            del _sessions[self._key]
            await asyncio.to_thread(close)

    async def _expire(self) -> None:
        await asyncio.sleep(IDLE_SECONDS)
        await self.end()


_sessions: dict[str, _Session] = {}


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
