"""Where requests run: the hosts of a Dask cluster. Each has a thread here, which gives it one errand at a time."""

import os
import threading
import time
import warnings
from collections import deque
from collections.abc import Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from tilewright.errors import TuningError
from tilewright.machine import Target
from tilewright.measure.cluster import agent
from tilewright.measure.cluster.link import CONNECT_SECONDS, Link
from tilewright.measure.cluster.machines import Host
from tilewright.measure.cluster.roster import POLL_SECONDS, Roster
from tilewright.measure.pool import Context, Replies
from tilewright.measure.wire import Message, failure

REJOIN_SECONDS = 60.0  # how long a run waits when its last worker has gone
LATE_SECONDS = 1.0  # hosts keep deadlines themselves, so this is only for a reply's way back
MOST_LOSSES = 3  # a request that has seen so many workers go is taken for the cause


@dataclass(eq=False)
class _Errand:
    """Requests to compile together or, with a context, one to time."""

    requests: Sequence[Message]
    context: Context | None
    deadline: float
    replies: Future[dict[int, Message]] = field(default_factory=Future)
    losses: int = 0


class ClusterWorkers:
    """`Workers` on the hosts of one kind of machine, for which `target` is. Several threads may use it at once."""

    def __init__(
        self, cluster: object, target: str | Target | None = None, threads: int | None = None, like: Host | None = None
    ) -> None:
        self._arguments = cluster, target, threads
        self._link = Link(cluster)
        with ExitStack() as on_failure:
            on_failure.callback(self._link.close)
            self._roster = Roster(self._link, target, threads, like)
            on_failure.pop_all()
        self.target = self._roster.chosen.target
        self._run = os.urandom(8).hex()
        self._changed = threading.Condition()  # guards what follows
        self._waiting: deque[_Errand] = deque()
        self._serving: dict[str, str] = {}  # for each host, the one worker that speaks for it
        self._used: set[str] = set()
        self._broken: dict[str, str] = {}  # workers that cannot measure, and why
        self._closed = threading.Event()
        self._enlist()
        threading.Thread(target=self._watch, daemon=True).start()

    def reopened(self) -> "ClusterWorkers":
        """New workers on the same kind of machine, whether or not these are closed."""
        return ClusterWorkers(*self._arguments, like=self._roster.chosen)

    @property
    def hosts(self) -> int:
        return max(len(self._serving), 1)

    @property
    def width(self) -> int:
        return self.hosts * self._roster.chosen.width

    def compile(self, requests: Sequence[Message], deadline: float) -> dict[int, Message]:
        step = self._roster.chosen.width
        firsts = range(0, len(requests), step)
        errands = {first: self._send(_Errand(requests[first : first + step], None, deadline)) for first in firsts}
        return {first + place: reply for first, errand in errands.items() for place, reply in errand.result().items()}

    def time(self, requests: Iterable[Message], context: Context, deadline: float) -> Replies:
        waiting = enumerate(requests)
        running: dict[Future[dict[int, Message]], int] = {}
        while True:
            for position, request in islice(waiting, max(self.hosts - len(running), 0)):
                running[self._send(_Errand([request], context, deadline))] = position
            if not running:
                return
            done = wait(running, return_when=FIRST_COMPLETED).done
            for errand in sorted(done, key=lambda errand: bool(errand.exception())):
                position = running.pop(errand)
                yield from ((position, reply) for reply in errand.result().values())

    def close(self) -> None:
        with self._changed:
            if self._closed.is_set():
                return
            self._closed.set()
            self._fail_waiting("the cluster's workers were closed")
            self._changed.notify_all()
            used = self._used & self._roster.usable.keys()
        wait([self._link.call(worker, agent.release, self._key(worker)) for worker in used], CONNECT_SECONDS)
        self._link.close()

    def _send(self, errand: _Errand, first: bool = False) -> Future[dict[int, Message]]:
        with self._changed:
            self._waiting.insert(0 if first else len(self._waiting), errand)
            if self._closed.is_set():
                self._fail_waiting("the cluster's workers were closed")
            self._changed.notify()
        return errand.replies

    def _fail_waiting(self, why: str) -> None:
        while self._waiting:
            self._waiting.popleft().replies.set_exception(TuningError(why))

    def _watch(self) -> None:
        last_served = time.monotonic()
        while not self._closed.wait(POLL_SECONDS):
            try:
                self._roster.refresh()
            except Warning as error:  # The caller has made warnings errors, and only this thread can tell them.
                with self._changed:
                    self._fail_waiting(str(error))
            self._enlist()
            with self._changed:
                self._changed.notify_all()
                for errand in [each for each in self._waiting if each.deadline <= time.monotonic()]:
                    self._waiting.remove(errand)
                    errand.replies.set_result({})
                if self._serving:
                    last_served = time.monotonic()
                elif why := self._why_hopeless(time.monotonic() - last_served):
                    self._fail_waiting(f"{why}. The trials that had finished are stored")

    def _why_hopeless(self, waited: float) -> str | None:
        address = self._link.address
        if self._link.is_closed:
            return f"the connection to the Dask scheduler at {address} was lost"
        if broken := [worker for worker in self._roster.usable if worker in self._broken]:
            return f"no worker of the cluster can measure; the one at {broken[0]} says: {self._broken[broken[0]]}"
        if waited > REJOIN_SECONDS:
            return f"the cluster at {address} has had no worker on a {self.target} for {REJOIN_SECONDS:.0f} s"
        return None

    def _enlist(self) -> None:
        with self._changed:
            for worker, host in self._roster.usable.items():
                if host.identity not in self._serving and worker not in self._broken:
                    self._serving[host.identity] = worker
                    threading.Thread(target=self._serve, args=(host.identity, worker), daemon=True).start()

    def _serve(self, host: str, worker: str) -> None:
        while errand := self._next_for(worker):
            try:
                errand.replies.set_result(self._carry_out(errand, worker))
            except OSError:  # the worker went away before it replied
                errand.losses += 1
                break
            except Exception as error:
                self._broken[worker] = str(error) or repr(error)
                break
        with self._changed:
            del self._serving[host]
        if errand and errand.losses >= MOST_LOSSES:
            lost = failure("crashed", f"{MOST_LOSSES} workers were lost in turn while they served it")
            errand.replies.set_result(dict.fromkeys(range(len(errand.requests)), lost))
        elif errand:
            time.sleep(2 * POLL_SECONDS)  # workers often go together, and the roster takes this long to show it
            self._send(errand, first=True)
        if worker in self._broken and not self._closed.is_set():
            warnings.warn(f"the worker at {worker} is left out: {self._broken[worker]}", stacklevel=1)

    def _next_for(self, worker: str) -> _Errand | None:
        with self._changed:
            while self._is_usable(worker):
                if self._waiting:
                    self._used.add(worker)
                    return self._waiting.popleft()
                self._changed.wait()
        return None

    def _carry_out(self, errand: _Errand, worker: str) -> dict[int, Message]:
        if errand.context is None:
            return self._call(worker, errand.deadline, agent.compile_all, errand.requests)
        replies = self._call(worker, errand.deadline, agent.time_one, errand.requests[0], None)
        if replies and replies[0]["status"] == "unopened":
            return self._call(worker, errand.deadline, agent.time_one, errand.requests[0], errand.context())
        return replies

    def _call(self, worker: str, deadline: float, function: Any, *arguments: object) -> dict[int, Message]:
        if (seconds := deadline - time.monotonic()) <= 0:
            return {}
        if not self._is_usable(worker):
            raise ConnectionError
        call: Future[dict[int, Message]] = self._link.call(worker, function, self._key(worker), seconds, *arguments)
        while not wait([call], POLL_SECONDS).done:
            if not self._is_usable(worker):
                raise ConnectionError
            if time.monotonic() > deadline + LATE_SECONDS:
                return {}
        return call.result()

    def _is_usable(self, worker: str) -> bool:
        return worker in self._roster.usable and not self._closed.is_set()

    def _key(self, worker: str) -> str:
        return f"{self._run} {worker}"
