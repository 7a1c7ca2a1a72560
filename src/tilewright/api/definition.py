"""A computation at fixed sizes with its constants, whether it came from tensors or from a model."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tilewright.errors import CallError, needing_memory
from tilewright.forking import delaying_forks
from tilewright.graph.formulas import Formulas
from tilewright.ir import Dag, Tensor
from tilewright.loading import load_artifact
from tilewright.machine import Target
from tilewright.program import ProgramSchedule, compile_program
from tilewright.reference import reference
from tilewright.runtime import Kernel, Parameter
from tilewright.runtime.arrays import Array, checked_arrays


@dataclass(frozen=True, eq=False)
class Definition:
    dag: Dag
    constants: Mapping[int, Array]  # By position in `dag.arguments`, in order.
    names: Sequence[str]  # What the user calls each argument.

    @staticmethod
    def of_dag(dag: Dag, constants: Mapping[Tensor, Any], names: Mapping[Tensor, str] | None = None) -> Definition:
        labels = [(names or {}).get(tensor) or dag.name_of(tensor) for tensor in dag.arguments]
        fixed = {n: tensor for n, tensor in enumerate(dag.arguments) if tensor in constants}
        parameters = [Parameter(labels[n], tensor.shape, tensor.dtype, "constant") for n, tensor in fixed.items()]
        arrays = checked_arrays([constants[tensor] for tensor in fixed.values()], parameters, "constant")
        return Definition(dag, dict(zip(fixed, arrays, strict=True)), labels)

    @staticmethod
    def of_graph(graph: Formulas) -> Definition:
        names = {tensor: name for name, tensor in (*graph.inputs.items(), *graph.outputs.items())}
        return Definition.of_dag(Dag(graph.tensors), graph.constants, names)

    @property
    def inputs(self) -> list[Tensor]:
        """What a call passes."""
        fixed = {self.dag.arguments[position] for position in self.constants}
        return [tensor for tensor in self.dag.inputs if tensor not in fixed]

    @property
    def input_names(self) -> list[str]:
        names = dict(zip(self.dag.arguments, self.names, strict=True))
        return [names[tensor] for tensor in self.inputs]

    def value_of(self, tensor: Tensor) -> Array:
        """Of a constant, or of a stage that reads only constants."""
        arrays = {self.dag.arguments[position]: array for position, array in self.constants.items()}
        if tensor in arrays:
            return arrays[tensor]
        value: Array = reference([*arrays, tensor], *arrays.values(), check_indices=False)  # A call reports those.
        return value

    @needing_memory("to build the kernel")
    @delaying_forks()
    def kernel(self, schedule: ProgramSchedule, target: Target) -> Kernel:
        artifact = compile_program(schedule, target)
        named = [dataclasses.replace(old, name=new) for old, new in zip(artifact.parameters, self.names, strict=False)]
        listings = {**artifact.listings, "schedule": schedule.simplest().to_python, "dag": self.dag.__str__}
        artifact = dataclasses.replace(
            artifact, parameters=(*named, *artifact.parameters[len(named) :]), listings=listings
        )
        return load_artifact(artifact, list(self.constants.values()))


def checked_constants(constants: object, dag: Dag) -> Mapping[Tensor, Any]:
    if constants is None:
        return {}
    if not isinstance(constants, Mapping):
        raise CallError(f"constants must map placeholders to arrays, as in {{b: y}}, not be {type(constants).__name__}")
    check_placeholders(constants, dag)
    return constants


def check_placeholders(constants: Iterable[object], dag: Dag) -> None:
    inputs = set(dag.inputs)
    for tensor in constants:
        if not isinstance(tensor, Tensor) or tensor not in inputs:
            raise CallError(f"the constant {tensor!r} is not one of the placeholders in the list of tensors")
