"""Measuring one case: build and tune ours, choose each library's best set-up, check them all, and race them."""

import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

import tilewright as tw
from suite.case import Case, Peer, aligned
from suite.results import Result
from suite.turns import Call, race, turn
from tilewright.measure import measure_ceilings
from tilewright.target import resolve_target

CLOSE = 1.3  # set-ups within this factor of a library's best are timed again before one is chosen


def tune(computation: Any, seconds: float, records: Path, **options: Any) -> Any:
    """From no records at all. The new ones stay in the folder `records`."""
    shutil.rmtree(records, ignore_errors=True)
    records.mkdir(parents=True)
    result = tw.tune(computation, seconds=seconds, db=records / "records.db", seed=0, **options)
    if result.interrupted:
        raise KeyboardInterrupt
    return result


def compete(suite: str, name: str, case: Case, tuned: Any | None, rounds: int, screenings: int) -> Result:
    """`screenings` is how many more turns a library's close set-ups get."""
    kernels = {"untuned": tw.build(case.computation, schedule="default", constants=case.constants)}
    if tuned is not None:
        kernels["tuned"] = tuned
    calls: dict[str, Call] = {}
    for who, kernel in kernels.items():
        calls[who], outputs = _call_of(kernel, case)
        calls[who]()
        error = case.check(f"the {who} kernel", outputs[0])
    peers = _best_setups(case, screenings)
    timed = race(calls | {peer.library: peer.call for peer in peers}, rounds)
    floor_seconds, ceiling = _floor(case, kernel)
    setups = {peer.library: peer.setup for peer in peers}
    return Result(suite, name, timed.samples, setups, error, ceiling, floor_seconds, timed.busy_cores)


def machine_facts() -> dict[str, Any]:
    target = resolve_target()
    return {"machine": str(target), "ceilings": asdict(measure_ceilings(target))}


def _call_of(kernel: Any, case: Case) -> tuple[Call, list[np.ndarray]]:
    """Through Python, as the peers are called."""
    outputs = [aligned(np.full(output.shape, np.nan)) for output in kernel.outputs]
    return lambda: kernel(*case.inputs, out=outputs), outputs


def _best_setups(case: Case, screenings: int) -> list[Peer]:
    by_library: dict[str, list[Peer]] = {}
    for peer in case.peers:
        case.check(f"{peer.library} ({peer.setup})", peer.read(peer.call()))
        by_library.setdefault(peer.library, []).append(peer)
    return [_fastest(peers, screenings) for peers in by_library.values()]


def _fastest(peers: list[Peer], screenings: int) -> Peer:
    times = dict.fromkeys(peers, np.inf)
    for screening in range(1 + screenings):
        if len(times) == 1:
            break
        times = {peer: min(least, turn(peer.call)) for peer, least in times.items()}
        if screening:  # one turn alone may have been disturbed
            times = {peer: least for peer, least in times.items() if least <= CLOSE * min(times.values())}
    return min(times, key=times.__getitem__)


def _floor(case: Case, kernel: Any) -> tuple[float, str]:
    """The least time in which the arithmetic can be done, or the operands and the result be touched once."""
    is_model = isinstance(case.computation, tw.Model)
    dag = tw.Dag(case.computation.specialize().tensors if is_model else case.computation)
    ceilings = measure_ceilings(kernel.target)
    floors = [((case.flops or dag.flops) / ceilings.flops, "FMA")]
    if not is_model:  # which need not read all of its tables
        size = sum(array.nbytes for array in [*case.inputs, *case.constants.values()]) + 4 * case.expected.size
        floors.append(ceilings.least_to_read(size))
    return max(floors)
