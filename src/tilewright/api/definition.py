"""A computation at fixed sizes with its constants, whether it came from tensors or from a model."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tilewright.errors import CallError
from tilewright.frontend import Graph
from tilewright.ir import Dag, Tensor
from tilewright.program import Program, ProgramSchedule, choose_cuts, compile_program
from tilewright.runtime import Kernel, Parameter, load_artifact
from tilewright.runtime.arrays import Array, checked_arrays
from tilewright.target import Target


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
    def of_graph(graph: Graph) -> Definition:
        names = {tensor: name for name, tensor in (*graph.inputs.items(), *graph.outputs.items())}
        return Definition.of_dag(Dag(graph.tensors), graph.constants, names)

    @cached_property
    def program(self) -> Program:
        return Program(self.dag, self.constants, choose_cuts(self.dag, self.constants))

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
    inputs = set(dag.inputs)
    for tensor in constants:
        if not isinstance(tensor, Tensor) or tensor not in inputs:
            raise CallError(f"the constant {tensor!r} is not one of the placeholders in the list of tensors")
    return constants
