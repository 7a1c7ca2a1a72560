"""Where requests run: long-lived processes on this machine."""

import math
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import wait
from typing import Protocol

from tilewright.errors import TuningError
from tilewright.machine.affinity import PINNING_VARIABLES, unpinned
from tilewright.machine.host import available_threads
from tilewright.measure.limits import OUT_OF_MEMORY
from tilewright.measure.wire import Message, failure, receive, send

MOST_WORKERS = 6  # beyond this, timing one candidate at a time is the bottleneck
LIFETIME_REQUESTS = 1500  # LLVM keeps a little memory for each module, so workers are replaced now and then
START_SECONDS = 120.0
GRACE_SECONDS = 0.2  # past a deadline, finishing a request is cheaper than replacing its worker
SINGLE_THREADED = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)

Context = Callable[[], Message]
Replies = Iterator[tuple[int, Message]]


class Workers(Protocol):
    """Gets requests to worker processes and their replies back, on this machine or on a cluster.

    Replies carry the position of their request. A request that the deadline cuts off gets none, and one that
    kills its worker gets a failure. Deadlines are readings of `time.monotonic`.
    """

    @property
    def width(self) -> int:
        """How many requests compile at once."""

    def compile(self, requests: Sequence[Message], deadline: float) -> dict[int, Message]:
        """Serve the requests in parallel."""

    def time(self, requests: Iterable[Message], context: Callable[[], Message], deadline: float) -> Replies:
        """Serve each request on an otherwise idle host, sending `context()` first to a worker that lacks it."""

    def close(self) -> None:
        """End the workers, and free what they hold."""


def hosts_of(workers: Workers) -> int:
    """How many requests they time at once. Those with `hosts` above one must let several threads use them."""
    return getattr(workers, "hosts", 1)


class LocalWorkers:
    """`count` processes on this machine. All compile; the oldest also times, so only one holds the tasks' arrays.

    A request whose worker is killed from outside is probably not to blame, so it gets one more try.
    """

    def __init__(self, count: int | None = None) -> None:
        self.width = count or min(available_threads(), MOST_WORKERS)
        self._workers = [_Worker() for _ in range(self.width)]
        self._killed_starts = 0  # since a worker last answered

    def compile(self, requests: Sequence[Message], deadline: float) -> dict[int, Message]:
        self._replenish(self.width)
        replies = self._serve(enumerate(requests), deadline)
        killed = [(position, requests[position]) for position, reply in replies.items() if _was_killed(reply)]
        spared = {position: reply for position, reply in replies.items() if not _was_killed(reply)}
        return spared | self._serve(killed, deadline)

    def time(self, requests: Iterable[Message], context: Context | None, deadline: float) -> Replies:
        """Without a `context`, a request that needs one gets the reply "unopened"."""
        for position, request in enumerate(requests):
            reply = self._time_opened(request, context, deadline)
            if reply is not None and (_was_killed(reply) or reply["status"] == "unopened"):
                reply = self._time_opened(request, context, deadline)
            if reply is None:
                return
            yield position, reply

    def close(self) -> None:
        for worker in list(self._workers):
            self._dismiss(worker)

    def interrupt(self) -> None:
        """From another thread: make the requests in progress fail now."""
        for worker in list(self._workers):
            worker.interrupt()

    def _time_opened(self, request: Message, context: Context | None, deadline: float) -> Message | None:
        reply = self._time_one(request, deadline)
        if context and reply is not None and reply["status"] == "unopened":
            reply = self._time_one(context(), deadline)
            if reply is not None and reply.ok:
                reply = self._time_one(request, deadline)
        return reply

    def _time_one(self, request: Message, deadline: float) -> Message | None:
        self._replenish(1, retire=False)
        while any(worker.busy for worker in self._workers):  # they are starting, which would disturb the timing
            if not (answered := self._answered(deadline)):
                return None
            for worker in answered:
                self._collect(worker)
            self._replenish(1, retire=False)
        return self._serve([(0, request)], deadline).get(0)

    def _serve(self, numbered: Iterable[tuple[int, Message]], deadline: float) -> dict[int, Message]:
        """Each request goes to the oldest worker that is free."""
        waiting, replies = deque(numbered), {}
        running: dict[_Worker, int] = {}
        try:
            while running or (waiting and time.monotonic() < deadline):
                if not self._workers:
                    self._replenish(1)
                for worker in self._workers:
                    if waiting and not worker.busy and time.monotonic() < deadline:
                        running[worker], request = waiting.popleft()
                        worker.submit(request)
                if not (answered := self._answered(deadline)):
                    break
                for worker in answered:
                    reply = self._collect(worker)
                    if worker in running:  # else it has only started
                        replies[running.pop(worker)] = reply
        finally:
            for worker in running:
                self._dismiss(worker)
        return replies

    def _answered(self, deadline: float) -> list["_Worker"]:
        """Wait until some of the busy workers have replied or died. Empty if the deadline comes first."""
        workers = [worker for worker in self._workers if worker.busy]
        left = max(deadline + GRACE_SECONDS - time.monotonic(), 0.0)
        patience = math.inf if any(worker.served for worker in workers) else START_SECONDS
        ready = wait([worker.connection for worker in workers], min(left, patience, 1e6)) if workers else []
        if workers and not ready and patience < left:
            raise TuningError(f"a measuring process did not start within {START_SECONDS:.0f} s")
        return [worker for worker in workers if worker.connection in ready]

    def _replenish(self, count: int, retire: bool = True) -> None:
        for worker in list(self._workers):
            if not worker.busy and (worker.dead or (retire and worker.served > LIFETIME_REQUESTS)):
                self._dismiss(worker)
        while len(self._workers) < count:
            self._workers.append(_Worker())

    def _collect(self, worker: "_Worker") -> Message:
        try:
            reply, self._killed_starts = worker.collect(), 0
            return reply
        except (EOFError, OSError):
            reply = worker.post_mortem()
            self._dismiss(worker)
        if not worker.served:
            self._killed_starts += 1
            if not _was_killed(reply) or self._killed_starts > self.width + 1:
                raise TuningError(f"a measuring process could not start: {reply['error']}")
        return reply

    def _dismiss(self, worker: "_Worker") -> None:
        worker.kill()
        if worker in self._workers:
            self._workers.remove(worker)


