"""Convolutions with the stages and loops of TVM's, on which its logs depend. A layout is a string of letters."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tilewright import ops, te
from tilewright.ir import Expr, Tensor
from tilewright.ir import dtype as dt
from tilewright.ir.dtype import DType
from tilewright.legacy.error import ArgumentError
from tilewright.legacy.te import operation
from tilewright.legacy.te.operation import compute, reduce_axis, stage
from tilewright.legacy.topi.nn.utils import get_pad_tuple, per_dimension
from tilewright.legacy.topi.transform import renamed


def pad(
    data: Tensor,
    pad_before: Sequence[Any],
    pad_after: Sequence[Any] | None = None,
    pad_value: Any = 0.0,
    name: str = "PadInput",
    attrs: Mapping[str, Any] | None = None,
) -> Tensor:
    widths = list(zip(pad_before, pad_after or pad_before, strict=True))
    padded = renamed(ops.pad(data, widths, pad_value, name=name), name, "injective,pad", "i")
    padded.op.attrs = dict(attrs or {})
    return padded


def dilate(data: Tensor, strides: Sequence[int], dilation_value: Any = 0.0, name: str = "DilatedInput") -> Tensor:
    def element(*i: Expr) -> Expr:
        pairs = list(zip(i, strides, strict=True))
        value = data(*(position // stride for position, stride in pairs))
        on_grid = te.all(*(position % stride == 0 for position, stride in pairs))
        return te.if_then_else(on_grid, value, te.cast(dilation_value, data.dtype))

    shape = [(size - 1) * stride + 1 for size, stride in zip(data.shape, strides, strict=True)]
    result: Tensor = compute(shape, element, name, "injective,dilate")
    return result


class Sliding:
    """The padded input of a convolution, and the window that slides over it."""

    def __init__(
        self, data: Tensor, layout: str, taps: Mapping[str, Any], stride: Any, padding: Any, dilation: Any, name: str
    ) -> None:
        if data.ndim != len(layout):
            raise ArgumentError(f"the layout {layout} does not fit {data}")
        space = [letter for letter in layout if letter in taps]
        self._layout = layout
        self._strides = dict(zip(space, per_dimension(stride, len(space)), strict=True))
        self._dilations = dict(zip(space, per_dimension(dilation, len(space)), strict=True))
        reach = {d: (taps[d] - 1) * self._dilations[d] + 1 for d in space}
        edges = get_pad_tuple(padding, list(reach.values()))
        before, after = (dict(zip(space, side, strict=False)) for side in (edges, edges[len(space) :]))
        self._padded = pad(data, [before.get(d, 0) for d in layout], [after.get(d, 0) for d in layout], name=name)
        self.sizes = dict(zip(layout, self._padded.shape, strict=True))
        self.sizes |= {d: (self.sizes[d] - reach[d]) // self._strides[d] + 1 for d in space}

    def read(self, at: Mapping[str, Any], taps: Mapping[str, Any]) -> Expr:
        moved = {d: at[d] * stride + taps[d] * self._dilations[d] for d, stride in self._strides.items()}
        return self._padded(*(moved.get(d, at[d]) for d in self._layout))


def _convolve(
    data: Tensor,
    kernel: Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    layout: str,
    kernel_layout: str,
    out_dtype: Any,
    layout_free: bool = False,
) -> Tensor:
    space = [letter for letter in layout if letter not in "NC"]
    first = layout.index("C") < layout.index(space[0])
    kernel_layout = kernel_layout or ("OI" + "".join(space) if first else "".join(space) + "IO")
    if kernel.ndim != len(kernel_layout):
        raise ArgumentError(f"the layout {kernel_layout} does not fit {kernel}")
    sizes, dtype = dict(zip(kernel_layout, kernel.shape, strict=True)), out_dtype or data.dtype
    window = Sliding(data, layout, {d: sizes[d] for d in space}, stride, padding, dilation, "pad_temp")
    sizes["I"] = window.sizes["C"] // groups
    letters = dict(zip(space, "yxz", strict=False)) | {"N": "n", "C": "f"}
    taps = {d: reduce_axis((0, sizes[d]), f"r{letters[d]}") for d in space} | {"I": reduce_axis((0, sizes["I"]), "rc")}
    order = ["W", "H", "I"] if layout == "HWCN" else ["I", *space] if first else [*space, "I"]

    def element(*i: Expr) -> Any:
        at = dict(zip(layout, i, strict=True))
        channel = at["C"] // (sizes["O"] // groups) * sizes["I"] + taps["I"] if groups > 1 else taps["I"]
        weight = kernel(*(taps.get(d, at["C"]) for d in kernel_layout))
        product = window.read(at | {"C": channel}, taps).astype(dtype) * weight.astype(dtype)
        return operation.sum(product, [taps[d] for d in order])

    name = f"{'group_' * (groups > 1)}conv{len(space)}d_{layout.lower()}"
    shape = [sizes["O"] if d == "C" else window.sizes[d] for d in layout]
    attrs = {"layout_free_placeholders": [kernel]} if layout_free else {}
    result: Tensor = compute(shape, element, name, name, attrs, [letters[d] * 2 for d in layout])
    return result


def _plain(layout: str, default_dtype: DType | None = None) -> Callable[..., Tensor]:
    def conv(Input: Tensor, Filter: Tensor, stride: Any, padding: Any, dilation: Any, out_dtype: Any = "") -> Tensor:
        dtype = default_dtype if out_dtype == "" else out_dtype
        return _convolve(Input, Filter, stride, padding, dilation, 1, layout, "", dtype, layout == "NHWC")

    return conv


def _grouped(layout: str, default_dtype: DType | None = None) -> Callable[..., Tensor]:
    def conv(
        Input: Tensor, Filter: Tensor, stride: Any, padding: Any, dilation: Any, groups: Any = 1, out_dtype: Any = ""
    ) -> Tensor:
        if isinstance(groups, str):  # In TVM 0.8, conv3d has no `groups`.
            groups, out_dtype = 1, groups
        dtype = default_dtype if out_dtype == "" else out_dtype
        return _convolve(Input, Filter, stride, padding, dilation, groups, layout, "", dtype)

    return conv


def _line(layout: str) -> Callable[..., Tensor]:
    return lambda data, kernel, strides=1, padding="VALID", dilation=1, out_dtype=None: conv1d(
        data, kernel, strides, padding, dilation, 1, layout, "", out_dtype
    )


conv1d_ncw, conv1d_nwc = _line("NCW"), _line("NWC")
conv2d_nchw, conv2d_nhwc, conv2d_hwcn = _plain("NCHW"), _plain("NHWC", dt.FLOAT32), _plain("HWCN")
group_conv2d_nchw, group_conv2d_nhwc = _grouped("NCHW"), _grouped("NHWC")
conv3d_ncdhw, conv3d_ndhwc = _grouped("NCDHW"), _grouped("NDHWC", dt.FLOAT32)


def target_conv2d_nchw(
    data: Tensor, kernel: Tensor, strides: Any, padding: Any, dilation: Any, out_dtype: Any = "float32"
) -> Tensor:
    """`conv2d_nchw` with the parameters that it has in `topi.cuda` and `topi.x86`."""
    return conv2d_nchw(data, kernel, strides, padding, dilation, out_dtype)


def conv1d(
    data: Tensor,
    kernel: Tensor,
    strides: Any = 1,
    padding: Any = "VALID",
    dilation: Any = 1,
    groups: int = 1,
    data_layout: str = "NCW",
    kernel_layout: str = "",
    out_dtype: Any = None,
) -> Tensor:
    return _convolve(data, kernel, strides, padding, dilation, groups, data_layout, kernel_layout, out_dtype)


def conv2d(
    input: Tensor,
    filter: Tensor,
    strides: Any,
    padding: Any,
    dilation: Any,
    data_layout: str = "NCHW",
    kernel_layout: str = "",
    out_dtype: Any = None,
    layout: str | None = None,
) -> Tensor:
    if kernel_layout and not kernel_layout.isupper():  # In TVM 0.8, `out_dtype` comes here.
        kernel_layout, out_dtype = "", kernel_layout
    return _convolve(input, filter, strides, padding, dilation, 1, layout or data_layout, kernel_layout, out_dtype)


def _depthwise(
    data: Tensor, kernel: Tensor, stride: Any, padding: Any, dilation: Any, layout: str, order: str, out_dtype: Any
) -> Tensor:
    """In the kernel's `order`, O is the input channel and I the multiplier."""
    sizes, dtype = dict(zip(order, kernel.shape, strict=True)), out_dtype or data.dtype
    window = Sliding(data, layout, {d: sizes[d] for d in "HW"}, stride, padding, dilation, "PaddedInput")
    taps = {"H": reduce_axis((0, sizes["H"]), "di"), "W": reduce_axis((0, sizes["W"]), "dj")}

    def element(*i: Expr) -> Any:
        at = dict(zip(layout, i, strict=True))
        inner = {**taps, "O": at["C"] // sizes["I"], "I": at["C"] % sizes["I"]}
        weight = kernel(*(inner[d] for d in order)).astype(dtype)
        return operation.sum(window.read(at | {"C": inner["O"]}, taps).astype(dtype) * weight, list(taps.values()))

    shape = [window.sizes[d] * (sizes["I"] if d == "C" else 1) for d in layout]
    axes = "b c i j" if layout == "NCHW" else "b i j c"
    return stage(shape, element, "DepthwiseConv2d", f"depthwise_conv2d_{layout.lower()}", axes)


def depthwise_conv2d_nchw(
    Input: Tensor, Filter: Tensor, stride: Any, padding: Any, dilation: Any, out_dtype: Any = None
) -> Tensor:
    return _depthwise(Input, Filter, stride, padding, dilation, "NCHW", "OIHW", out_dtype)


def depthwise_conv2d_nhwc(
    Input: Tensor,
    Filter: Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    kernel_layout: str = "HWOI",
    out_dtype: Any = None,
) -> Tensor:
    if not kernel_layout.isupper():  # In TVM 0.8, `out_dtype` comes here.
        kernel_layout, out_dtype = "HWOI", kernel_layout
    return _depthwise(Input, Filter, stride, padding, dilation, "NHWC", kernel_layout, out_dtype)


def conv2d_transpose_nchw(
    Input: Tensor, Filter: Tensor, strides: Any, padding: Any, out_dtype: Any, output_padding: Any
) -> Tensor:
    (channels, outputs, rows, columns), dtype = Filter.shape, out_dtype or Input.dtype
    top, left, bottom, right = get_pad_tuple(padding, (rows, columns))
    below, beside = per_dimension(output_padding, 2)
    spread = dilate(Input, [1, 1, *per_dimension(strides, 2)], name="data_dilate")
    before = [0, 0, rows - 1 - top, columns - 1 - left]
    padded = pad(spread, before, [0, 0, rows - 1 - bottom + below, columns - 1 - right + beside], name="data_pad")
    flipped = compute(
        (outputs, channels, rows, columns),
        lambda o, i, h, w: Filter[i, o, rows - 1 - h, columns - 1 - w],
        "kernel_transform",
    )
    dc, dh, dw = reduce_axis((0, channels), "dc"), reduce_axis((0, rows), "dh"), reduce_axis((0, columns), "dw")

    def element(b: Expr, c: Expr, h: Expr, w: Expr) -> Any:
        product = padded[b, dc, h + dh, w + dw].astype(dtype) * flipped[c, dc, dh, dw].astype(dtype)
        return operation.sum(product, [dc, dh, dw])

    shape = (Input.shape[0], outputs, padded.shape[2] - rows + 1, padded.shape[3] - columns + 1)
    return stage(shape, element, "compute", "conv2d_transpose_nchw")
