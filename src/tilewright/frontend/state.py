"""Which of a model's outputs are inputs of its next call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from tilewright.errors import CallError

if TYPE_CHECKING:
    from tilewright.graph import Formulas

#: From the name of an output to that of an input.
Pairs = Mapping[str, str]

_PRESENT, _PAST = "present.", "past_key_values."


def paired(wish: object, inputs: Sequence[str], outputs: Sequence[str]) -> dict[str, str]:
    """The pairs that `state=` asks for."""
    if wish is None or wish is False:
        return {}
    if wish is True:
        pairs = {name: _PAST + name.removeprefix(_PRESENT) for name in outputs if name.startswith(_PRESENT)}
        if found := {output: source for output, source in pairs.items() if source in inputs}:
            return found
        raise CallError(
            f"state=True pairs each output {_PRESENT}X with the input {_PAST}X, but this model has no such pair; "
            f"give state={{output: input}}, from the outputs {list(outputs)} and the inputs {list(inputs)}"
        )
    if not isinstance(wish, Mapping):
        raise CallError(f"state must be True, or a dict from the names of outputs to those of inputs, not {wish!r:.80}")
    owners: dict[str, str] = {}
    for output, source in wish.items():
        for name, role, names in ((output, "output", outputs), (source, "input", inputs)):
            if name not in names:
                raise CallError(f"state= names the {role} {name!r}, but the model's {role}s are {list(names)}")
        if owners.setdefault(source, output) != output:
            raise CallError(f"the input {source!r} cannot come from both {owners[source]!r} and {output!r}")
    return dict(wish)


def check_fit(pairs: Pairs, formulas: Formulas) -> None:
    """Whether each output could be passed as its input. Sizes that are open are left to the calls."""
    for output, source in pairs.items():
        new, old = formulas.outputs[output], formulas.inputs[source]
        if (new.dtype, new.ndim) != (old.dtype, old.ndim):
            raise CallError(
                f"the output {output!r} is {new.dtype}{list(new.shape)}, so it cannot be the next call's {source!r}, "
                f"which is {old.dtype}{list(old.shape)}"
            )
