"""The tuner's side of measuring one task: what to ask the workers, and what their replies mean."""

import dataclasses
import hashlib
import math
import os
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

from cachetools import FIFOCache

from tilewright.errors import TuningError
from tilewright.instructions.catalogue import declarations, named
from tilewright.measure.inputs import Conditions
from tilewright.measure.overlap import overlapped
from tilewright.measure.paired import Attempt
from tilewright.measure.pool import Workers, hosts_of
from tilewright.measure.timing import IMPROVEMENT
from tilewright.measure.wire import Message
from tilewright.records import Candidate, Status, Trial, ratios
from tilewright.schedule import steps_to_json
from tilewright.schedule.steps import Tensorize, Winograd

BATCH_PER_WORKER = 4  # larger batches keep the workers busier, but lose more work to a deadline
LEAST_SHARED_BATCH = 8  # among several hosts, a batch has a candidate for each, or this many
OVERLAPPING_BATCHES = 4
CALLS_IN_A_TRIAL = 4  # about the fewest, counting the incumbent's
KEPT_KERNELS = 12  # the best verified ones, which a final round need not compile and check again
KEPT_OUTCOMES = 4096
SUSPICIOUS_FAILURES = 8  # after so many in a row, see whether the baseline still works
BASELINE_SECONDS = 0.03
GIGABYTE = 1 << 30


class _Verified(NamedTuple):
    trial: Trial
    artifact: bytes


class Paired(NamedTuple):
    """What became of a candidate that was timed for a data set. `binary` is a digest of its code."""

    status: Status
    error: str = ""
    binary: str = ""
    attempts: tuple[Attempt, ...] = ()


