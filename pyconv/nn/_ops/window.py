"""Converts ONNX's window attributes, which convolution and pooling share, to pyconv's window geometry."""

from collections.abc import Sequence
from typing import Any

from pyconv._planning.geometry import Window, split_padding
from pyconv.nn.graph import Shape

type OptionalInts = Sequence[int] | None


def parse_windows(
    input_shape: Shape,
    kernel_shape: Sequence[int],
    *,
    auto_pad: str,
    dilations: OptionalInts,
    pads: OptionalInts,
    strides: OptionalInts,
) -> list[Window]:
    """Returns one window for each spatial axis of the NCHW `input_shape`."""
    rank = len(kernel_shape)
    if len(input_shape) != rank + 2:
        raise ValueError(f"the input has shape {input_shape}, expected {rank + 2} axes for a {rank}-D kernel")
    strides = strides or [1] * rank
    dilations = dilations or [1] * rank
    pads = pads or [0] * (2 * rank)
    if not len(strides) == len(dilations) == len(pads) / 2 == rank or min(*kernel_shape, *strides, *dilations) < 1:
        raise ValueError(
            f"kernel_shape={kernel_shape}, strides={strides}, dilations={dilations} and pads={pads} are invalid; "
            f"expected {rank} positive values in each of the first three, and {2 * rank} pads"
        )
    windows = [
        Window(kernel, stride=strides[axis], dilation=dilations[axis], before=pads[axis], after=pads[rank + axis])
        for axis, kernel in enumerate(kernel_shape)
    ]
    if auto_pad in ("NOTSET", "VALID"):
        return windows
    if auto_pad not in ("SAME_UPPER", "SAME_LOWER"):
        raise ValueError(f"auto_pad is {auto_pad!r}, expected 'NOTSET', 'VALID', 'SAME_UPPER' or 'SAME_LOWER'")
    return [
        apply_total_padding(window, window.get_total_padding("same", size), auto_pad)
        for window, size in zip(windows, input_shape[2:], strict=True)
    ]


def apply_total_padding(window: Window, total: int, auto_pad: str) -> Window:
    """Splits `total` between both sides. A negative total, which ConvTranspose can have, goes entirely after."""
    before, _ = split_padding(max(0, total), extra_before=auto_pad != "SAME_UPPER")
    return window.with_padding(before, total - before)


def get_output_sizes(input_shape: Shape, windows: Sequence[Window], *, ceil_mode: bool = False) -> Shape:
    """Returns the spatial sizes of the output for the NCHW `input_shape`."""
    sizes = tuple(
        window.get_output_size(size, ceil_mode=ceil_mode) for window, size in zip(windows, input_shape[2:], strict=True)
    )
    if min(sizes) < 1:
        spans = tuple(window.span for window in windows)
        raise ValueError(f"no window fits: the kernel spans {spans}, and the input has spatial size {input_shape[2:]}")
    return sizes


def make_window_options(windows: Sequence[Window]) -> dict[str, Any]:
    """Returns the `stride`, `padding` and `dilation` arguments of pyconv's functions."""
    return {
        "stride": tuple(window.stride for window in windows),
        "padding": tuple(window.padding for window in windows),
        "dilation": tuple(window.dilation for window in windows),
    }
