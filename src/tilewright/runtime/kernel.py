"""A loaded kernel, whatever it runs on."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np

from tilewright import display
from tilewright.errors import CallError, needing_memory
from tilewright.files import checked_path
from tilewright.ir.checks import raise_if_failed
from tilewright.runtime.arrays import Array, allocator, as_sequence, in_order
from tilewright.runtime.artifact import Artifact
from tilewright.runtime.bound import Bound, DenseCalls
from tilewright.runtime.staging import Staging
from tilewright.runtime.twk import write_twk


class Kernel(ABC):
    """Compiled code that is called like a function: `kernel(*inputs, out=None)`.

    It takes NumPy arrays or DLPack tensors, and returns its output, or a tuple if it has several. `inputs` and
    `outputs` describe them. A device implements `_dense_calls`, and gets the checks and conversions from here.
    """

    #: A model's inputs whose initializers are built in, and what runs a call that gives some of them.
    optional_inputs: frozenset[str] = frozenset()
    run_with_optional: Callable[[Mapping[str, object]], dict[str, Array]] | None = None

    def __init__(self, artifact: Artifact, stored: Mapping[int, Array]) -> None:
        self.artifact, self.parameters, self.target = artifact, artifact.parameters, artifact.target
        #: The constant and prepared buffers that the kernel owns, by position in `parameters`.
        self.stored = stored
        self.inputs = tuple(parameter for parameter in artifact.parameters if parameter.role == "input")
        self.outputs = tuple(parameter for parameter in artifact.parameters if parameter.role == "output")
        self._allocators = [allocator(parameter) for parameter in self.outputs]

    def __call__(self, *inputs: object, out: object = None) -> Any:
        """The output, or a tuple if there are several. They are written to `out` if it is given."""
        results = [allocate() for allocate in self._allocators] if out is None else as_sequence(out)
        staging = Staging(inputs, results, self.inputs, self.outputs)
        status = self._new_status()
        self._execute(staging.inputs, [*staging.outputs, *status])
        self._check_indices(status)
        staging.copy_out()
        return results[0] if len(results) == 1 else tuple(results)

    def run(self, inputs: Mapping[str, object]) -> dict[str, Array]:
        """Call with the inputs by name, and return the outputs by name."""
        if self.run_with_optional and isinstance(inputs, Mapping) and not self.optional_inputs.isdisjoint(inputs):
            return self.run_with_optional(inputs)
        results = as_sequence(self(*in_order(inputs, [parameter.name for parameter in self.inputs], self.inputs)))
        return {parameter.name: result for parameter, result in zip(self.outputs, results, strict=True)}

    def bind(self, inputs: Sequence[object], outputs: Sequence[object]) -> Bound:
        """Tie the kernel to these arrays, to run or time it. Each run reads what they hold by then."""
        staging = Staging(inputs, outputs, self.inputs, self.outputs)
        status = self._new_status()
        calls = self._dense_calls(staging.inputs, [*staging.outputs, *status])
        return Bound(calls, staging, partial(self._check_indices, status))

    @needing_memory("to list the kernel")
    def source(self, kind: str | None = None) -> str:
        """A readable form of the kernel: by default, its code in the language of its target.

        `kind` is that language ("llvm", "cuda" or "opencl"), "asm" for its instructions, or "loops" for its loop
        nests. A kernel from `build` also has its "dag" and its "schedule".
        """
        kind = kind or self.target.kind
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

    def _check_indices(self, status: Sequence[Array]) -> None:
        if status:
            raise_if_failed(self.artifact.checks, status[0].tolist())

    def _execute(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        self._dense_calls(inputs, outputs).run()

    @abstractmethod
    def _dense_calls(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> DenseCalls:
        """The functions that run and time the kernel on these dense arrays."""
