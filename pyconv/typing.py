"""The types of pyconv's options, for annotating the variables and parameters that hold them.

>>> from pyconv.typing import PaddingMode
>>> mode: PaddingMode = "reflect"
>>> pyconv.conv1d([1, 2, 3], [1], padding=1, padding_mode=mode)
array([2., 1., 2., 3., 2.])
"""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

from numpy.typing import ArrayLike, NDArray

__all__ = [
    "Activation",
    "ActivationName",
    "Algorithm",
    "Array",
    "GradientName",
    "GradientNames",
    "GradientOutputs",
    "Layout",
    "Layout1d",
    "Layout2d",
    "Layout3d",
    "MaxPoolOutputs",
    "OutputSize",
    "Padding",
    "PaddingMode",
    "PaddingName",
    "PerAxis",
    "Precision",
]

# These three list their values in the order of the enums in pyconv.h.
type PaddingMode = Literal["zeros", "reflect", "symmetric", "replicate", "circular"]
type Algorithm = Literal["auto", "direct", "im2col", "pointwise", "depthwise", "winograd", "fft"]
type Precision = Literal["highest", "high"]

type ActivationName = Literal[
    "relu",
    "relu6",
    "leaky_relu",
    "elu",
    "sigmoid",
    "hardsigmoid",
    "tanh",
    "silu",
    "hardswish",
    "gelu",
    "gelu_tanh",
    "mish",
]
type Activation = (
    ActivationName
    | tuple[Literal["leaky_relu"], ArrayLike]
    | tuple[Literal["elu"], float]
    | tuple[Literal["clip", "hardsigmoid"], float, float]
)
"""A name, or a name with its parameters."""

# Channels first, then channels last.
type Layout1d = Literal["NCW", "NWC"]
type Layout2d = Literal["NCHW", "NHWC"]
type Layout3d = Literal["NCDHW", "NDHWC"]
type Layout = Layout1d | Layout2d | Layout3d

type PaddingName = Literal["valid", "same", "full"]
type Padding = PaddingName | int | Sequence[int | Sequence[int]]
"""A name, one size for all axes, or a size or a (before, after) pair per spatial axis."""

type PerAxis = int | Sequence[int]
"""One value for all spatial axes, or one per axis."""

type OutputSize = int | Sequence[int | None]
"""The `output_size` of adaptive pooling. None keeps the size of an axis."""

type GradientName = Literal["x", "weight", "bias", "residual"]
type GradientNames = GradientName | Iterable[GradientName]
"""The `wrt` of a gradient function."""

type Array = NDArray[Any]

type GradientOutputs = Sequence[Array | None]
"""The `out` of a gradient function: one entry per `GradientName`."""

type MaxPoolOutputs = Array | tuple[Array | None, Array | None]
"""The `out` of max pooling with `return_indices`: the values, or a (values, indices) pair."""
