"""Float64 sums and casts with the bits of `scipy.ndimage`, for results that depend on the order of the additions."""

import enum
from collections.abc import Callable, Sequence

import numpy as np

from pyconv._planning.validation import PADDING_MODES
from pyconv._pyconv import OrderedSumPlan, require_exact_layout
from pyconv.scipy._border import Border, make_block_index, make_valid_padding
from pyconv.scipy._plans import CorrelateFunction
from pyconv.scipy._views import is_short_row_axis, plan_on_merged_axes
from pyconv.typing import Array

MAX_ORDERED_RANK = 5  # of the axes along which a kernel has several taps
_MAX_SHORT_ROW_LENGTH = 6
_MAX_SHORT_ROW_KERNEL_SIZE = 32
_MIN_MERGED_SIZE = 2**17  # Merging needs a plan for each layout, and gains little, since a block is summed as one row.
_UNIT_KERNEL = np.ones(1)


class SumOrder(enum.IntEnum):
    """The order in which SciPy adds the taps of a window, as `pc_sum_order` describes it."""

    ROW_MAJOR = 0  # that of `ndimage.correlate`, which skips zero weights
    LINE = 1  # that of `ndimage.correlate1d`
    BOX = 2  # for a kernel of ones; the bits are SciPy's only where the sums are exact
    DENSE = 3  # row-major without skipping any weight, for `signal`


def has_few_windows_per_row(image: Array, axis: int, kernel_size: int) -> bool:
    """Whether a pass along `axis` is faster as an ordered sum, which has no cost for each row, as for a color axis."""
    return kernel_size <= _MAX_SHORT_ROW_KERNEL_SIZE and is_short_row_axis(image, axis, _MAX_SHORT_ROW_LENGTH)


def needs_merged_axes(image: Array) -> bool:
    """Otherwise the plan of an ordered sum suits any strides."""
    return image.ndim > MAX_ORDERED_RANK or image.size >= _MIN_MERGED_SIZE


def create_ordered_sum(border: Border, order: SumOrder, divisor: int = 1, *, flip: bool) -> CorrelateFunction:
    """As `plan_ordered_sum`, for arrays of any shape with at most `MAX_ORDERED_RANK` axes."""
    padding_mode = PADDING_MODES.index(border.mode)
    return OrderedSumPlan(border.padding, order, padding_mode, border.fill_value, divisor, flip).forward


def plan_ordered_sum(
    image: Array, out: Array, border: Border, order: SumOrder, divisor: int = 1, *, flip: bool = False
) -> CorrelateFunction:
    """Correlates with the bits of `scipy.ndimage`, into an `out` of the image's shape that does not overlap it."""
    if not needs_merged_axes(image):
        return create_ordered_sum(border, order, divisor, flip=flip)
    axes = [axis for axis, pair in enumerate(border.padding) if any(pair)]
    if len(axes) > MAX_ORDERED_RANK:
        return _plan_flattened_sum(image, out, border, flip=flip)

    def plan_view(image: Array, _out: Array, view_axes: Sequence[int]) -> CorrelateFunction:
        pairs = {view_axis: border.padding[axis] for view_axis, axis in zip(view_axes, axes, strict=True)}
        padding = tuple(pairs.get(axis, (0, 0)) for axis in range(image.ndim))
        return create_ordered_sum(border._replace(padding=padding), order, divisor, flip=flip)

    return plan_on_merged_axes(
        image, out, axes, plan_view, max_batch_rank=MAX_ORDERED_RANK - len(axes), min_merged_size=_MIN_MERGED_SIZE
    )


def _plan_flattened_sum(image: Array, out: Array, border: Border, *, flip: bool) -> CorrelateFunction:
    """Sums a padded copy as one row. The kernel then has zeros between its rows, which that order skips."""
    require_exact_layout(out)
    pad_image = border.plan_padded_copy(image)
    padded = pad_image(image)
    kernel_shape = [sum(pair) + 1 for pair in border.padding]
    span = int(np.ravel_multi_index([size - 1 for size in kernel_shape], padded.shape)) + 1
    origin = [0] * image.ndim
    row_border = Border(((0, span - 1),))
    sum_row = plan_ordered_sum(padded.ravel(), np.empty(padded.size, out.dtype), row_border, SumOrder.ROW_MAJOR)

    def correlate(image: Array, kernel: Array, out: Array) -> None:
        padded = pad_image(image)
        taps = np.zeros(padded.shape)
        taps[make_block_index(origin, kernel_shape)] = (np.flip(kernel) if flip else kernel).reshape(kernel_shape)
        sums = np.empty(padded.shape, out.dtype)
        sum_row(padded.ravel(), taps.ravel()[:span], sums.ravel())
        out[...] = sums[make_block_index(origin, out.shape)]

    return correlate


def plan_with_cast(
    out: Array, dtype: np.dtype[np.generic], planner: Callable[[Array], Callable[..., object]]
) -> Callable[..., object]:
    """Returns `planner(out)`, or if `out` has another dtype, that of a temporary and a cast as in `scipy.ndimage`."""
    if dtype == out.dtype:
        return planner(out)
    sample = np.empty_like(out, dtype, "C")
    compute_values = planner(sample)
    cast = (
        _cast_complex
        if dtype.kind == "c"
        else plan_ordered_sum(sample, out, Border(make_valid_padding(out.ndim)), SumOrder.LINE)
    )

    def run_with_cast(*arrays: Array) -> None:
        *operands, out = arrays
        values = np.empty(out.shape, dtype)
        compute_values(*operands, values)
        cast(values, _UNIT_KERNEL, out)

    return run_with_cast


@np.errstate(over="ignore")
def _cast_complex(values: Array, _kernel: Array, out: Array) -> None:
    out[...] = values
