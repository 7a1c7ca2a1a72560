"""Dense stand-ins for the arguments whose memory generated code cannot use as it is."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tilewright.ir import is_negated
from tilewright.runtime.arrays import Array, check_count, check_no_overlap, checked_view, empty_for, is_dense
from tilewright.runtime.artifact import Parameter


class _StandIn(NamedTuple):
    view: Array
    dense: Array
    negated: bool
    is_output: bool

    def copy(self, source: Array, destination: Array) -> None:
        if self.negated:
            np.negative(source, out=destination)
        else:
            destination[...] = source


class Staging:
    """A call's checked arguments. `inputs` and `outputs` are dense, and the inputs are ready to be read."""

    def __init__(
        self,
        inputs: Sequence[object],
        outputs: Sequence[object],
        input_parameters: Sequence[Parameter],
        output_parameters: Sequence[Parameter],
    ) -> None:
        check_count(inputs, input_parameters, "input")
        check_count(outputs, output_parameters, "output")
        values, parameters = [*inputs, *outputs], [*input_parameters, *output_parameters]
        views = list(map(checked_view, values, parameters))
        check_no_overlap(views, parameters)
        self._stand_ins: list[_StandIn] = []
        arrays = list(map(self._dense, values, views, parameters))
        self.inputs, self.outputs = arrays[: len(inputs)], arrays[len(inputs) :]
        self.copy_in()

    def copy_in(self, outputs_too: bool = False) -> None:
        for each in self._stand_ins:
            if outputs_too or not each.is_output:
                each.copy(each.view, each.dense)

    def copy_out(self) -> None:
        for each in self._stand_ins:
            if each.is_output:
                each.copy(each.dense, each.view)

    def _dense(self, value: object, view: Array, parameter: Parameter) -> Array:
        negated = is_negated(value)
        if is_dense(view, parameter) and not negated:
            return view
        self._stand_ins.append(_StandIn(view, empty_for(parameter), negated, parameter.role == "output"))
        return self._stand_ins[-1].dense
