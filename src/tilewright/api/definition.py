"""A computation at fixed sizes with its constants, whether it came from tensors or from a model."""

from __future__ import annotations

from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import Any

from tilewright.graph.formulas import Formulas
from tilewright.ir import Dag, Tensor
from tilewright.machine import Target
from tilewright.reference import reference
from tilewright.runtime import Array, Parameter, checked_array
from tilewright.task import Task


@dataclass(frozen=True, eq=False)
class Definition:
    """The one holder of the constants' values. The layers below it are told only which arguments are constants."""

    dag: Dag
    constants: Mapping[Tensor, Array]  # Checked, and in the order of the arguments.
    names: Mapping[Tensor, str]  # What the user calls each argument, in that order too.

    @staticmethod
    def of_dag(dag: Dag, constants: Mapping[Tensor, Any] = {}, names: Mapping[Tensor, str] = {}) -> Definition:
        names = {tensor: names.get(tensor) or dag.name_of(tensor) for tensor in dag.arguments}
        arrays = {
            tensor: checked_array(constants[tensor], Parameter(name, tensor.shape, tensor.dtype, "constant"))
            for tensor, name in names.items()
            if tensor in constants
        }
        return Definition(dag, arrays, names)

    @staticmethod
    def of_formulas(formulas: Formulas) -> Definition:
        names = {tensor: name for name, tensor in (*formulas.inputs.items(), *formulas.outputs.items())}
        return Definition.of_dag(Dag(formulas.tensors), formulas.constants, names)

    @property
    def arrays(self) -> list[Array]:
        """The constants' values, as a kernel is loaded with them."""
        return list(self.constants.values())

    def task(self, target: Target) -> Task:
        return Task(self.dag, target, positions_in(self.dag, self.constants))

    def value_of(self, tensor: Tensor) -> Array:
        """Of a constant, or of a stage that reads only constants."""
        if tensor in self.constants:
            return self.constants[tensor]
        value: Array = reference([*self.constants, tensor], *self.arrays, check_indices=False)  # A call reports those.
        return value


def positions_in(dag: Dag, arguments: Container[object]) -> frozenset[int]:
    return frozenset(position for position, tensor in enumerate(dag.arguments) if tensor in arguments)
