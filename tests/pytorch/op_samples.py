"""PyTorch's own samples of its operators, compiled and compared with eager mode.

    PYTHONPATH=tests python -m pytorch.op_samples [--dtypes float32 int64] [--gradients] [NAME ...]

It takes every operator of which Tilewright compiles any part. An operator's samples share one graph.
"""

import argparse
import sys
import warnings
from functools import partial
from itertools import islice

import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from tilewright.aten.regions import Division
from tilewright.aten.registry import CONVERTERS
from tilewright.pytorch.decompositions import decompositions
from tilewright.pytorch.options import Options
from tilewright.pytorch.stitching import stitched

UNDEFINED = ("empty", "new_empty", "resize", "sparse")  # Their elements may be anything, or tracing them crashes.

loose = set()


def outcome(op, flat, structure, places, wants_gradients, *tensors):
    given = dict(zip(places, tensors, strict=True))
    first, arguments, named = tree_unflatten([given.get(n, each) for n, each in enumerate(flat)], structure)
    results = [each for each in tree_leaves(op(first, *arguments, **named)) if isinstance(each, torch.Tensor)]
    if wants_gradients and (varying := [each for each in results if each.requires_grad]):
        heads = [torch.arange(x.numel()).cos().reshape(x.shape).to(x.dtype) for x in varying]
        gradients = torch.autograd.grad(varying, [x for x in tensors if x.requires_grad], heads, allow_unused=True)
        results += [each for each in gradients if each is not None]
    return [each.detach() for each in results]


def compare(op, dtype, most, wants_gradients=False):
    """How many of its samples ran in kernels, and the operators in those."""
    calls, inputs = [], []
    torch.manual_seed(0)
    for sample in islice(op.sample_inputs("cpu", dtype, requires_grad=wants_gradients), most):
        flat, structure = tree_flatten((sample.input, sample.args, sample.kwargs))
        places = [n for n, each in enumerate(flat) if isinstance(each, torch.Tensor)]
        call, tensors = partial(outcome, op, flat, structure, places, wants_gradients), [flat[n] for n in places]
        if (alone := traced(call, tensors)) and Division(alone.graph).regions:
            calls.append((call, slice(len(inputs), len(inputs) + len(tensors))))
            inputs += tensors
    if not calls:
        return 0, set()

    def together(*tensors):
        return [call(*tensors[part]) for call, part in calls]

    module = traced(together, inputs)
    with torch.no_grad():
        found = tree_leaves(stitched(module, (), Options())(*inputs))
        decomposed = tree_leaves(module(*inputs))
    tolerance = {"rtol": 2e-4, "atol": 1e-4} if dtype == torch.float32 else {}
    for ours, theirs, parts in zip(found, tree_leaves(together(*inputs)), decomposed, strict=True):
        try:
            torch.testing.assert_close(ours, theirs, equal_nan=True, **tolerance)
        except AssertionError:  # PyTorch's decomposition may round otherwise than its own kernel.
            torch.testing.assert_close(ours, parts, equal_nan=True, **tolerance)
            loose.add(f"{op.full_name}:{dtype}")
    regions = Division(module.graph).regions.values()
    return len(calls), {node.target for region in regions for node in region.nodes} & set(CONVERTERS)


def traced(function, tensors):
    """None unless it is a pure function that PyTorch can run and trace."""

    def functional(*given):
        return function(*given)

    try:
        function(*tensors)
        module = make_fx(functional, tracing_mode="fake")(*tensors)
        with torch.no_grad():
            pure = torch.func.functionalize(module)
            module = make_fx(pure, decompositions(), "fake", _allow_non_fake_inputs=True)(
                *[x.detach() for x in tensors]
            )
    except Exception:
        return None
    module.graph.eliminate_dead_code()
    module.recompile()
    targets = [node.target for node in module.graph.nodes if isinstance(node.target, torch._ops.OpOverload)]
    is_random = any(torch.Tag.nondeterministic_seeded in each.tags for each in set(targets) - set(CONVERTERS))
    return None if is_random or any(each._schema.is_mutable for each in targets) else module


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--dtypes", nargs="+", default=["float32"])
    parser.add_argument("--samples", type=int, default=1000, help="the most of each operator")
    parser.add_argument("--gradients", action="store_true")
    parser.add_argument("--share", type=int, nargs=2, default=(0, 1), metavar=("N", "OF"))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    chosen = [op for op in op_db if op.name in options.names or not (options.names or op.name.startswith(UNDEFINED))]
    samples, passed, failed, covered = 0, set(), [], set()
    for op in chosen[options.share[0] :: options.share[1]]:
        for dtype in (getattr(torch, name) for name in options.dtypes):
            if dtype not in (op.supported_backward_dtypes if options.gradients else op.supported_dtypes)("cpu"):
                continue
            print(f"\r{op.full_name:60}", end="", file=sys.stderr, flush=True)
            try:
                count, targets = compare(op, dtype, options.samples, options.gradients)
            except Exception as error:
                print(f"\n{op.full_name}, {dtype}: {error!r:.400}", flush=True)
                failed.append(op.full_name)
            else:
                samples, covered = samples + count, covered | targets
                passed.update([op.full_name] * bool(count))
    print(f"\n{samples} samples of {len(passed)} operators agree. Failed: {failed or 'none'}")
    print("Only as PyTorch's decompositions do:", *sorted(loose) or ["none"])
    print("Not reached:", *sorted(map(str, set(CONVERTERS) - covered)))
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
