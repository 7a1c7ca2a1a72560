import sys
from concurrent.futures import ThreadPoolExecutor

from tilewright.ir import const
from tilewright.ir.dtype import DType


def test_threads_that_make_equal_expressions_get_the_same_nodes():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            made = list(pool.map(lambda _: [const(n + 0.25, DType("float64")) for n in range(20_000)], range(4)))
    finally:
        sys.setswitchinterval(interval)
    assert all(len(set(map(id, nodes))) == 1 for nodes in zip(*made, strict=True))
