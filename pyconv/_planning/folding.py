"""Shortens a kernel that is longer than the image, by adding up the taps that always read the same element."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from pyconv._planning.geometry import Window
from pyconv._pyconv import require_exact_size
from pyconv.typing import Array, PaddingMode

MAX_UNFOLDED_SIZE = 7  # Folding a kernel up to this size takes longer than it saves.
# On a longer axis, a fold needs a plan for each shape, which costs more than a short kernel of a few axis lengths.
MAX_SHORT_KERNEL_SIZE = 65
MAX_SHORT_KERNEL_RATIO = 3
# A box takes constant time for each padded element, but a folded one has a weight for each element of a period.
MIN_BOX_INPUT_SIZE = 64
MAX_BOX_RATIO = 8
CHUNK_TAP_COUNT = 2**14

# "constant" is padding with any value.
type FoldingMode = PaddingMode | Literal["constant"]
# Returns the taps in `range(start, stop)` along the first axis, so that a long kernel need not be in memory.
type TapSource = Callable[[int, int], Array]


class AxisFold(NamedTuple):
    """`folded` is `original` without some padding and as many taps. It gives the same outputs."""

    original: Window
    folded: Window
    mode: FoldingMode

    @property
    def is_identity(self) -> bool:
        return self.original == self.folded

    def fold_taps(self, get_taps: TapSource) -> Array:
        """Returns the folded kernel in float64."""
        tap_count = self.original.kernel
        size = self.folded.kernel
        start = self.original.before - self.folded.before
        result = np.zeros((size, *get_taps(0, 1).shape[1:]))
        with np.errstate(invalid="ignore", over="ignore"):
            if self.mode in {"zeros", "constant", "replicate"}:
                _add_periods(result[:1], get_taps, 0, start)
                _add_periods(result[-1:], get_taps, start + size, tap_count)
                _add_periods(result, get_taps, start, start + size)
            else:
                head_stop = start % size
                tail_start = tap_count - (tap_count - head_stop) % size
                _add_periods(result[size - head_stop :], get_taps, 0, head_stop)
                _add_periods(result, get_taps, head_stop, tail_start)
                _add_periods(result[: tap_count - tail_start], get_taps, tail_start, tap_count)
            if self.mode == "zeros":
                # These taps read only padding. They remain so that a NaN weight still reaches the outputs.
                if start:
                    result[0] *= 0
                if start + size < tap_count:
                    result[-1] *= 0
        return result


def _add_periods(total: Array, get_taps: TapSource, start: int, stop: int) -> None:
    """Adds to `total` each run of `len(total)` taps in `range(start, stop)`."""
    if start == stop:
        return
    step = len(total) * max(1, CHUNK_TAP_COUNT // len(total))
    for chunk_start in range(start, stop, step):
        taps = get_taps(chunk_start, min(chunk_start + step, stop))
        total += taps.reshape(-1, *total.shape).sum(0, np.float64)


def plan_axis_fold(image: Array, window: Window, input_size: int, mode: FoldingMode) -> AxisFold:
    """`input_size` is that of an axis of `image`."""
    is_short = window.kernel <= min(MAX_SHORT_KERNEL_SIZE, MAX_SHORT_KERNEL_RATIO * input_size + 1)
    if window.kernel <= MAX_UNFOLDED_SIZE or (is_short and input_size > MAX_UNFOLDED_SIZE) or not input_size:
        return AxisFold(window, window, mode)
    if mode in {"zeros", "constant", "replicate"}:
        # With this much padding, an end tap reads the same value for every output.
        max_padding = window._replace(stride=1).get_output_size(input_size) - (mode == "replicate")
        before = min(window.before, max_padding)
        after = min(window.after, max_padding)
    else:
        period = {"circular": input_size, "symmetric": 2 * input_size, "reflect": max(1, 2 * input_size - 2)}[mode]
        if window.kernel <= period + 1:  # The extra tap lets a centered kernel keep its symmetry.
            return AxisFold(window, window, mode)
        total_padding = window.before + window.after - (window.kernel - period)
        before = min(window.before, total_padding, max(period // 2, total_padding - window.after))
        after = total_padding - before
    size = window.kernel - (window.before - before) - (window.after - after)
    if size < window.kernel:
        require_exact_size(image, input_size)
    return AxisFold(window, window._replace(kernel=size, before=before, after=after), mode)


def plan_folds(
    image: Array, windows: Sequence[Window], input_sizes: Sequence[int], mode: FoldingMode, *, is_box: bool = False
) -> list[AxisFold] | None:
    """Returns the fold of each axis, or None if no kernel would get shorter."""
    axes = list(zip(windows, input_sizes, strict=True))
    if is_box and all(
        (size >= MIN_BOX_INPUT_SIZE and window.kernel <= MAX_BOX_RATIO * size + 1)
        or plan_axis_fold(image, window, size, mode).is_identity
        for window, size in axes
    ):
        return None
    folds = [plan_axis_fold(image, window, size, mode) for window, size in axes]
    return None if all(fold.is_identity for fold in folds) else folds


def _make_tap_source(kernel: Array) -> TapSource:
    return lambda start, stop: kernel[start:stop]


def fold_kernel(kernel: Array, folds: Sequence[AxisFold]) -> Array:
    """Folds each axis of `kernel`. An integer kernel stays one, where float64 holds its sums exactly."""
    result = kernel
    for axis, fold in enumerate(folds):
        if not fold.is_identity:
            result = fold.fold_taps(_make_tap_source(result.swapaxes(0, axis))).swapaxes(0, axis)
    if result is not kernel and kernel.dtype.kind != "f" and np.abs(result).max() < 2**53:
        return result.astype(np.int64, order="C")
    return np.ascontiguousarray(result)
