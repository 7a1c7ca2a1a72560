"""Kernels that are called as in C: with every argument, outputs included, and with no result; and their arrays."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tilewright import te
from tilewright.adapter.workloads import Workload, dump_candidates
from tilewright.api.building import build
from tilewright.devices import DEVICES
from tilewright.errors import CallError
from tilewright.ir import Dag, Expr, Tensor, is_negated, with_sign
from tilewright.ir import dtype as dt
from tilewright.ir.symbolic import Signature, shape_at
from tilewright.machine import Target
from tilewright.program import ProgramSchedule
from tilewright.records import Candidate
from tilewright.runtime import Array, Bound, Kernel, aligned_copy
from tilewright.schedule import Schedule, steps_from_json, steps_to_json

_SHOWN_SIZE = 1024


class Procedure:
    """A scheduled computation that takes an array for each tensor, and a number for each scalar, in `arguments`.

    The last `spare` of them are outputs that the caller does not pass. An input may share memory with an output.
    """

    def __init__(
        self, arguments: Sequence[Tensor | Expr], spare: int, schedule: Schedule | ProgramSchedule, target: Target
    ) -> None:
        self._signature, self._schedule = Signature(list(arguments)), schedule
        self._passed = self._signature.arguments[: len(arguments) - spare]
        is_plain = isinstance(schedule, Schedule) and not schedule.steps  # Then equal stages can share their code.
        self._built = build(self._signature.arguments, "naive" if is_plain else schedule, target=target)
        self._latest: Kernel | None = self._built if isinstance(self._built, Kernel) else None

    @property
    def kernel(self) -> Kernel:
        """The code. Where that needs numbers for sizes, they are those of the latest call, or 1024 before the first."""
        return self._latest or self._built.variants.with_every_size(_SHOWN_SIZE)

    def array_of(self, tensor: Tensor, value: Any) -> Any:
        """The NumPy array in what a call gives for `tensor`. A subclass may take arrays of another type."""
        return value

    def __call__(self, *values: Any) -> None:
        kernel, inputs, outputs = self._prepare(values)
        kernel(*inputs, out=outputs)

    def bind(self, values: Sequence[Any]) -> Bound:
        """The call with these values, to be run or timed."""
        kernel, inputs, outputs = self._prepare(values)
        return kernel.bind(inputs, outputs)

    def _prepare(self, values: Sequence[Any]) -> tuple[Kernel, list[Any], list[Any]]:
        if len(values) != len(self._passed):
            names = ", ".join(entry.name for entry in self._passed)
            raise CallError(f"expected {len(self._passed)} arguments ({names}), outputs included, not {len(values)}")
        given = {
            x: value if isinstance(x, Expr) else self.array_of(x, value)
            for x, value in zip(self._passed, values, strict=True)
        }
        inputs = [given[entry] for entry in self._signature.inputs]
        outputs = [given[tensor] for tensor in self._signature.dag.outputs if tensor in given]
        inputs = [each.copy() if any(np.may_share_memory(each, out) for out in outputs) else each for each in inputs]
        outputs += self._spare_outputs(given)
        kernel = self._built
        if not isinstance(kernel, Kernel):
            kernel, inputs = kernel.variants.route(inputs, outputs)
            self._latest = kernel
        return kernel, inputs, outputs

    def _spare_outputs(self, given: Mapping[Any, Any]) -> list[Array]:
        spares: list[Any] = self._signature.arguments[len(self._passed) :]
        sizes = self._signature.sizes_for(given) if spares and self._signature.is_symbolic else {}
        return [np.empty([max(int(x), 0) for x in shape_at(spare, sizes)], spare.dtype.numpy) for spare in spares]

    def dump(self) -> dict[str, Any]:
        """The definition and the schedule, as JSON data."""
        arguments, schedule = self._signature.arguments, self._schedule
        scalars = [position for position, entry in enumerate(arguments) if isinstance(entry, Expr)]
        # A DAG lists only tensors, so each scalar parameter travels as a rank-0 tensor that holds it.
        tensors = [te.compute((), lambda x=x: x) if isinstance(x, Expr) else x for x in arguments]
        dumped = {"dag": Dag(tensors).to_json(), "scalars": scalars, "spare": len(arguments) - len(self._passed)}
        if isinstance(schedule, ProgramSchedule):
            return dumped | {"parts": dump_candidates(schedule.tasks, map(_candidate_of, schedule.schedules))}
        outputs = [tensors.index(op.output()) for op in schedule.outputs]
        return dumped | {"outputs": outputs, "steps": json.loads(steps_to_json(schedule.steps))}

    @staticmethod
    def load(dumped: Mapping[str, Any]) -> tuple[list[Any], int, Schedule | ProgramSchedule]:
        """The `arguments`, `spare` and `schedule` that `dump` wrote."""
        arguments: list[Any] = list(Dag.from_json(dumped["dag"]).arguments)
        for position in dumped["scalars"]:
            (arguments[position],) = arguments[position].op.body[0].vars
        if "parts" in dumped:
            workload = Workload(Dag(arguments), whole=False)
            return arguments, dumped["spare"], workload.schedule(workload.load(dumped["parts"]))
        outputs = [arguments[position] for position in dumped["outputs"]]
        return arguments, dumped["spare"], Schedule.replay(outputs, steps_from_json(json.dumps(dumped["steps"])))


def _candidate_of(schedule: Schedule) -> Candidate:
    return Candidate(schedule.steps, Dag(schedule.arguments).to_json() if schedule.arguments else None)


def compile_source(kind: str, source: str, assembly: bool = False, **options: str) -> bytes:
    """Machine code, or its assembly, for text in a device's own language. `options` are those of its target strings."""
    return DEVICES[kind].compile_source(source, options, assembly)


def copied_array(value: Any, dtype: Any = None) -> Array:
    """A dense and aligned copy of anything that NumPy can read, converted to `dtype` if that is given."""
    data = np.asarray(with_sign(value))
    return aligned_copy(data.astype(dt.parse(data.dtype if dtype is None else dtype).numpy, copy=False))


def shared_array(tensor: Any) -> Array:
    """An array over the memory of a tensor that speaks DLPack."""
    if is_negated(tensor):
        raise CallError("an array cannot share the memory of a negated view; pass tensor.resolve_neg()")
    data = np.from_dlpack(tensor)
    return data.view(dt.parse(data.dtype).numpy)
