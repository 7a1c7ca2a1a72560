"""Grey-scale dilation: a convolution with a maximum for its sum and a sum for its product."""

from collections.abc import Callable
from typing import Any

from tilewright.adapter import Expr
from tilewright.legacy.te import operation
from tilewright.legacy.te.operation import reduce_axis, stage
from tilewright.legacy.topi.windows import Sliding
from tilewright.te import Tensor


def _dilation(layout: str, name: str) -> Callable[..., Tensor]:
    def dilation(
        input: Tensor, filter: Tensor, stride: Any, padding: Any, dilations: Any, out_dtype: Any = None
    ) -> Tensor:
        order, dtype = layout[1:], out_dtype or input.dtype
        sizes = dict(zip(order, filter.shape, strict=True))
        window = Sliding(input, layout, {d: sizes[d] for d in "HW"}, stride, padding, dilations, "pad_temp")
        taps = {"H": reduce_axis((0, sizes["H"]), "ry"), "W": reduce_axis((0, sizes["W"]), "rx")}

        def element(*i: Expr) -> Any:
            at = dict(zip(layout, i, strict=True))
            offset = filter(*(taps.get(d, at["C"]) for d in order))
            return operation.max(window.read(at, taps).astype(dtype) + offset.astype(dtype), list(taps.values()))

        return stage([window.sizes[d] for d in layout], element, "compute", name)

    return dilation


dilation2d_nchw, dilation2d_nhwc = _dilation("NCHW", "dilation2d_nchw"), _dilation("NHWC", "dilation2d_nhwc")
