"""Builds one definition with open sizes once, and checks the kernel at several sizes."""

from contextlib import suppress
from random import Random
from unittest import mock

import numpy as np
import pytest
from property.checking import as_tuple, assert_same, expected, host, unless_refused
from property.definitions import Definition, random_inputs
from property.guarded import run_guarded
from property.interpreter import TooLong, interpret

import tilewright as tw
from tilewright import te
from tilewright.ir import Dag, const, index, substitute
from tilewright.program import link

CALLS = 5
STEPS = 6_000  # The interpreter gives up on a call after so many operations.
TILES = (2, 3, 4, 6, 8, 12, 16, 24, 32, 64)


def random_calls(rng, definition):
    """The variables' values in each call: the largest sizes, one size 0, one size 1, and sizes near whole tiles."""

    def near_a_tile(largest):
        tile = rng.choice([tile for tile in TILES if tile <= largest])
        return min(tile * rng.randint(1, largest // tile) + rng.choice((-1, 0, 0, 1)), largest)

    calls = [{name: near_a_tile(largest) for name, largest in definition.largest.items()} for _ in range(CALLS)]
    calls[0] = dict(definition.largest)
    for call, value in zip(calls[1:3], (0, 1), strict=True):
        call |= dict.fromkeys(rng.sample(list(call), rng.randint(1, len(call))), value)
    parameters = [name for name in definition.passed if name not in definition.largest]
    return [call | {name: rng.randint(-3, 4) for name in parameters} for call in rng.sample(calls, CALLS)]


def check_open(definition: Definition, schedule, calls, constants=(), vector_bytes=32, seed=0, target=None):
    """Returns how many calls were compared with the reference. `constants` are positions among the placeholders.

    On a `target` other than this CPU, only what the kernel returns is checked.
    """
    placeholders = Dag(definition.scope["tensors"]).inputs
    constants = {placeholders[n]: random_inputs(seed, [placeholders[n]])[0] for n in constants}
    cpu = host(vector_bytes, may_round=bool(definition.tolerance))
    with mock.patch.object(link, "artifact_maker", wraps=link.artifact_maker) as emit:
        kernel = tw.build(definition.tensors, schedule, target=target or cpu, constants=constants)
    function, compared = None if target else emit.call_args.args[0], 0
    for number, values in enumerate(calls):
        try:
            compared += _check_call(definition, kernel, function, constants, values, seed + number)
        except Exception as error:
            error.add_note(f"In the call with {values}")
            raise
    return compared


def _check_call(definition, kernel, function, constants, values, seed):
    if (arrays := _random_arrays(definition, values, constants, seed)) is None:
        return False
    numbers = [values[name] for name in definition.passed]
    arguments = numbers + [array for tensor, array in arrays.items() if tensor not in constants]
    fixed = _fixed(definition, values)
    try:
        sizes = kernel.sizes_for(arguments) if kernel.artifact.sizes else {}
    except tw.CallError:
        # A float that is a number may make a bad read vanish, as 0 does in min(x, 0) of bools.
        if fixed and all(_fixed(definition, values | {"scale": scale}) for scale in (0, 1)):
            raise
        with pytest.raises(tw.CallError):
            kernel(*arguments)
        return False

    # The code must stay inside its buffers even where the definition means nothing.
    artifact = kernel.artifact.at(sizes)
    boxes = [np.array(value, each.dtype.numpy) for value, each in zip(numbers, artifact.parameters, strict=False)]
    inputs = [*boxes, *arrays.values()]
    results, passed = {}, [sizes[each] for each in artifact.sizes]
    if function:
        results["the machine code"] = run_guarded(artifact, inputs, Random(seed), passed)
    if not fixed:
        return False
    outputs = unless_refused(kernel, *arguments)
    # A bad index into an empty stage has no element to be clamped to.
    reads_nothing = outputs is None and any(0 in each.shape for op in Dag(fixed).ops for each in op.outputs)
    if function and not (definition.tolerance or reads_nothing):  # The interpreter does not round as float32 does.
        with suppress(TooLong), np.errstate(all="ignore"):
            results["the loop IR"] = interpret(function, inputs, sizes, STEPS)
    wanted = unless_refused(tw.reference, fixed, *arrays.values())
    if outputs is None and _reads(fixed) < _reads(definition.scope["tensors"]):  # Numbers may fold a bad read away.
        wanted = None
    assert (outputs is None) == (wanted is None), "only one of the kernel and the reference refuses an index"
    if wanted is None:
        wanted = expected(fixed, arrays.values())
    else:
        wanted, results["the kernel"] = as_tuple(wanted), as_tuple(outputs)
    for what, found in results.items():
        assert_same(list(map(_with_identities_of, wanted, found)), wanted, what, definition.tolerance)
    return True


def _fixed(definition, values):
    with suppress(tw.DefinitionError):
        return Dag(definition.at({name: x for name, x in values.items() if name in definition.scope})).arguments


def _reads(tensors):
    return sum(len(formula.input_tensors) for op in Dag(tensors).ops for formula in op.formulas)


def _with_identities_of(wanted, found):
    """An index is stored in 64 bits if it is open, so an extreme over no steps is that type's limit."""
    if (found.dtype, wanted.dtype) != (np.int64, np.int32):
        return found
    return np.where(np.isin(found, [-(2**63), 2**63 - 1]), np.clip(found, -(2**31), 2**31 - 1), found)


def _random_arrays(definition, values, constants, seed):
    """One for each placeholder, or None if a shape would be negative."""
    sizes = {definition.scope[name]: const(values[name]) for name in definition.largest}
    placeholders = Dag(definition.scope["tensors"]).inputs
    shapes = [[int(substitute(index.as_index(extent), sizes)) for extent in each.shape] for each in placeholders]
    if any(extent < 0 for shape in shapes for extent in shape):
        return None
    fixed = [te.placeholder(shape, each.dtype, each.name) for shape, each in zip(shapes, placeholders, strict=True)]
    return dict(zip(placeholders, random_inputs(seed, fixed), strict=True)) | constants
