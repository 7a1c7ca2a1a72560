"""The samples that `tw.tune` is given as `inputs=`, and the sizes that they fix."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tilewright.api.building import Defined
from tilewright.api.definition import Definition
from tilewright.errors import CallError
from tilewright.frontend import Model
from tilewright.measure.inputs import Samples


class Sampled(NamedTuple):
    definition: Definition
    inputs: Samples
    is_one_case: bool = False  # Whether the samples decided something that the user's kernel must leave to each call.


def sampled(defined: Defined, inputs: Any) -> Sampled:
    if isinstance(defined, Model):
        return _sampled_model(defined, inputs)
    names = [defined.names[tensor] for tensor in defined.inputs]
    if defined.dag.sizes:
        feeds = dict(zip(names, _complete(inputs, names), strict=True))
        definition = defined.at(defined.sizes_for(list(feeds.values())))
        return Sampled(definition, [feeds[definition.names[tensor]] for tensor in definition.inputs], is_one_case=True)
    return Sampled(defined, _in_order(inputs, names))


def _sampled_model(model: Model, inputs: Any) -> Sampled:
    if isinstance(inputs, Mapping) and (optional := model.overridden(inputs)):
        model = model.with_inputs(*(entry.name for entry in optional))
        return _sampled_model(model, inputs)._replace(is_one_case=True)
    if inputs is None or model.is_concrete:
        return sampled(Definition.of_formulas(model.specialize()), inputs)
    feeds = dict(zip(model.input_names, _complete(inputs, model.input_names), strict=True))
    formulas = model.bind(feeds, fixed=True)
    return Sampled(Definition.of_formulas(formulas), [feeds[name] for name in formulas.inputs], is_one_case=True)


def _in_order(inputs: Any, names: Sequence[str]) -> list[Any] | None:
    """One entry for each input, which is None where a random array is to be made."""
    if isinstance(inputs, Mapping):
        if unknown := [name for name in inputs if name not in names]:
            raise CallError(f"inputs= names {unknown[0]!r}, but the inputs are {list(names)}")
        return [inputs.get(name) for name in names]
    if inputs is not None and not (isinstance(inputs, list | tuple) and len(inputs) == len(names)):
        raise CallError(f"inputs= takes a dict, or a list with an entry for each of {list(names)}")
    return None if inputs is None else list(inputs)


def _complete(inputs: Any, names: Sequence[str]) -> list[Any]:
    samples = _in_order(inputs, names)
    if samples is None or any(sample is None for sample in samples):
        raise CallError(f"tuning needs fixed sizes; pass inputs= with a sample for each of {list(names)}")
    return samples
