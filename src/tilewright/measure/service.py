"""What a worker does with a request. It keeps only caches, so any worker can serve any request."""

import dataclasses
import functools
import math
import time
import traceback
from collections.abc import Sequence

import numpy as np
from cachetools import LRUCache

from tilewright.collecting import collecting_rarely
from tilewright.compiler import compile_schedule
from tilewright.devices import DeviceFault
from tilewright.errors import Error, ScheduleError
from tilewright.instructions.catalogue import declare_all
from tilewright.ir import Dag
from tilewright.ir.sizes import values_at
from tilewright.machine import Target
from tilewright.measure.ceilings import measure_ceilings
from tilewright.measure.inputs import Conditions
from tilewright.measure.limits import memory_limit, time_limit
from tilewright.measure.paired import Attempt, time_pairs
from tilewright.measure.rig import Form, Rig, WrongOutputError
from tilewright.measure.stopwatch import Stopwatch
from tilewright.measure.timing import IMPROVEMENT, LONG_SECONDS, Sampler, take_turns
from tilewright.measure.wire import Message, failure, success
from tilewright.records import Candidate, ratios
from tilewright.runtime import Artifact, Bound
from tilewright.schedule import steps_from_json
from tilewright.task import Task

CACHED_BYTES = 320 << 20  # of the arrays of tasks other than the one in use

# Time limits are a constant plus a multiple of the baseline's time, for one run and for a whole trial.
RUN_LIMIT = (1.5, 10)
TRIAL_LIMIT = (60.0, 100)
REQUEST_SECONDS = 3600.0  # for whatever has no limit of its own, such as the baseline

HOPELESS = 1.5  # a first run this many times slower than the baseline's is the only one...
WORTH_SAVING_SECONDS = 0.003  # ...unless it is too short to trust, or to matter
GLIMPSE_FROM_SECONDS = 0.02  # a longer kernel is first judged by a part of a run
BEHIND = (1.3, 1.12)  # after one pair of samples and after two, the ratio beyond which no more are taken
TIMED_ONCE = (0.02, 20)  # past this limit, the first run is all that a data set records of a candidate
CONTENDER = 1.03  # within this ratio to the incumbent, a candidate is timed afresh for longer, and verified

_task = functools.lru_cache(maxsize=8)(Task.from_json)
_variant = functools.lru_cache(maxsize=8)(Dag.from_json)
_rigs: LRUCache[str, Rig] = LRUCache(math.inf, lambda rig: rig.nbytes)  # `_open` makes room first


def handle(request: Message) -> Message:
    try:
        with memory_limit(request["memory"]), time_limit(REQUEST_SECONDS):
            return _dispatch(request)
    except ScheduleError as error:
        return failure("illegal", str(error))
    except WrongOutputError as error:
        return failure("wrong", str(error))
    except DeviceFault:
        raise  # Only a new process can use the device again.
    except MemoryError as error:
        return failure("memory", str(error) or "it ran out of memory")
    except Error as error:
        return failure("error", str(error))
    except Exception:
        return failure("error", traceback.format_exc(limit=-8))


def _dispatch(request: Message) -> Message:
    benchless = {"compile": _compile, "open": _open, "time": _time, "ceilings": _ceilings}
    if request["do"] in benchless:
        return benchless[request["do"]](request)
    if request["bench"] not in _rigs:
        return failure("unopened", "the worker lacks the task's arrays")
    actions = {"baseline": _baseline, "trial": _trial, "compare": _compare, "pairs": _pairs}
    return actions[request["do"]](_rigs[request["bench"]], request)


def _open(request: Message) -> Message:
    _rival.cache_clear()
    _loaded.cache_clear()
    while _rigs.currsize > CACHED_BYTES:
        _rigs.popitem()
    conditions, [baseline] = _received(request)
    _rigs[request["bench"]] = Rig(conditions, baseline, _form(request))
    return success()


def _trial(rig: Rig, request: Message) -> Message:
    """Spend on a candidate according to how good it looks: part of a run, one, a few, or many and a strict check.

    The request holds the candidate, the incumbent, and the baseline if that is another kernel.
    """
    artifact, form = Artifact.from_bytes(request.blobs[0]), _form(request)
    with time_limit(_limit(TRIAL_LIMIT, rig)):
        rival = _rival(rig, request.blobs[1])
        is_long = rival.fastest >= GLIMPSE_FROM_SECONDS and not request["finalist"]
        if is_long and (ratio := _glimpsed_ratio(rig, artifact, request.blobs[1])) > BEHIND[0]:
            return _dropped(ratio * rival.estimate, rival)
        loaded, first_run = _checked_run(rig, artifact, form)
        if (
            first_run > HOPELESS * max(rig.baseline_seconds, rival.estimate) + WORTH_SAVING_SECONDS
            and not request["finalist"]
        ):
            return _dropped(first_run, rival)

        samplers = [rig.sampler(artifact, loaded, first_run), rival]
        ours, theirs = take_turns(samplers, seconds=0.01, most_rounds=3, is_decided=_is_behind)
        contender = ratios(ours, theirs).median < CONTENDER
        # Samples that were picked for looking good would flatter it, so each stage takes new ones.
        if contender and first_run < LONG_SECONDS:
            ours, theirs = take_turns(samplers, seconds=0.01, most_rounds=4)
        anchor = None
        if ratios(ours, theirs).median < IMPROVEMENT:
            others = [_rival(rig, blob) for blob in request.blobs[2:]]
            ours, theirs, *baseline = take_turns(samplers + others, seconds=0.03, most_rounds=7)
            anchor = ratios(ours, baseline[0]).median if baseline else None
        verified = not rig.has_more_checks(form) or contender or request["finalist"]
        if verified:
            rig.verify(artifact, form)
    return success(samples=ours, incumbent_samples=theirs, verified=verified, anchor=anchor)


