"""Gradients of formulas."""

from collections.abc import Sequence
from typing import Any

from tilewright.autodiff import NO_GRADIENT, gradients
from tilewright.errors import DefinitionError
from tilewright.ir import Tensor, const, define

Tensors = Tensor | Sequence[Tensor]


def gradient(output: Tensors, inputs: Tensors, head: Tensors | None = None) -> Any:
    """Formulas for the gradient of `sum(output * head)` with respect to each of `inputs`. ::

        dy = te.placeholder(y.shape)
        da, db = te.gradient(y, [a, b], head=dy)
        backward = tw.build([a, b, dy, da, db])

    The results are ordinary tensors, which can be built, tuned and differentiated again. A branch that is not taken
    adds nothing, not even NaN, and ties in a minimum or a maximum share their gradient equally.

    :param output: A tensor of floats, or a list of them.
    :param inputs: Placeholders or stages of floats. A list gives a list, and one tensor gives one.
    :param head: The gradient of some loss with respect to `output`, and of its shape. By default it is all ones.
    """
    outputs, wanted = _floats(output, "the output"), _floats(inputs, "the input")
    heads = list(map(_ones_like, outputs)) if head is None else _floats(head, "the head")
    if len(heads) != len(outputs):
        raise DefinitionError(f"te.gradient needs a head for each of {len(outputs)} outputs, but got {len(heads)}")
    for own, its_head in zip(outputs, heads, strict=True):
        problem = f"the head {its_head.name!r} has shape {its_head.shape}, but {own.name!r} has {own.shape}"
        define.check_sizes(own.shape, its_head.shape, problem.__str__)
    found = gradients(zip(outputs, heads, strict=True), wanted)
    return found[0] if isinstance(inputs, Tensor) else found


def stop_gradient(x: Tensor) -> Tensor:
    """The same values, which `te.gradient` takes for constants."""
    if not isinstance(x, Tensor):
        raise DefinitionError(f"te.stop_gradient takes a whole tensor, not {x!r}")
    stopped: Tensor = define.compute(x.shape, lambda *i: x(*i), f"{x.name}.const", attrs={NO_GRADIENT: True})
    return stopped


def _floats(given: Any, what: str) -> list[Tensor]:
    tensors = list(given) if isinstance(given, list | tuple) else [given]
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise DefinitionError(f"te.gradient takes tensors, but {what} is {tensor!r:.80}")
        if not tensor.dtype.is_float:
            raise DefinitionError(f"{what} {tensor.name!r} is {tensor.dtype}, and only floats have gradients")
    return tensors


def _ones_like(tensor: Tensor) -> Tensor:
    ones: Tensor = define.compute(tensor.shape, lambda *_: const(1, tensor.dtype.arithmetic), "ones")
    return ones
