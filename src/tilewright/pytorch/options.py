"""What `torch.compile` passes on as `mode=` or `options=`."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from typing import Any

import torch
from torch._inductor import config as inductor

from tilewright.api.builder import Path
from tilewright.devices import device_of
from tilewright.errors import CallError
from tilewright.machine import MAX_THREADS, Target
from tilewright.program.budget import Budget
from tilewright.target import resolve_target

_MODES = {"default": False, "reduce-overhead": False, "max-autotune": True, "max-autotune-no-cudagraphs": True}
_AUTOTUNE_SECONDS = 60


@dataclass(frozen=True)
class Options:
    #: How long each graph is tuned at its first call.
    seconds: float | None = None
    #: Whether a graph that has been tuned before is tuned further.
    retune: bool = True
    #: Whether parameters and buffers are packed once, where no gradient is needed.
    freeze: bool = False
    #: Whether an operator that Tilewright lacks is left to PyTorch, or else is an error.
    fallback: bool = True
    progress: bool = True
    db: Path | None = None
    precision: str | None = None
    target: str | Target | None = None

    def resolved_target(self) -> Target:
        """Unless a target is named, the code has as many threads as PyTorch does."""
        threads = min(torch.get_num_threads(), MAX_THREADS) if self.target is None else None
        return resolve_target(self.target, threads, self.precision)

    def addressable(self) -> Collection[str]:
        target = self.resolved_target()
        if not (found := device_of(target).addressable(target)):
            raise CallError(f"torch.compile cannot use {target}; it needs a CPU, 'opencl' or 'cuda -preview'")
        return found

    @staticmethod
    def of(mode: str | None, options: Mapping[str, Any] | None) -> "Options":
        if mode is not None and mode not in _MODES:
            raise CallError(f"the mode {mode!r} is not one of {', '.join(_MODES)}")
        names = [each.name for each in fields(Options)]
        if unknown := [name for name in options or () if name not in names]:
            raise CallError(f"Tilewright has no option {unknown[0]!r}; it has {', '.join(names)}")
        tuning: dict[str, Any] = {"seconds": _AUTOTUNE_SECONDS, "retune": False} if _MODES.get(mode or "") else {}
        found = Options(**{"freeze": inductor.freezing, **tuning, **(options or {})})
        Budget(found.seconds, None)  # It refuses what is no time.
        return found
