"""A computation with its constants, whether it came from tensors or from a model. Its sizes may be open."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from tilewright.caching import cached_property
from tilewright.ir import Dag, Expr, PlaceholderOp, Tensor, copy_operations, index
from tilewright.ir import dtype as dt
from tilewright.ir.magnitudes import magnitude_limits
from tilewright.ir.sizes import Requirement, needs_numbers, presumed, requirements
from tilewright.ir.symbolic import Signature, as_constants, holding_at, solved_sizes
from tilewright.ir.walk import Substitution
from tilewright.machine import Target
from tilewright.reference import reference
from tilewright.runtime import Array, Parameter, checked_array
from tilewright.runtime.artifact import Role
from tilewright.runtime.sizing import Sizing
from tilewright.task import Task

if TYPE_CHECKING:
    from tilewright.graph.formulas import Formulas


@dataclass(frozen=True, eq=False)
class Definition:
    """The one holder of the constants' values. The layers below it are told only which arguments are constants.

    Open sizes have their presumed values, and each scalar parameter is a rank-0 input.
    """

    dag: Dag
    constants: Mapping[Tensor, Array]  # Checked, and in the order of the arguments.
    names: Mapping[Tensor, str]  # What the user calls each argument, in that order too.
    numbers: Mapping[Tensor, Expr] = field(default_factory=dict)  # The size that each integer parameter gives.
    conditions: Sequence[Requirement] = ()  # On sizes, besides those that the formulas imply.
    limits: Sequence[Requirement] = ()  # Past these the computation is valid, but only with numbers for the sizes.
    copies: Mapping[Tensor, Tensor] = field(default_factory=dict)  # Of the user's tensors, unless `dag` has those.
    state: Mapping[str, str] = field(default_factory=dict)  # By name, from an output to the next call's input.
    dimensions: Mapping[Any, Expr] = field(default_factory=dict)  # By the user's `te.var`, or by a model's name for it.

    @staticmethod
    def of_dag(dag: Dag, constants: Mapping[Tensor, Any] = {}, names: Mapping[Tensor, str] = {}) -> Definition:
        """Of a DAG as it is: of fixed sizes, or a part of a definition."""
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
        plain = Definition.of_dag(Dag(formulas.tensors), formulas.constants, names)
        dimensions = {name: index.as_index(size) for name, size in formulas.dimensions.items()}
        whole = replace(plain, conditions=formulas.requirements, state=formulas.state, dimensions=dimensions)
        return whole._with_presumed_sizes(formulas.batches)

    @staticmethod
    def of_signature(signature: Signature, constants: Mapping[Tensor, Any] = {}) -> Definition:
        if not signature.is_symbolic:
            return Definition.of_dag(signature.dag, constants)
        shapes = {tensor: tuple(np.shape(array)) for tensor, array in constants.items()}
        fixed = {size: value for size, value in solved_sizes(shapes).items() if size not in signature.boxes}
        stand_ins = {tensor: PlaceholderOp(tensor.name, shapes[tensor], tensor.dtype).output() for tensor in constants}
        with holding_at(fixed):
            tensors, copies = signature.copied(fixed, stand_ins)
            dag = Dag(tensors)
        whole = Definition.of_dag(dag, {stand_ins[tensor]: array for tensor, array in constants.items()})
        agreements = _substituted(_agreements(shapes), as_constants(fixed))
        return replace(
            whole,
            numbers={box: size for size, box in signature.boxes.items() if size.dtype == dt.INDEX},
            conditions=[each for each in agreements if each.condition.vars <= set(dag.sizes)],
            limits=magnitude_limits(dag),
            copies=copies,
            dimensions={size: size for size in dag.sizes},
        )._with_presumed_sizes()

    @property
    def arrays(self) -> list[Array]:
        """The constants' values, as a kernel is loaded with them."""
        return list(self.constants.values())

    @property
    def inputs(self) -> list[Tensor]:
        """What a call passes."""
        return [tensor for tensor in self.dag.inputs if tensor not in self.constants]

    @property
    def state_positions(self) -> dict[int, int]:
        """`state`, by positions among the arguments. An input may have the name of an output."""
        places = {(self.parameters[x].role, self.names[x]): n for n, x in enumerate(self.dag.arguments)}
        return {places["output", output]: places["input", source] for output, source in self.state.items()}

    @cached_property
    def requirements(self) -> tuple[Requirement, ...]:
        """What the computation needs of a call's sizes."""
        return (*self.conditions, *requirements(self.dag))

    @cached_property
    def parameters(self) -> dict[Tensor, Parameter]:
        """The arguments as a kernel describes them. An integer parameter that nothing uses gives no size."""
        roles: dict[Tensor, Role] = {x: "constant" if x in self.constants else "input" for x in self.dag.inputs}
        used = set(self.dag.sizes)
        sizes = {box: size for box, size in self.numbers.items() if size in used}
        return {
            tensor: Parameter(name, tensor.shape, tensor.dtype, roles.get(tensor, "output"), size=sizes.get(tensor))
            for tensor, name in self.names.items()
        }

    @cached_property
    def _sizing(self) -> Sizing:
        inputs, outputs = ([self.parameters[tensor] for tensor in side] for side in (self.inputs, self.dag.outputs))
        return Sizing(self.dag.call_sizes, inputs, [] if self.dag.nesting else outputs, self.requirements)

    def task(self, target: Target) -> Task:
        return Task(self.dag, target, positions_in(self.dag, self.constants))

    def value_of(self, tensor: Tensor) -> Array:
        """Of a constant, or of a stage that reads only constants."""
        if tensor in self.constants:
            return self.constants[tensor]
        value: Array = reference([*self.constants, tensor], *self.arrays, check_indices=False)  # A call reports those.
        return value

    def sizes_for(self, inputs: Sequence[object], outputs: Sequence[object] | None = None) -> dict[Expr, int]:
        """The sizes of a call, which is refused as a kernel would refuse it. They may be past the `limits`."""
        parameters = self.parameters
        if needs_numbers(self.dag):  # The code for these numbers checks the rest.
            values = dict(zip(self.inputs, inputs, strict=True))
            passed = {size: int(cast(int, values[box])) for box, size in self.numbers.items()}
            return solved_sizes({tensor: np.shape(cast(Array, x)) for tensor, x in values.items()}, passed)
        given = [_like(value, parameters[tensor]) for tensor, value in zip(self.inputs, inputs, strict=True)]
        outputs = None if self.dag.nesting else outputs
        results = outputs and list(map(_like, outputs, map(parameters.__getitem__, self.dag.outputs)))
        return dict(zip(self.dag.call_sizes, self._sizing.check(given, results).sizes, strict=True))

    def at(self, sizes: Mapping[Expr, int]) -> Definition:
        """With numbers for these sizes. An integer parameter among them is no longer an input."""
        with holding_at(sizes):
            return self._with(as_constants(sizes))

    def _with_presumed_sizes(self, batches: Iterable[Expr] = ()) -> Definition:
        return self._with(presumed(self.dag, batches)) if self.dag.sizes and not needs_numbers(self.dag) else self

    def _with(self, values: Mapping[Expr, Expr]) -> Definition:
        copies, bind = copy_operations(self.dag.ops, {}, values), Substitution(values)
        numbers = {box: values.get(size, size) for box, size in self.numbers.items()}
        passed = [tensor for tensor in self.dag.arguments if tensor not in numbers or not numbers[tensor].is_const]
        return Definition(
            Dag([copies[tensor] for tensor in passed]),
            {copies[tensor]: array for tensor, array in self.constants.items()},
            {copies[tensor]: self.names[tensor] for tensor in passed},
            {copies[box]: size for box, size in numbers.items() if not size.is_const},
            _substituted(self.conditions, values),
            _substituted(self.limits, values),
            {theirs: copies[ours] for theirs, ours in self.copies.items() if ours in copies} or copies,
            self.state,
            {name: left for name, extent in self.dimensions.items() if not (left := bind(extent)).is_const},
        )


def positions_in(dag: Dag, arguments: Container[object]) -> frozenset[int]:
    return frozenset(position for position, tensor in enumerate(dag.arguments) if tensor in arguments)


def _like(value: Any, parameter: Parameter) -> object:
    """An array of the same shape that holds no memory. The value itself may be on a device."""
    if parameter.size is not None or not hasattr(value, "shape"):
        return value
    return np.broadcast_to(np.empty((), parameter.dtype.numpy), tuple(value.shape))


def _substituted(needs: Iterable[Requirement], values: Mapping[Expr, Expr]) -> list[Requirement]:
    """Those that still depend on a size."""
    bind = Substitution(values)
    return [each._replace(condition=left) for each in needs if not (left := bind(each.condition)).is_const]


def _agreements(shapes: Mapping[Tensor, Sequence[int]]) -> list[Requirement]:
    """A constant's shape is fixed, even where the sizes in it stay open because a call passes them."""
    return [
        Requirement(index.equal(declared, actual), f"{declared} must be {actual}, as in the constant {tensor.name!r}")
        for tensor, shape in shapes.items()
        for declared, actual in zip(tensor.shape, shape, strict=True)
    ]
