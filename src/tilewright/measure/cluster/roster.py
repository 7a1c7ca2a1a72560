"""Which of a cluster's workers can serve a run: alive, of the same versions, and on the chosen kind of machine."""

import time
import warnings
from collections.abc import Iterable
from concurrent.futures import Future, wait
from typing import Any

from tilewright.errors import Error, TargetError, TuningError
from tilewright.machine import Target
from tilewright.measure.cluster import agent
from tilewright.measure.cluster.link import CONNECT_SECONDS, Link
from tilewright.measure.cluster.machines import Host, by_preference
from tilewright.records import versions

POLL_SECONDS = 0.5
FIRST_WORKER_SECONDS = 10.0
ANSWER_SECONDS = 30.0  # a worker's first answer waits for its imports, perhaps from a network file system
SILENT_SECONDS = 30.0  # Dask itself waits five minutes for a host that froze or lost its network


class Roster:
    """Making one chooses the kind of machine, unless `like` gives it. Only one thread may `refresh` it."""

    def __init__(self, link: Link, wanted: str | Target | None, threads: int | None, like: Host | None) -> None:
        self._link, self._wanted, self._versions = link, (wanted, threads), versions()
        self._heard: dict[str, tuple[float, float]] = {}  # a worker's last heartbeat, and when it was first seen here
        self._asked: dict[str, tuple[Future[Any], Future[Any]]] = {}
        self._known: dict[str, Host | Error] = {}
        #: The workers to use, by address. It is replaced, never changed.
        self.usable: dict[str, Host] = {}
        self._meet_the_first()
        self.chosen = like or self._choose()
        self._publish()

    def refresh(self) -> None:
        """Notice the workers that have joined or gone, without waiting for any of them."""
        try:
            self._listen()
        except TuningError:
            self._heard = {}
        for address, answer in self._collect().items():
            if isinstance(answer, Error):
                warnings.warn(f"a worker is left out: {answer}", stacklevel=1)
            elif answer.kind != self.chosen.kind:
                warnings.warn(f"the worker at {address} is left out: it is a {answer.hardware}", stacklevel=1)
        self._publish()

    def _meet_the_first(self) -> None:
        give_up = time.monotonic() + FIRST_WORKER_SECONDS
        while not self._known:
            self._listen()
            wait([future for pair in self._asked.values() for future in pair], ANSWER_SECONDS)
            if not self._collect():
                if time.monotonic() > give_up:
                    raise TuningError(
                        f"no worker of the cluster at {self._link.address} answers: start some with `dask worker`, "
                        "or wait for queued ones with client.wait_for_workers(1)"
                    )
                time.sleep(POLL_SECONDS)

    def _choose(self) -> Host:
        refusals = [answer for answer in self._known.values() if isinstance(answer, Error)]
        kinds = by_preference(answer for answer in self._known.values() if isinstance(answer, Host))
        if mismatch := next((each for each in refusals if not isinstance(each, TargetError)), None):
            raise mismatch
        if not kinds:
            raise TargetError(f"no worker of the cluster can serve the target; {refusals[0]}")
        if len(kinds) > 1:
            warnings.warn(
                f"the cluster's machines differ: measuring on {_listed(kinds[:1])}, and not on {_listed(kinds[1:])}. "
                "A target such as 'llvm -mcpu=NAME' picks another kind",
                stacklevel=1,
            )
        return kinds[0][0]

    def _listen(self) -> None:
        try:
            beats = self._link.heartbeats().result(2 * CONNECT_SECONDS)
        except Exception as error:
            raise TuningError(f"the Dask scheduler at {self._link.address} does not answer: {error!r}") from error
        now, before = time.monotonic(), self._heard
        self._heard = {
            address: before[address] if address in before and before[address][0] == beat else (beat, now)
            for address, beat in beats.items()
        }
        self._known = {address: answer for address, answer in self._known.items() if address in beats}
        for address in beats.keys() - self._known.keys() - self._asked.keys():
            calls = self._link.call(address, agent.installed), self._link.call(address, agent.describe, *self._wanted)
            self._asked[address] = calls

    def _collect(self) -> dict[str, Host | Error]:
        """The new answers. A worker that could not be reached is asked again if it is still listed."""
        done = [address for address, calls in self._asked.items() if all(call.done() for call in calls)]
        new = {address: answer for address in done if (answer := self._read(address, *self._asked.pop(address)))}
        self._known |= new
        return new

    def _read(self, address: str, installed: Future[Any], described: Future[Any]) -> Host | Error | None:
        ours = "this machine has Tilewright {} with LLVM {}".format(*self._versions)
        try:
            if (theirs := tuple(installed.result())) != self._versions:
                has = "Tilewright {} with LLVM {}".format(*theirs)
                return TuningError(f"the worker at {address} has {has}, but {ours}: install the same on both")
            answer = described.result()
        except OSError:
            return None
        except Exception as error:
            return TuningError(f"the worker at {address} cannot run Tilewright ({error!r}); {ours}: install the same")
        return answer if isinstance(answer, Host) else TargetError(f"the worker at {address} says: {answer}")

    def _publish(self) -> None:
        alive = {address for address, (_, when) in self._heard.items() if time.monotonic() - when < SILENT_SECONDS}
        self.usable = {
            address: host
            for address, host in sorted(self._known.items())
            if address in alive and isinstance(host, Host) and host.kind == self.chosen.kind
        }


def _listed(kinds: Iterable[list[Host]]) -> str:
    return " or ".join(f"{len(alike)} x {alike[0].hardware}" for alike in kinds)
