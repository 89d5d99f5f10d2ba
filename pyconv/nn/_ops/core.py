"""Calls into pyconv's convolution and pooling functions, on channels-last views."""

from typing import Any

import pyconv
from pyconv._planning.elementwise import CORE_DTYPES
from pyconv.nn._ir.builder import Builder
from pyconv.nn._ir.tensor import Value, view_channels_last
from pyconv.nn.graph import Shape

CHANNELS_LAST_LAYOUTS = {3: "NWC", 4: "NHWC", 5: "NDHWC"}  # By the number of axes.


def get_core_function(name: str, ndim: int) -> Any:
    """Returns the function or class for inputs with `ndim` axes: ("max_pool", 4) gives `pyconv.max_pool2d`."""
    if ndim not in CHANNELS_LAST_LAYOUTS:
        raise ValueError(f"the input has {ndim - 2} spatial axes after batch and channels, expected 1 to 3")
    return getattr(pyconv, f"{name}{ndim - 2}d")


def has_core_dtype(x: Value) -> bool:
    """Returns whether the C kernels compute in the dtype of `x`."""
    return x.dtype in CORE_DTYPES


def emit_core_call(builder: Builder, name: str, x: Value, *args: Any, output_shape: Shape, **kwargs: Any) -> Value:
    """Calls the pyconv function `name` on an NCHW value. The output has the dtype of `x`."""
    function = get_core_function(name, x.ndim)
    layout = CHANNELS_LAST_LAYOUTS[x.ndim]
    out = builder.allocate_output(output_shape, x.dtype)
    x_view = view_channels_last(x)
    out_view = view_channels_last(out)
    if has_core_dtype(x):
        builder.call_core(function, x_view, *args, **kwargs, layout=layout, out=out_view)
    else:
        builder.call_and_store(out_view, function, x_view, *args, **kwargs, layout=layout)
    return out
