"""`tw.build`. It measures nothing."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from tilewright.api.builder import Builder, Path, Wanted, compiling
from tilewright.api.variants import Deferred, ModelVariants, Variants
from tilewright.errors import CallError
from tilewright.frontend import Model
from tilewright.ir import Dag, Expr, Tensor
from tilewright.ir import dtype as dt
from tilewright.machine import Target
from tilewright.runtime import Kernel
from tilewright.target import resolve_target

if TYPE_CHECKING:  # A model whose kernel is in the cache needs none of the compiler.
    from tilewright.api.definition import Definition
    from tilewright.graph.layout.stages import Wish

Computation = Sequence[Tensor | Expr] | Model
#: A computation together with its constants.
Defined: TypeAlias = "Definition | Model"


@compiling()
def build(
    tensors: Computation,
    schedule: Wanted = None,
    *,
    db: Path | None = None,
    target: str | Target | None = None,
    threads: int | None = None,
    precision: str | None = None,
    constants: Mapping[Tensor, Any] | None = None,
    layouts: Wish = "auto",
) -> Any:
    """Compile a computation to native code. Nothing is measured, and the code is kept in the cache on disk.

    ::

        kernel = tw.build([a, b, c])
        z = kernel(x, y)

    :param tensors: A model from `tw.load_onnx`, or a list of tensors. The list's placeholders are the inputs, in
        order, and its other tensors the outputs. A `te.var` in it is a number that each call passes.
    :param schedule: How the loops are arranged. With None, each task takes its best record for this machine, and
        else its default schedule. "default" ignores the records, and "naive" is the definition's plain serial loops.
        A `Schedule` or a `ProgramSchedule` is used as it stands now: changing it later does not change the kernel.
    :param db: The file of records. By default it is `$TILEWRIGHT_DB`, and else one in the user's data folder.
    :param target: What to compile for, such as "llvm", "cuda" or a `Target`. By default it is this machine's CPU.
    :param threads: How many threads the kernel uses on a CPU. By default, one for each core that the process may use.
    :param precision: "bfloat16" lets matrix products and convolutions round their operands to that type, where the
        target then computes them faster, and so does "tf32". Sums stay in float32. By default nothing is rounded.
    :param constants: Arrays for some of the placeholders, as in `{b: y}`. These are no longer arguments: they are
        copied or repacked once, now. Records depend on which they are, so give `tw.tune` the same ones.
        A model's constants are its initializers.
    :param layouts: The order of the dimensions of the tensors between layers. "auto" chooses by estimated time.
        "defined", "channels_first" or "channels_last" applies to all nodes. A dict gives some nodes, by name,
        one of those three or an order of their dimensions.
    :return: A `Kernel`, which serves every value of any open sizes. Where some must be numbers, as on "cuda", it is an
        object that is called like one, and compiles at the first call with each. `specialize(*inputs)` gives the
        `Kernel` for one shape.
    """
    builder = Builder.checked(resolve_target(target, threads, precision), None, db, schedule, layouts)
    return kernel_of(define(tensors, constants), builder)


def define(tensors: Computation, constants: object) -> Defined:
    """The door through which a user's constants come."""
    if isinstance(tensors, Model):
        if constants:
            raise CallError("constants= is for lists of tensors; a model's constants are its initializers")
        return tensors
    from tilewright.api.definition import Definition
    from tilewright.ir.symbolic import Signature

    signature = Signature(tensors)
    if constants is None:
        constants = {}
    if not isinstance(constants, Mapping):
        raise CallError(f"constants must map placeholders to arrays, as in {{b: y}}, not be {type(constants).__name__}")
    check_placeholders(constants, signature.dag)
    for size in signature.dag.sizes:
        if size.dtype != dt.INDEX and size not in signature.boxes:
            raise CallError(f"nothing gives {size.name!r}; list it among the tensors and pass its value")
    return Definition.of_signature(signature, constants)


def kernel_of(defined: Defined, builder: Builder, built: Kernel | None = None) -> Any:
    """What `build` returns. If the code is `built` already, it only gets what serves the calls that it cannot."""
    if isinstance(defined, Model):
        variants: Variants = ModelVariants(defined, builder)
    elif defined.dag.sizes:
        from tilewright.api.specializing import DefinitionVariants

        variants = DefinitionVariants(defined, builder)
    else:
        return built or builder.kernel(defined)
    if (kernel := built or variants.most_open()) is None:
        return Deferred(variants)
    if kernel.artifact.sizes or kernel.artifact.findings or variants.optional_inputs:
        variants.let_go()
        kernel.variants = variants
    return variants.with_way_out(kernel)


def check_placeholders(constants: Iterable[Any], dag: Dag) -> list[Tensor]:
    inputs, listed = set(dag.inputs), list(constants)
    for tensor in listed:
        if not isinstance(tensor, Tensor) or tensor not in inputs:
            raise CallError(f"the constant {tensor!r} is not one of the placeholders in the list of tensors")
    return listed