class Bench:
    """Measures candidates against the incumbent: the best verified one so far, at first the baseline.

    Their outputs must match the baseline's, or if that rounds more than it need, those of a `trusted` candidate.
    """

    def __init__(
        self, workers: Workers, conditions: Conditions, baseline: Candidate, trusted: Candidate | None = None
    ) -> None:
        self.task, self._workers, self._conditions = conditions.task, workers, conditions
        self._id, self._definition = os.urandom(8).hex(), self.task.to_json()
        self._outcomes: FIFOCache[bytes, Trial] = FIFOCache(KEPT_OUTCOMES)  # by the digest of the binary
        self._kept: dict[object, _Verified] = {}  # by the candidate's identity
        self._failures = 0
        self._remembering = threading.Lock()  # overlapping batches end in threads of their own

        data = conditions.nbytes
        self._limits = {"seconds": 3600.0, "memory": 16 * GIGABYTE, "scratch": 1 << 62}
        compiled = self._compile_baseline(baseline)
        scratch = GIGABYTE // 4 + 4 * (data + compiled["scratch"])
        self._limits = {"seconds": 10 + 10 * compiled["seconds"], "memory": GIGABYTE, "scratch": scratch}
        self._run_memory = 2 * GIGABYTE + 16 * data + 2 * scratch
        self._baseline_artifact, self._form = compiled.blobs[0], _form(baseline)
        self._trusted_artifact = self._compile_baseline(trusted).blobs[0] if trusted else self._baseline_artifact
        self._trusted_form = _form(trusted or baseline)

        #: The baseline's latest trial, from which `relative` counts.
        self.baseline = _outcome(baseline, samples=self._time_baseline(), relative=1.0, verified=True)
        self._incumbent = _Verified(self.baseline, self._baseline_artifact)
        self._remember(self.baseline, self._baseline_artifact)

    @property
    def incumbent(self) -> Trial:
        """The trial of the fastest verified candidate so far."""
        return self._incumbent.trial

    @property
    def hosts(self) -> int:
        """How many candidates are timed at once, for now."""
        return hosts_of(self._workers)

    def measure(self, candidates: Iterable[Candidate], deadline: float = math.inf) -> Iterator[Trial]:
        """Yield each trial as it ends, until `time.monotonic()` reaches the deadline.

        On one host, nothing runs between them. Several hosts go on measuring while further candidates are drawn.
        """
        waiting, hosts = iter(candidates), self.hosts
        size = BATCH_PER_WORKER * self._workers.width if hosts == 1 else max(hosts, LEAST_SHARED_BATCH)

        def batches() -> Iterator[Iterator[Trial]]:
            while time.monotonic() < deadline and (batch := list(islice(waiting, size))):
                yield self._measure_batch(batch, deadline, finalists=False)

        for trial in chain.from_iterable(batches()) if hosts == 1 else overlapped(batches(), OVERLAPPING_BATCHES):
            yield trial
            self._failures = self._failures + 1 if trial.status in ("crashed", "error", "memory") else 0
            if self._failures >= SUSPICIOUS_FAILURES:
                self._compile_baseline(self.baseline)
                self._time_baseline()
                self._failures = 0

    def compare(self, candidates: Iterable[Candidate], seconds: float) -> list[Trial]:
        """A final round: the candidates and the baseline, verified and timed in turns. Best first, failures last.

        If the incumbent takes part, the best becomes the incumbent.
        """
        finalists = {each.identity: each for each in (self.baseline, *candidates)}
        kept = {**self._kept, self.baseline.identity: _Verified(self.baseline, self._baseline_artifact)}
        failed = []
        unknown = [each for identity, each in finalists.items() if identity not in kept]
        for trial in self._measure_batch(unknown, math.inf, finalists=True):
            if trial.verified:
                kept[trial.identity] = self._kept[trial.identity]
            else:
                failed.append(trial)
        entrants = [kept[identity] for identity in finalists if identity in kept]
        artifacts = list(dict.fromkeys(entrant.artifact for entrant in entrants))
        reply = self._ask(self._request("compare", *artifacts, seconds=seconds))
        if not reply.ok:  # one of them fails only now and then, and there is no telling which
            problem = {"status": reply["status"], "error": f"in a final round: {reply['error']}"}
            failed += [_outcome(entrant.trial, **problem) for entrant in entrants[1:]]
            entrants, artifacts = entrants[:1], artifacts[:1]
            samples = [self._time_baseline()]
        else:
            samples = [tuple(each) for each in reply["samples"]]

        ended, results = time.time(), []
        for entrant in entrants:
            ours = samples[artifacts.index(entrant.artifact)]
            trial = _outcome(
                finalists[entrant.trial.identity],
                samples=ours,
                incumbent_samples=samples[0],
                relative=ratios(ours, samples[0]).median,
                verified=True,
                final_round=ended,
            )
            results.append(_Verified(trial, entrant.artifact))
        self.baseline = results[0].trial
        results.sort(key=lambda result: result.trial.slowness)
        if self.incumbent.identity in finalists:
            self._incumbent = results[0]
        return [result.trial for result in results] + failed

    def compile(self, candidates: Sequence[Candidate]) -> list[Message]:
        """In parallel, for `time_pairs`."""
        return list(self._compile(candidates, math.inf).values())

    def time_pairs(self, candidates: Sequence[Candidate], builds: Sequence[Message]) -> list[Paired]:
        """Check each and time it beside the baseline. Unlike `measure`, this times a known binary again."""
        built = [position for position, build in enumerate(builds) if build.ok]
        requests = [
            self._request("pairs", builds[position].blobs[0], self._baseline_artifact, **_form(candidates[position]))
            for position in built
        ]
        replies = {built[sent]: reply for sent, reply in self._workers.time(requests, self._context, math.inf)}
        return [_paired(build, replies.get(position)) for position, build in enumerate(builds)]

    def _measure_batch(self, batch: Sequence[Candidate], deadline: float, finalists: bool) -> Iterator[Trial]:
        builds: dict[bytes, list[Candidate]] = {}
        for position, reply in self._compile(batch, deadline).items():
            if not reply.ok:
                yield _outcome(batch[position], status=reply["status"], error=f"compiling: {reply['error']}")
            elif not finalists and (known := self._recall(reply.blobs[0])):
                yield self._remember(_repeated(known, batch[position]), reply.blobs[0])
            else:
                builds.setdefault(reply.blobs[0], []).append(batch[position])

        artifacts, rivals = list(builds), []

        def requests() -> Iterator[Message]:
            for artifact in artifacts:
                if time.monotonic() + CALLS_IN_A_TRIAL * self.incumbent.timing.median > deadline:
                    return  # being cut off would cost the worker, and with it the task's arrays
                rival = self._incumbent
                rivals.append(rival.trial)
                others = dict.fromkeys([rival.artifact, self._baseline_artifact])
                yield self._request("trial", artifact, *others, finalist=finalists, **_form(builds[artifact][0]))

        for position, reply in self._workers.time(requests(), self._context, deadline):
            artifact = artifacts[position]
            trial = _timed(builds[artifact][0], reply, rivals[position])
            if trial.verified and ratios(trial.samples, trial.incumbent_samples).median < IMPROVEMENT:
                self._promote(_Verified(trial, artifact), rivals[position])
            for candidate in builds[artifact]:
                yield self._remember(_repeated(trial, candidate), artifact)

    def _promote(self, winner: _Verified, beaten: Trial) -> None:
        """Another host may have replaced the incumbent while the winner was beating it."""
        with self._remembering:
            if beaten is self.incumbent or winner.trial.slowness < self.incumbent.slowness:
                self._incumbent = winner

    def _recall(self, artifact: bytes) -> Trial | None:
        with self._remembering:
            return self._outcomes.get(_digest(artifact))

    def _remember(self, trial: Trial, artifact: bytes) -> Trial:
        with self._remembering:
            self._outcomes[_digest(artifact)] = _repeated(trial, Candidate())  # its steps would be most of its size
            if trial.verified:
                fastest = sorted(self._kept.values(), key=lambda kept: kept.trial.slowness)[:KEPT_KERNELS]
                self._kept = {kept.trial.identity: kept for kept in fastest}
                self._kept[trial.identity] = _Verified(trial, artifact)
        return trial

    def _compile_baseline(self, baseline: Candidate) -> Message:
        return _required(self._compile([baseline], math.inf)[0], "compile")

    def _time_baseline(self) -> tuple[float, ...]:
        fields = {"seconds": BASELINE_SECONDS, "is_trusted": self._baseline_artifact is self._trusted_artifact}
        request = self._request("baseline", self._baseline_artifact, **fields, **self._form)
        return tuple(_required(self._ask(request), "run")["samples"][0])

    def _ask(self, request: Message) -> Message:
        [(_, reply)] = self._workers.time([request], self._context, math.inf)
        return reply

    def _compile(self, candidates: Sequence[Candidate], deadline: float) -> dict[int, Message]:
        """The replies in order, by position."""
        base = {"do": "compile", "task": self._definition, "at": list(self._conditions.values.values()), **self._limits}
        base["instructions"] = declarations()
        requests = [
            Message(base | {"steps": steps_to_json(each.steps), "variant": each.variant}) for each in candidates
        ]
        return dict(sorted(self._workers.compile(requests, deadline).items()))

    def _context(self) -> Message:
        return self._conditions.added_to(self._request("open", self._trusted_artifact, **self._trusted_form))

    def _request(self, action: str, *artifacts: bytes, **fields: object) -> Message:
        return Message({"do": action, "bench": self._id, "memory": self._run_memory, **fields}, artifacts)


