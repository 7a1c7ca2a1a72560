"""The row for causal attention over a long text."""

from functools import partial

import tilewright as tw
from suite.case import aligned, check, random_arrays
from suite.findings import Effort, Finding
from suite.sessions import THREADS
from suite.turns import race
from tilewright import ops, te

HEADS, WIDTH = 12, 64


def causal(length: int, effort: Effort) -> list[Finding]:
    import torch

    torch.set_num_threads(THREADS)
    arrays = [aligned(2 * array) for array in random_arrays(*[(1, HEADS, length, WIDTH)] * 3)]
    fused = partial(torch.nn.functional.scaled_dot_product_attention, *map(torch.from_numpy, arrays), is_causal=True)
    calls, expected = {"PyTorch": fused}, fused().numpy()
    for who, size in {"fixed length": length, "open length": te.var("length")}.items():
        operands = [te.placeholder((1, HEADS, size, WIDTH), name=name) for name in "QKV"]
        calls[who] = partial(tw.build([*operands, ops.attention(*operands, causal=True)], "default"), *arrays)
        check(who, calls[who](), expected)
    timed = race(calls, effort.choose(11, 2))
    return [Finding("a call", "PyTorch", timed.samples, timed.busy_cores)]