def _dropped(seconds: float, rival: Sampler) -> Message:
    return success(samples=[seconds], incumbent_samples=[rival.estimate], verified=False, anchor=None)


def _is_behind(samples: Sequence[Sequence[float]]) -> bool:
    pairs = ratios(*samples).samples
    return 0 < len(pairs) <= len(BEHIND) and min(pairs) > BEHIND[len(pairs) - 1]


def _glimpsed_ratio(rig: Rig, artifact: Artifact, rival: bytes) -> float:
    """1 if it cannot be told. The first glimpse of each has page faults, as its memory is new."""
    with time_limit(_limit(RUN_LIMIT, rig)):
        pair = rig.load(artifact), _loaded(rig, rival)
        ours, theirs = (each.glimpse() for each in pair)
        if ours and theirs and ours > BEHIND[0] * theirs:
            ours, theirs = (each.glimpse() for each in pair)
    return ours / theirs if ours and theirs else 1.0


def _pairs(rig: Rig, request: Message) -> Message:
    """Check a candidate and time it beside the baseline, however it looks. The request holds the two."""
    artifact, form = Artifact.from_bytes(request.blobs[0]), _form(request)
    with time_limit(_limit(TRIAL_LIMIT, rig)):
        baseline = _rival(rig, request.blobs[1])
        loaded, first_run = _checked_run(rig, artifact, form)
        if first_run > _limit(TIMED_ONCE, rig):
            return success(attempts=[dataclasses.asdict(Attempt((first_run,), 1, (baseline.timer(1),), 1))])
        attempts = time_pairs(loaded.time_again, baseline.timer)
        rig.verify(artifact, form)
    return success(attempts=[dataclasses.asdict(attempt) for attempt in attempts])


def _received(request: Message) -> tuple[Conditions, list[Artifact]]:
    """The conditions that were added to a request, and the kernels that follow their arrays."""
    task, blobs = _task(request["task"]), iter(request.blobs)
    sizes, *awkward = (dict(zip(task.dag.sizes, values, strict=True)) for values in request["sizes"])
    given = {
        tensor: np.frombuffer(next(blobs), tensor.dtype.numpy).reshape(values_at(tensor.shape, sizes))
        for tensor in (task.dag.inputs[place] for place in request["given"])
    }
    return Conditions(task, given, request["cold"], sizes, awkward), [Artifact.from_bytes(blob) for blob in blobs]


def _form(request: Message) -> Form:
    return Form(request["variant"] and _variant(request["variant"]), request["winograd"], request["rounds"])


def _checked_run(rig: Rig, artifact: Artifact, form: Form) -> tuple[Bound, float]:
    """A candidate and the seconds of its first run, once its output has matched."""
    loaded = rig.load(artifact)
    with time_limit(_limit(RUN_LIMIT, rig)):
        seconds = rig.run(loaded)
    rig.check(rig.usual_probe(form), rig.slack(form))
    return loaded, seconds


def _sampler(rig: Rig, blob: bytes) -> Sampler:
    artifact = Artifact.from_bytes(blob)
    return rig.sampler(artifact, rig.load(artifact), rig.baseline_seconds)


@functools.lru_cache(maxsize=1)
def _loaded(rig: Rig, blob: bytes) -> Bound:
    return rig.load(Artifact.from_bytes(blob))


_rival = functools.lru_cache(maxsize=3)(_sampler)  # the incumbent and the baseline stay loaded


def _compile(request: Message) -> Message:
    start = time.perf_counter()
    with time_limit(request["seconds"]), collecting_rarely():
        declare_all(request["instructions"])
        candidate = Candidate(steps_from_json(request["steps"]), request["variant"])
        artifact = compile_schedule(*candidate.apply(_task(request["task"])))
    [scratch] = values_at([artifact.workspace_bytes], dict(zip(artifact.sizes, request["at"], strict=True)))
    scratch += sum(each.nbytes for each in artifact.parameters if each.role == "prepared")
    if scratch > request["scratch"]:
        raise MemoryError(f"it needs {scratch >> 20} MB of scratch memory; the limit is {request['scratch'] >> 20} MB")
    return success(artifact.to_bytes(), seconds=time.perf_counter() - start, scratch=scratch)


def _time(request: Message) -> Message:
    conditions, artifacts = _received(request)
    timings = Stopwatch().time_task(conditions, artifacts, request["seconds"])
    return success(samples=[timing.samples for timing in timings])


def _ceilings(request: Message) -> Message:
    ceilings = measure_ceilings(Target.from_json(request["target"]))
    return success(ceilings=ceilings and dataclasses.asdict(ceilings))


def _baseline(rig: Rig, request: Message) -> Message:
    rig.verify_baseline()
    if not request["is_trusted"]:
        artifact = Artifact.from_bytes(request.blobs[0])
        _checked_run(rig, artifact, _form(request))
        rig.verify(artifact, _form(request))
    return _compare(rig, request)


def _compare(rig: Rig, request: Message) -> Message:
    with time_limit(request["seconds"] + len(request.blobs) * _limit(TRIAL_LIMIT, rig)):
        samplers = [_sampler(rig, blob) for blob in request.blobs]
        return success(samples=take_turns(samplers, request["seconds"]))


def _limit(rule: tuple[float, float], rig: Rig) -> float:
    return rule[0] + rule[1] * rig.baseline_seconds
