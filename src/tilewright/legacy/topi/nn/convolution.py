"""Convolutions with the stages and loops of TVM's, on which its logs depend. A layout is a string of letters."""

from collections.abc import Callable
from typing import Any

from tilewright.adapter import Expr
from tilewright.legacy.error import ArgumentError
from tilewright.legacy.te import operation
from tilewright.legacy.te.operation import compute, reduce_axis, stage
from tilewright.legacy.topi.windows import Sliding, dilate, get_pad_tuple, pad, per_dimension
from tilewright.te import Tensor


def _convolve(
    data: Tensor,
    kernel: Tensor,
    strides: Any = 1,
    padding: Any = "VALID",
    dilation: Any = 1,
    groups: int = 1,
    data_layout: str = "NCW",
    kernel_layout: str = "",
    out_dtype: Any = None,
    layout_free: bool = False,
) -> Any:
    """In any number of dimensions, with the parameters of TVM's `conv1d`."""
    space = [letter for letter in data_layout if letter not in "NC"]
    channels_first = data_layout.index("C") < data_layout.index(space[0])
    kernel_layout = kernel_layout or ("OI" + "".join(space) if channels_first else "".join(space) + "IO")
    if kernel.ndim != len(kernel_layout):
        raise ArgumentError(f"the layout {kernel_layout} does not fit {kernel}")
    sizes, dtype = dict(zip(kernel_layout, kernel.shape, strict=True)), out_dtype or data.dtype
    window = Sliding(data, data_layout, {d: sizes[d] for d in space}, strides, padding, dilation, "pad_temp")
    sizes["I"] = window.sizes["C"] // groups
    letters = dict(zip(space, "yxz", strict=False)) | {"N": "n", "C": "f"}
    taps = {d: reduce_axis((0, sizes[d]), f"r{letters[d]}") for d in space} | {"I": reduce_axis((0, sizes["I"]), "rc")}
    order = ["I", *space] if channels_first else [*space, "I"]
    if data_layout == "HWCN":
        order = ["W", "H", "I"]

    def element(*i: Expr) -> Any:
        at = dict(zip(data_layout, i, strict=True))
        channel = at["C"] // (sizes["O"] // groups) * sizes["I"] + taps["I"] if groups > 1 else taps["I"]
        weight = kernel(*(taps.get(d, at["C"]) for d in kernel_layout))
        product = window.read(at | {"C": channel}, taps).astype(dtype) * weight.astype(dtype)
        return operation.sum(product, [taps[d] for d in order])

    name = f"{'group_' if groups > 1 else ''}conv{len(space)}d_{data_layout.lower()}"
    shape = [sizes["O"] if d == "C" else window.sizes[d] for d in data_layout]
    attrs = {"layout_free_placeholders": [kernel]} if layout_free else {}
    return compute(shape, element, name, name, attrs, [letters[d] * 2 for d in data_layout])


def _plain(layout: str, usual: str | None = None) -> Callable[..., Tensor]:
    def conv(Input: Tensor, Filter: Tensor, stride: Any, padding: Any, dilation: Any, out_dtype: Any = usual) -> Any:
        return _convolve(Input, Filter, stride, padding, dilation, 1, layout, "", out_dtype, layout == "NHWC")

    return conv


def _grouped(layout: str, usual: str | None = None) -> Callable[..., Tensor]:
    def conv(
        Input: Tensor, Filter: Tensor, stride: Any, padding: Any, dilation: Any, groups: Any = 1, out_dtype: Any = usual
    ) -> Any:
        if isinstance(groups, str):  # In TVM 0.8, conv3d has no `groups`.
            groups, out_dtype = 1, groups
        return _convolve(Input, Filter, stride, padding, dilation, groups, layout, "", out_dtype)

    return conv


def _line(layout: str) -> Callable[..., Tensor]:
    return lambda data, kernel, strides=1, padding="VALID", dilation=1, out_dtype=None: _convolve(
        data, kernel, strides, padding, dilation, 1, layout, "", out_dtype
    )


conv1d, conv1d_ncw, conv1d_nwc = _convolve, _line("NCW"), _line("NWC")
conv2d_nchw, conv2d_nhwc, conv2d_hwcn = _plain("NCHW"), _plain("NHWC", "float32"), _plain("HWCN")
group_conv2d_nchw, group_conv2d_nhwc = _grouped("NCHW"), _grouped("NHWC")
conv3d_ncdhw, conv3d_ndhwc = _grouped("NCDHW"), _grouped("NDHWC", "float32")


def target_conv2d_nchw(
    data: Tensor, kernel: Tensor, strides: Any, padding: Any, dilation: Any, out_dtype: Any = "float32"
) -> Tensor:
    """`conv2d_nchw` with the parameters that it has in `topi.cuda` and `topi.x86`."""
    return conv2d_nchw(data, kernel, strides, padding, dilation, out_dtype)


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
) -> Any:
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
    swapped = (outputs, channels, rows, columns)
    flipped = stage(swapped, lambda o, i, h, w: Filter[i, o, rows - 1 - h, columns - 1 - w], "kernel_transform")
    dc, dh, dw = reduce_axis((0, channels), "dc"), reduce_axis((0, rows), "dh"), reduce_axis((0, columns), "dw")

    def element(b: Expr, c: Expr, h: Expr, w: Expr) -> Any:
        product = padded[b, dc, h + dh, w + dw].astype(dtype) * flipped[c, dc, dh, dw].astype(dtype)
        return operation.sum(product, [dc, dh, dw])

    shape = (Input.shape[0], outputs, padded.shape[2] - rows + 1, padded.shape[3] - columns + 1)
    return stage(shape, element, "compute", "conv2d_transpose_nchw")