def uses_winograd(candidate: Candidate) -> bool:
    return any(isinstance(step, Winograd) for step in candidate.steps)


def rounds(candidate: Candidate) -> bool:
    """Whether its products may round their operands, or their sums otherwise than in float32."""
    return any(isinstance(step, Tensorize) and named(step.instruction).is_loose for step in candidate.steps)


def _form(candidate: Candidate) -> dict[str, object]:
    return {"variant": candidate.variant, "winograd": uses_winograd(candidate), "rounds": rounds(candidate)}


def _required(reply: Message, action: str) -> Message:
    if not reply.ok:
        raise TuningError(f"tuning cannot go on, because even the default schedule fails to {action}: {reply['error']}")
    return reply


def _outcome(candidate: Candidate, **fields: Any) -> Trial:
    return Trial(candidate.steps, candidate.variant, candidate.choices, **fields)


def _timed(candidate: Candidate, reply: Message, rival: Trial) -> Trial:
    if not reply.ok:
        return _outcome(candidate, status=reply["status"], error=reply["error"])
    ours, theirs = tuple(reply["samples"]), tuple(reply["incumbent_samples"])
    relative = ratios(ours, theirs).median * (rival.relative or 1.0)
    if reply["anchor"] and ratios(ours, theirs).median < IMPROVEMENT:
        # Lucky wins would add up along a chain of incumbents, so each new one is also held against the baseline.
        relative = math.sqrt(relative * reply["anchor"])
    return _outcome(candidate, samples=ours, incumbent_samples=theirs, relative=relative, verified=reply["verified"])


def _paired(build: Message, reply: Message | None) -> Paired:
    if reply is None:
        return Paired(build["status"], f"compiling: {build['error']}")
    binary = _digest(build.blobs[0]).hex()
    if not reply.ok:
        return Paired(reply["status"], reply["error"], binary)
    return Paired("ok", "", binary, tuple(map(Attempt.of, reply["attempts"])))


def _repeated(trial: Trial, candidate: Candidate) -> Trial:
    """The outcome for another candidate that compiled to the same binary."""
    return dataclasses.replace(
        trial, steps=candidate.steps, variant=candidate.variant, choices=candidate.choices, created=time.time()
    )


def _digest(artifact: bytes) -> bytes:
    return hashlib.blake2b(artifact, digest_size=16).digest()
