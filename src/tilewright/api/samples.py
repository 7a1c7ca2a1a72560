"""What `tw.tune` works on, given its `inputs=` and `sizes=`."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tilewright.api.builder import Builder
from tilewright.api.building import Defined
from tilewright.api.definition import Definition
from tilewright.api.specializing import DefinitionVariants
from tilewright.api.typical_sizes import Wish, completed, named_sizes, solved
from tilewright.errors import CallError
from tilewright.frontend import Model
from tilewright.frontend.model import CallNeeded
from tilewright.graph import Formulas
from tilewright.ir import Tensor, is_open
from tilewright.ir.sizes import Sizes, needs_numbers, values_at
from tilewright.ir.structure import template_of
from tilewright.runtime import Array, checked_array


class Sampled(NamedTuple):
    definition: Definition
    samples: Mapping[Tensor, Array]  # Checked.
    sample_sizes: Sizes  # The sizes that the samples give.
    sizes: Sequence[Sizes]  # To tune for. It is empty if the user has not said.
    is_one_case: bool = False  # Whether something was decided that the user's kernel must leave to each call.


def sampled(defined: Defined, inputs: Any, sizes: Any, builder: Builder) -> Sampled:
    if isinstance(defined, Model):
        return _sampled_model(defined, inputs, sizes, builder)
    found = _with_sizes(defined, _by_name(inputs, [defined.names[tensor] for tensor in defined.inputs]), sizes)
    if not defined.dag.sizes or _can_stay_open(defined, builder):
        return found
    fixed = defined.at(_only_one(found.sizes))
    feeds = {defined.names[tensor]: array for tensor, array in found.samples.items()}
    return _with_sizes(fixed, feeds, None)._replace(is_one_case=True)


def _sampled_model(model: Model, inputs: Any, sizes: Any, builder: Builder) -> Sampled:
    if isinstance(inputs, Mapping) and (optional := model.overridden(inputs)):
        model = model.with_inputs(*(entry.name for entry in optional))
        return _sampled_model(model, inputs, sizes, builder)._replace(is_one_case=True)
    feeds = _by_name(inputs, [entry.name for entry in model.all_inputs])
    is_open_device = builder.takes_open_sizes
    model = model if is_open_device else model.in_manner("static")
    if len(feeds) == len(model.all_inputs):
        formulas = model.bind(feeds, fixed=not is_open_device)
    else:
        try:
            formulas = model.formulas()
        except CallNeeded as needed:
            raise CallError(f"{needed.args[0]}; to tune it, pass inputs= with a sample for each input") from None
    found = _with_sizes(_stateless(formulas), feeds, sizes)
    if found.definition.dag.sizes and not is_open_device:
        only, own = _only_one(found.sizes), found.definition
        formulas = model.specialize({own.names[tensor]: values_at(tensor.shape, only) for tensor in own.inputs})
        found = _with_sizes(_stateless(formulas), feeds, None)
    with suppress(CallNeeded):
        if not model.state and formulas is model.formulas():
            return found
    return found._replace(is_one_case=True)


def _stateless(formulas: Formulas) -> Definition:
    """State changes no task, and a kernel with it could not be timed by plain calls."""
    return Definition.of_formulas(replace(formulas, state={}))


def _can_stay_open(definition: Definition, builder: Builder) -> bool:
    if needs_numbers(definition.dag):
        return False
    if any(map(template_of, definition.dag.ops)):  # Only running its code shows whether it needs numbers.
        return DefinitionVariants(definition, replace(builder, wanted="default")).most_open() is not None
    return builder.takes_open_sizes


def _only_one(sizes: Sequence[Sizes]) -> Sizes:
    if len(sizes) != 1:
        raise CallError(
            "this computation is compiled anew for each size, as it is on CUDA or with a template that needs numbers, "
            "so tune it for one at a time: give one value for each in sizes= or --size, or pass inputs="
        )
    return sizes[0]


def _with_sizes(definition: Definition, feeds: Mapping[str, Any], sizes: Any) -> Sampled:
    given = {tensor: feeds[name] for tensor in definition.inputs if (name := definition.names[tensor]) in feeds}
    wishes = [wish for tensor, sample in given.items() for wish in _wishes(definition, tensor, sample)]
    own = completed(definition, wishes) if wishes else {}
    sample_sizes = {size: own[size] for size in own if any(size in wish.extent.vars for wish in wishes)}
    parameters = {
        tensor: replace(definition.parameters[tensor], shape=values_at(tensor.shape, own)) for tensor in given
    }
    samples = {tensor: checked_array(sample, parameters[tensor]) for tensor, sample in given.items()}
    named = [] if sizes is None else named_sizes(definition, sizes, solved(wishes))
    is_among = any(sample_sizes.items() <= each.items() for each in named)
    return Sampled(definition, samples, sample_sizes, [*named, own] if wishes and not is_among else named)


def _wishes(definition: Definition, tensor: Tensor, sample: Any) -> list[Wish]:
    name, parameter = definition.names[tensor], definition.parameters[tensor]
    if parameter.size is not None:
        return [Wish(name, parameter.size, int(checked_array(sample, parameter)))]
    if parameter.is_open and np.ndim(sample) != tensor.ndim:
        raise CallError(f"the sample for {name!r} must have shape {tensor.shape}, not {tuple(np.shape(sample))}")
    pairs = enumerate(zip(tensor.shape, np.shape(sample), strict=True)) if parameter.is_open else ()
    return [Wish(f"{name}.shape[{axis}]", extent, value) for axis, (extent, value) in pairs if is_open(extent)]


def _by_name(inputs: Any, names: Sequence[str]) -> dict[str, Any]:
    """Without those for which a random array is to be made."""
    if isinstance(inputs, Mapping):
        if unknown := [name for name in inputs if name not in names]:
            raise CallError(f"inputs= names {unknown[0]!r}, but the inputs are {list(names)}")
        inputs = [inputs.get(name) for name in names]
    if inputs is not None and not (isinstance(inputs, list | tuple) and len(inputs) == len(names)):
        raise CallError(f"inputs= takes a dict, or a list with an entry for each of {list(names)}")
    return {name: sample for name, sample in zip(names, inputs or (), strict=False) if sample is not None}