def _was_killed(reply: Message) -> bool:
    return bool(reply.fields.get("killed"))


class _Worker:
    """One process. It is busy from its start until its greeting, and from each request until the reply."""

    def __init__(self) -> None:
        self.busy, self.served, self._interrupted = True, 0, False
        self.connection, theirs = Pipe()
        search_path = os.pathsep.join(os.path.abspath(folder) for folder in sys.path)
        inherited = {name: value for name, value in os.environ.items() if name not in PINNING_VARIABLES}
        try:
            self._log = tempfile.TemporaryFile()  # noqa: SIM115
            with unpinned():
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", "tilewright.measure.worker", str(theirs.fileno()), str(os.getpid())],
                    stdin=subprocess.DEVNULL,
                    stdout=self._log,
                    stderr=self._log,
                    env={**inherited, **SINGLE_THREADED, "PYTHONPATH": search_path},
                    pass_fds=[theirs.fileno()],
                    process_group=0,  # out of reach of the terminal's Ctrl-C, even while it starts
                )
        except OSError as error:
            raise TuningError(f"a measuring process could not start: {error}") from error
        finally:
            theirs.close()

    @property
    def dead(self) -> bool:
        return self._process.poll() is not None

    def submit(self, request: Message) -> None:
        self.busy = True
        with suppress(OSError):  # a dead worker shows when its reply is collected
            send(self.connection, request)

    def collect(self) -> Message:
        reply = receive(self.connection)
        self.busy, self.served = False, self.served + 1
        return reply

    def post_mortem(self) -> Message:
        code = self._process.wait()
        if code == -signal.SIGALRM:
            return failure("timeout", "it ran past its time limit")
        if code == OUT_OF_MEMORY:
            return failure("memory", "it went over its memory limit")
        if code == -signal.SIGKILL and not self._interrupted:
            error = "the process was ended by signal 9, from a user or from a system that is out of memory"
            return failure("crashed", error, killed=True)
        self._log.seek(max(self._log.seek(0, os.SEEK_END) - 2000, 0))
        cause = f"was ended by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with status {code}"
        return failure("crashed", f"the process {cause}\n{self._log.read().decode(errors='replace')}".strip())

    def interrupt(self) -> None:
        self._interrupted = True
        self._process.kill()

    def kill(self) -> None:
        self.interrupt()
        self._process.wait()
        self.connection.close()
        self._log.close()
