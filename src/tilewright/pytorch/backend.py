"""From the graphs that PyTorch traces to functions that call kernels."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._guards import TracingContext
from torch.fx import GraphModule, Node

from tilewright.pytorch.decompositions import decompositions
from tilewright.pytorch.options import Options
from tilewright.pytorch.stitching import stitched

Compiler = Callable[..., Callable[..., Any]]


def backend(
    module: GraphModule, inputs: Sequence[Any], *, mode: str | None = None, options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """What `torch.compile(module, backend="tilewright")` calls for each graph."""
    return lowered(module, inputs, partial(stitched, options=Options.of(mode, options)))


def lowered(module: GraphModule, inputs: Sequence[Any], compiler: Compiler) -> Callable[..., Any]:
    """`compiler` gets each graph of ATen operators, and the inputs that nothing keeps from being frozen."""

    def compile_graph(is_inference: bool, graph: GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
        made = compiler(graph, _weights(graph) if is_inference else ())

        def boxed(arguments: list[Any]) -> Any:
            return made(*arguments)

        boxed._boxed_call = True  # type: ignore[attr-defined]
        return boxed

    compiled: Callable[..., Any] = aot_autograd(
        fw_compiler=partial(compile_graph, False),
        inference_compiler=partial(compile_graph, True),
        partition_fn=min_cut_rematerialization_partition,
        decompositions=decompositions(),
    )(module, inputs)
    return compiled


def _weights(module: GraphModule) -> list[Node]:
    """The parameters and buffers that the graph does not change."""
    known, inputs = TracingContext.get().fw_metadata, module.graph.find_nodes(op="placeholder")
    if known is None or len(inputs) != len(known.input_info):  # Subclasses of tensors were taken apart.
        return []
    return [inputs[n] for n in known.static_input_indices if not known.input_info[n].mutates_data]
