"""Functions that an AutoTVM tuner calls after each batch, as `f(tuner, inputs, results)`."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from tilewright.legacy.autotvm import record
from tilewright.legacy.error import ArgumentError
from tilewright.legacy.logs import append_lines, mean_cost

Callback = Callable[[Any, Sequence[Any], Sequence[Any]], None]
_PREFIXES = "yzafpn\u00b5m kMGTPEZY"


def scaled(value: float, si_prefix: str) -> float:
    if len(prefix := si_prefix or " ") != 1 or prefix not in _PREFIXES:
        raise ArgumentError(f"{si_prefix!r} is not an SI prefix such as G or M")
    return float(value / 1000.0 ** (_PREFIXES.index(prefix) - _PREFIXES.index(" ")))


def flops_of(inp: Any, result: Any) -> float:
    return float(inp.task.flop / mean_cost(result))


def log_to_file(file_out: Any, protocol: str = "json") -> Callback:
    record.check_protocol(protocol)

    def write(tuner: Any, inputs: Sequence[Any], results: Sequence[Any]) -> None:
        lines = [record.encode(inp, result) for inp, result in zip(inputs, results, strict=True)]
        if hasattr(file_out, "write"):
            file_out.writelines(f"{line}\n" for line in lines)
        else:
            append_lines(file_out, lines)

    return write


def progress_bar(total: int, prefix: str = "", si_prefix: str = "G") -> Callback:
    start, count = time.monotonic(), 0

    def show(tuner: Any, inputs: Sequence[Any], results: Sequence[Any]) -> None:
        nonlocal count
        count += len(inputs)
        speeds = "/".join(f"{scaled(x, si_prefix):7.2f}" for x in (flops_of(inputs[-1], results[-1]), tuner.best_flops))
        progress = f"Progress: ({count}/{total}) | {time.monotonic() - start:.2f} s"
        ending = " Done.\n" if count >= total or not tuner.has_next() else ""
        print(f"\r{prefix} Current/Best: {speeds} {si_prefix}FLOPS | {progress}", end=ending, flush=True)

    return show
