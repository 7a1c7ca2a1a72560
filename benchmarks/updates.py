"""How the cost of concatenations and scatters grows with their size."""

import time

import numpy as np
from onnx import helper

import tilewright as tw
from tilewright.records.timing import format_seconds
from tilewright.target import resolve_target

RANDOM = np.random.default_rng(0)


def measured(operator: str, feed: dict[str, np.ndarray]) -> tuple[float, float]:
    """The seconds to load and build a model of one node, and the least that a call from Python takes."""
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in feed.items()
    ]
    node = helper.make_node(operator, list(feed), ["y"], axis=0)
    model = helper.make_model(helper.make_graph([node], "one", inputs, [helper.make_empty_tensor_value_info("y")]))
    start = time.perf_counter()
    kernel = tw.build(tw.load_onnx(model), "default")
    building, out, calls = time.perf_counter() - start, kernel(*feed.values()), []
    for _ in range(200):
        start = time.perf_counter()
        kernel(*feed.values(), out=out)
        calls.append(time.perf_counter() - start)
    return building, min(calls)


def concatenation(parts: int) -> tuple[float, float]:
    return measured("Concat", {f"x{n}": RANDOM.random((4, 50), "float32") for n in range(parts)})


def scatter(updates: int) -> tuple[float, float]:
    data, values = RANDOM.random(10 * updates, "float32"), RANDOM.random(updates, "float32")
    return measured("ScatterElements", {"x": data, "i": RANDOM.integers(len(data), size=updates), "u": values})


def main() -> None:
    print(resolve_target())
    concatenation(2)  # The first build also loads LLVM and the runtime.
    for measure, sizes in ((concatenation, (30, 300, 3000)), (scatter, (1000, 10_000, 100_000))):
        for size in sizes:
            building, call = measure(size)
            print(f"{measure.__name__} of {size}: {format_seconds(building)} to build, {format_seconds(call)} a call")


if __name__ == "__main__":
    main()
