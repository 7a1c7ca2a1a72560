"""A loaded kernel, whatever it runs on."""

from __future__ import annotations

import numbers
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from tilewright import display
from tilewright.errors import CallError, needing_memory
from tilewright.ir.checks import IndexCheck, raise_if_failed
from tilewright.runtime.arrays import Array, allocator, as_sequence
from tilewright.runtime.artifact import Artifact, Parameter
from tilewright.runtime.files import checked_path
from tilewright.runtime.staging import Staging
from tilewright.runtime.twk import write_twk
from tilewright.target import Target


class Bound:
    """A kernel tied to its arrays, with the checks done once."""

    def __init__(self, repeat: Callable[[int], float], run: Callable[[], object] | None = None) -> None:
        self._repeat, self._run = repeat, run or (lambda: repeat(1))

    def run(self) -> None:
        self._run()

    def time(self, number: int = 1) -> float:
        """Seconds per call, over `number` calls with no Python between them."""
        if not isinstance(number, numbers.Integral) or number < 1:
            raise CallError(f"the number of calls to time must be a whole number from 1 up, not {number!r}")
        return self._repeat(int(number)) / number


class _StagedBound(Bound):
    """Some of its arrays are copied, in or out, around each run. The copies are not timed."""

    def __init__(self, dense: Bound, staging: Staging) -> None:
        self._dense, self._staging = dense, staging

    def run(self) -> None:
        self._staging.copy_in()
        self._dense.run()
        self._staging.copy_out()

    def time(self, number: int = 1) -> float:
        self._staging.copy_in(outputs_too=True)  # Timing on a GPU leaves the outputs as they were.
        seconds = self._dense.time(number)
        self._staging.copy_out()
        return seconds


class _CheckedBound(Bound):
    """A run reports bad indices. Timing does not look at what is computed."""

    def __init__(self, unchecked: Bound, checks: Sequence[IndexCheck], status: Array) -> None:
        self._unchecked, self._checks, self._status = unchecked, checks, status

    def run(self) -> None:
        self._unchecked.run()
        raise_if_failed(self._checks, self._status.tolist())

    def time(self, number: int = 1) -> float:
        return self._unchecked.time(number)


class Kernel(ABC):
    """Compiled code that is called like a function: `kernel(*inputs, out=None)`.

    A back end implements `_repeater`, and gets the checks and conversions from here.
    """

    #: A model's inputs whose initializers are built in, and what runs a call that gives some of them.
    optional_inputs: frozenset[str] = frozenset()
    run_with_optional: Callable[[Mapping[str, object]], dict[str, Array]] | None = None

    def __init__(self, artifact: Artifact, stored: Mapping[int, Array]) -> None:
        self.artifact = artifact
        #: The constant and prepared buffers that the kernel owns, by position in `parameters`.
        self.stored = stored
        self.inputs = tuple(parameter for parameter in artifact.parameters if parameter.role == "input")
        self.outputs = tuple(parameter for parameter in artifact.parameters if parameter.role == "output")
        self._allocators = [allocator(parameter) for parameter in self.outputs]

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return self.artifact.parameters

    @property
    def target(self) -> Target:
        return self.artifact.target

    def __call__(self, *inputs: object, out: object = None) -> Any:
        """The output, or a tuple if there are several. They are written to `out` if it is given."""
        results = [allocate() for allocate in self._allocators] if out is None else as_sequence(out)
        staging = Staging(inputs, results, self.inputs, self.outputs)
        staging.copy_in()
        status = self._new_status()
        self._execute(staging.inputs, [*staging.outputs, *status])
        if status:
            raise_if_failed(self.artifact.checks, status[0].tolist())
        staging.copy_out()
        return results[0] if len(results) == 1 else tuple(results)

    def run(self, inputs: Mapping[str, object]) -> dict[str, Array]:
        """Call with the inputs by name, and return the outputs by name."""
        names = [parameter.name for parameter in self.inputs]
        if not isinstance(inputs, Mapping):
            raise CallError(f"run takes a dict with the keys {names}, not {type(inputs).__name__}")
        if inputs.keys() != set(names):
            if self.run_with_optional and not self.optional_inputs.isdisjoint(inputs):
                return self.run_with_optional(inputs)
            faults = [f"{name!r} is missing" for name in names if name not in inputs]
            faults += [f"{name!r} is not an input" for name in inputs if name not in names]
            raise CallError(f"{'; '.join(faults)}. The inputs are {', '.join(map(str, self.inputs)) or 'none'}")
        results = as_sequence(self(*[inputs[name] for name in names]))
        return {parameter.name: result for parameter, result in zip(self.outputs, results, strict=True)}

    def bind(self, inputs: Sequence[object], outputs: Sequence[object]) -> Bound:
        """Tie the kernel to these arrays, to run or time it. Each run reads what they hold by then."""
        staging = Staging(inputs, outputs, self.inputs, self.outputs)
        staging.copy_in()
        status = self._new_status()
        bound = self._bound(staging.inputs, [*staging.outputs, *status])
        if status:
            bound = _CheckedBound(bound, self.artifact.checks, *status)
        return _StagedBound(bound, staging) if staging.stand_ins else bound

    @needing_memory("to list the kernel")
    def source(self, kind: str = "llvm") -> str:
        """The kernel as "loops", "llvm" or "asm"."""
        if kind not in self.artifact.listings:
            raise CallError(f"this kernel has no {kind!r} listing; it has {list(self.artifact.listings)}")
        return self.artifact.listings[kind]()

    @needing_memory("to save the kernel")
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a .twk file, which `tilewright.load` opens."""
        write_twk(checked_path(path), self.artifact, self.stored)

    def __copy__(self) -> Kernel:
        return self

    def __deepcopy__(self, memo: object) -> Kernel:
        return self

    def __reduce__(self) -> NoReturn:
        raise CallError("a kernel cannot be pickled; save it, and call tw.load in the other process")

    def __repr__(self) -> str:
        return f"<Kernel ({', '.join(map(str, self.inputs))}) -> ({', '.join(map(str, self.outputs))})>"

    def _repr_html_(self) -> str:
        rows = [(each.role, each.name, each.dtype, each.shape) for each in (*self.inputs, *self.outputs)]
        kinds = [kind for kind in ("dag", "schedule") if kind in self.artifact.listings]
        listings = (display.listing(kind, self.source(kind)) for kind in kinds)
        arguments = display.table(("role", "name", "dtype", "shape"), rows)
        return display.panel(f"Kernel for {self.target}", arguments, *listings)

    def _new_status(self) -> list[Array]:
        """What follows the outputs in a call: an array for the checks of indices, if there are any."""
        return [np.zeros(2, np.int64)] if self.artifact.checks else []

    def _bound(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> Bound:
        return Bound(self._repeater(inputs, outputs))

    def _execute(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        self._repeater(inputs, outputs)(1)

    @abstractmethod
    def _repeater(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> Callable[[int], float]:
        """A function that runs the kernel so many times on these dense arrays, and returns the seconds taken."""
