"""A loaded kernel, whatever it runs on."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import call
from typing import Any, NoReturn, Protocol

import numpy as np

from tilewright import display
from tilewright.errors import CallError, OutOfMemoryError, TooLargeError, needing_memory
from tilewright.files import checked_path
from tilewright.ir import Expr
from tilewright.ir.checks import raise_if_failed
from tilewright.runtime.addressed import Addressed, OpenMP
from tilewright.runtime.arrays import Array, allocator, as_sequence, in_order
from tilewright.runtime.artifact import Artifact
from tilewright.runtime.bound import Bound, DenseCalls
from tilewright.runtime.extents import Sized
from tilewright.runtime.recycling import CallMemory
from tilewright.runtime.session import HAS_NO_STATE, Session
from tilewright.runtime.sizing import Sizing, with_integers
from tilewright.runtime.staging import Staging
from tilewright.runtime.twk import write_twk


class Variants(Protocol):
    """Other kernels of the same computation, which the compiler builds when a call needs them."""

    #: A model's inputs whose initializers are built in, unless a call gives them.
    optional_inputs: frozenset[str]

    def run(self, inputs: Mapping[str, object]) -> dict[str, Array]: ...

    def route(
        self, inputs: Sequence[object], outputs: Sequence[object] | None = None, fixed: bool = False
    ) -> tuple[Kernel, Sequence[object]] | None:
        """The kernel for a call, with every size `fixed` or as few as can be, and the inputs that it takes."""

    def kernel_for(self, feeds: Mapping[str, object]) -> Kernel | None:
        """The same by name, with any state among the `feeds`. None if only the most open kernel could serve them."""


class Kernel(ABC):
    """Compiled code that is called like a function: `kernel(*inputs, out=None)`.

    It takes NumPy arrays or DLPack tensors, and returns its output, or a tuple if it has several. `inputs` and
    `outputs` describe them, and their shapes may have open sizes, which each call's arrays give.
    A device implements `_dense_calls`, and gets the checks and conversions from here.
    """

    #: Serves the calls that are valid, but not for this code. A kernel that was loaded from a file has none.
    variants: Variants | None = None
    #: From a call's inputs by name, to code that also broadcasts the sizes that this code finds and takes to be equal.
    careful: Callable[[Mapping[str, object]], Kernel] | None = None

    def __init__(self, artifact: Artifact, stored: Mapping[int, Array]) -> None:
        self.artifact, self.parameters, self.target = artifact, artifact.parameters, artifact.target
        #: The constant and prepared buffers that the kernel owns, by position in `parameters`.
        self.stored = stored
        self.inputs = tuple(parameter for parameter in artifact.parameters if parameter.role == "input")
        self.outputs = tuple(parameter for parameter in artifact.parameters if parameter.role == "output")
        self._sizing = Sizing(
            artifact.sizes, self.inputs, self.outputs, artifact.requirements, artifact.workspace_bytes
        )
        self._integers = [position for position, parameter in enumerate(self.inputs) if parameter.size is not None]
        self._memory = CallMemory(self.outputs)
        self._fixed = None if artifact.sizes else self._sizing.extents.at(())
        self._allocators = [allocator(parameter) for parameter in self.outputs] if self._fixed else []

    def __call__(self, *inputs: object, out: object = None) -> Any:
        """The output, or a tuple if there are several. They are written to `out` if it is given."""
        results = None if out is None else as_sequence(out)
        try:
            sized = self._fixed or self._sizing.check(inputs, results)
        except CallError as refusal:
            other, passed = self._instead(inputs, results, refusal)
            return other(*passed, out=out)
        try:
            results = self._new_outputs(sized) if results is None else results
            staging = self._staging(inputs, results, sized)
            status = self._new_status()
            self._execute(staging.inputs, [*staging.outputs, *status], sized)
        except MemoryError as error:
            self._blame_sizes(error, sized)
        self._check_indices(status, sized)
        staging.copy_out()
        return results[0] if len(results) == 1 else tuple(results)

    def run(self, inputs: Mapping[str, object]) -> dict[str, Array]:
        """Call with the inputs by name, and return the outputs by name."""
        if self.variants and isinstance(inputs, Mapping) and not self.variants.optional_inputs.isdisjoint(inputs):
            return self.variants.run(inputs)
        results = as_sequence(self(*in_order(inputs, [parameter.name for parameter in self.inputs], self.inputs)))
        return {parameter.name: result for parameter, result in zip(self.outputs, results, strict=True)}

    def bind(self, inputs: Sequence[object], outputs: Sequence[object], sizes: Mapping[Any, int] = {}) -> Bound:
        """Tie the kernel to these arrays, to run or time it. Each run reads what they hold by then.

        Open sizes are settled now. `sizes` gives, by name or by variable, any that no shape gives.
        """
        try:
            sized = self._fixed or self._sizing.check(inputs, outputs, sizes)
        except CallError as refusal:
            other, passed = self._instead(inputs, outputs, refusal)
            return other.bind(passed, outputs)
        try:
            staging = self._staging(inputs, outputs, sized)
        except MemoryError as error:
            self._blame_sizes(error, sized)
        status = self._new_status()
        calls = self._dense_calls(staging.inputs, [*staging.outputs, *status], sized)
        return Bound(calls, staging, partial(self._check_indices, status, sized))

    def addressed(self, inputs: Sequence[Any], openmp: OpenMP | None, on_device: bool = False) -> Addressed:
        """For calls with inputs of these shapes, which lie in this machine's memory or else `on_device`.

        With `openmp`, a CPU's calls run on that library's threads.
        """
        try:
            sized = self._sizing.check(inputs)
        except CallError as refusal:
            other, passed = self._instead(inputs, None, refusal)
            return other.addressed(passed, openmp, on_device)
        return Addressed(sized.output_shapes, self._on_device(sized) if on_device else self._by_address(sized, openmp))

    def _on_device(self, sized: Sized) -> Callable[[Sequence[int], int], None]:
        raise CallError(f"a kernel for {self.target} cannot be called on a CUDA device's memory")

    def _by_address(self, sized: Sized, openmp: OpenMP | None) -> Callable[[Sequence[int], int], None]:
        raise CallError(f"a kernel for {self.target} cannot be called on this machine's memory")

    def start(self, state: Mapping[str, object] | None = None) -> Session:
        """A new session of a kernel with state, which is empty at first or else a copy of `state`."""
        raise CallError(HAS_NO_STATE)

    def specialize(self, *inputs: object) -> Kernel:
        """A kernel for just the sizes of a call with these inputs. Integer parameters are built into it."""
        if self._fixed:
            return self
        if self.variants is None or (found := self.variants.route(inputs, fixed=True)) is None:
            raise CallError("a loaded kernel holds only its code, so it cannot be specialised; build it again")
        return found[0]

    def sizes_for(self, inputs: Sequence[object], outputs: Sequence[object] | None = None) -> dict[Expr, int]:
        """The value of each open size in a call with these arrays. It refuses what the call would."""
        return dict(zip(self.artifact.sizes, self._sizing.check(inputs, outputs).sizes, strict=True))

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

    def _instead(
        self, inputs: Sequence[object], outputs: Sequence[object] | None, refusal: CallError
    ) -> tuple[Kernel, Sequence[object]]:
        if self.variants is None or (found := self.variants.route(inputs, outputs)) is None:
            raise refusal
        return found

    def _new_outputs(self, sized: Sized) -> Sequence[Any]:
        return [*map(call, self._allocators)] if self._fixed else self._memory.outputs(sized)

    def _staging(self, inputs: Sequence[object], outputs: Sequence[object], sized: Sized) -> Staging:
        if self._fixed:
            return Staging(inputs, outputs, self.inputs, self.outputs)
        parameters = self._sizing.parameters_at(sized)
        count = len(self.inputs)
        return Staging(with_integers(inputs, self._integers), outputs, parameters[:count], parameters[count:])

    def _blame_sizes(self, error: MemoryError, sized: Sized) -> NoReturn:
        if self._fixed:
            raise error
        problem = error if isinstance(error, OutOfMemoryError) else "there is not enough memory"
        raise TooLargeError(f"{problem}, since {self._sizing.explained(sized)}") from None

    def _new_status(self) -> list[Array]:
        """What follows the outputs in a call: an array for the checks of indices, if there are any."""
        return [np.zeros(2, np.int64)] if self.artifact.checks else []

    def _check_indices(self, status: Sequence[Array], sized: Sized | None) -> None:
        if status and (found := status[0].tolist())[0]:
            sizes = dict(zip(self.artifact.sizes, sized.sizes if sized else (), strict=True))
            raise_if_failed(self.artifact.at(sizes).checks, found)

    def _execute(self, inputs: Sequence[Array], outputs: Sequence[Array], sized: Sized) -> None:
        self._dense_calls(inputs, outputs, sized).run()

    @abstractmethod
    def _dense_calls(self, inputs: Sequence[Array], outputs: Sequence[Array], sized: Sized) -> DenseCalls:
        """The functions that run and time the kernel on these dense arrays."""
