"""Memory layouts, each given as the order of a tensor's NCHW axes from outermost to innermost."""

from collections.abc import Sequence

from pyconv.nn.graph import Shape

type AxisOrder = tuple[int, ...]

# With fewer channels, vectorizing along the rows of each plane uses more lanes than vectorizing across channels.
_MIN_INTERLEAVED_CHANNELS = 8


def get_planar_order(ndim: int) -> AxisOrder:
    return tuple(range(ndim))


def get_channels_last_order(ndim: int) -> AxisOrder:
    return (0, *range(2, ndim), 1)


def prefers_channels_last(shape: Shape) -> bool:
    return len(shape) > 2 and shape[1] >= _MIN_INTERLEAVED_CHANNELS


def choose_order(shape: Shape) -> AxisOrder:
    """Returns the layout in which the kernels process a tensor of this NCHW shape fastest."""
    if prefers_channels_last(shape):
        return get_channels_last_order(len(shape))
    return get_planar_order(len(shape))


def invert_order(order: Sequence[int]) -> AxisOrder:
    return tuple(sorted(range(len(order)), key=order.__getitem__))
