"""Stored evidence for tests that need a record, and a host whose timings are scripted."""

import time

from tilewright.measure import Measurer
from tilewright.measure.stopwatch import Stopwatch
from tilewright.measure.wire import success
from tilewright.records import Timing, Trial
from tilewright.runtime import Artifact
from tilewright.target import resolve_target

PAIRS = 9


def in_round(candidate, ratio, ended, scatter=0.0):
    """Its trial in a final round where the default took 1 ms."""
    samples = tuple(1e-3 * ratio * (1 + scatter * (n % 3 - 1)) for n in range(PAIRS))
    fields = {"samples": samples, "incumbent_samples": (1e-3,) * PAIRS, "relative": ratio, "verified": True}
    return Trial(candidate.steps, candidate.variant, candidate.choices, final_round=ended, created=ended, **fields)


def proven(candidate, ratio=0.5, since=1.0):
    return [in_round(candidate, ratio, since), in_round(candidate, ratio, since + 1)]


class Host(Stopwatch):
    """Stands in for the workers, the stopwatch and the clock. Only its own work and sleeping take time.

    A task's default takes `default_seconds`, any other schedule `ratio(host)` times that, and a tuned whole `whole`.
    """

    width = 1

    def __init__(self, monkeypatch):
        self.elapsed, self.default_seconds, self.whole = 0.0, 1e-3, 0.5
        self.ratio, self.on_request = lambda host: 0.5, lambda request: None
        self.rounds, self.wholes, self._defaults = [], [], set()
        start = time.time()
        monkeypatch.setattr(time, "time", lambda: start + self.elapsed)
        monkeypatch.setattr(time, "monotonic", lambda: self.elapsed)
        monkeypatch.setattr(time, "sleep", self.spend)
        monkeypatch.setattr(Measurer, "start", self._measurer)

    def _measurer(self, target, threads, cluster):
        measurer = Measurer(resolve_target(target, threads), self)
        measurer.stopwatch = self
        return measurer

    def spend(self, seconds):
        self.elapsed += seconds

    def compile(self, requests, deadline):
        codes = [(request["task"] + request["steps"]).encode() for request in requests]
        self.spend(min(0.05 * len(codes), max(deadline - self.elapsed, 0.0)))
        return {n: success(code, seconds=0.05, scratch=0) for n, code in enumerate(codes)}

    def time(self, requests, context, deadline):
        for position, request in enumerate(requests):
            if self.elapsed >= deadline:
                return
            self.request = request
            self.on_request(request)
            if request["do"] == "baseline":
                self._defaults.add(request.blobs[0])
            samples = [self._samples(1.0 if code in self._defaults else self.ratio(self)) for code in request.blobs]
            self.spend(request.fields.get("seconds", 0.05))
            if request["do"] == "compare":
                self.rounds.append(self.elapsed)
            if request["do"] == "trial":
                yield position, success(samples=samples[0], incumbent_samples=samples[1], verified=True, anchor=None)
            else:
                yield position, success(samples=samples)

    def close(self):
        pass

    def ceilings(self, target):
        return None

    def time_task(self, conditions, kernels, seconds):
        if isinstance(kernels[0], Artifact):  # only wholes come loaded
            return super().time_task(conditions, kernels, seconds)
        self.spend(seconds)
        self.wholes.append(self.elapsed)
        tuned = self.whole(kernels[-1]) if callable(self.whole) else self.whole
        return [Timing(self._samples(ratio)) for ratio in (1.0, tuned)[: len(kernels)]]

    def _samples(self, ratio):
        return (self.default_seconds * ratio,) * PAIRS
