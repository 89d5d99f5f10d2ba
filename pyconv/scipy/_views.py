"""Views of lower rank, since the kernels take only a few axes besides those that they filter."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from pyconv._planning.filter_geometry import sort_by_stride
from pyconv._pyconv import require_exact_layout
from pyconv.typing import Array

MIN_LARGE_SIZE = 2**12  # From this many elements on, the kernels' cost for each row outweighs that of more views.


def is_short_row_axis(image: Array, axis: int, max_length: int) -> bool:
    """Whether a large image has rows of at most `max_length` along `axis`, which is then its innermost in memory."""
    if image.size < MIN_LARGE_SIZE or image.shape[axis] > max_length:
        return False
    return axis == [other for other in sort_by_stride(image) if image.shape[other] > 1][-1]


def plan_on_merged_axes(
    image: Array,
    out: Array,
    axes: Sequence[int],
    planner: Callable[[Array, Array, Sequence[int]], Callable[..., object]],
    *,
    max_batch_rank: int = 2,
    min_merged_size: int = MIN_LARGE_SIZE,
) -> Callable[..., object]:
    """Returns `planner(image, out, axes)` for views with at most `max_batch_rank` axes besides `axes`.

    Batch axes are merged where the strides allow it, and the shortest of any that remain are looped over. `axes` keep
    their order. The planned function takes the image first and the output last. An image under `min_merged_size`
    is merged only if it has too many axes.
    """
    batch_rank = image.ndim - len(axes)
    if batch_rank <= max_batch_rank and (batch_rank < 2 or image.size < min_merged_size):
        return planner(image, out, axes)
    batch_groups = _group_contiguous_axes(image, out, axes)
    if batch_rank <= max_batch_rank and all(len(group) == 1 for group in batch_groups):
        return planner(image, out, axes)

    def count_elements(array: Array, group: list[int]) -> int:
        return math.prod(array.shape[axis] for axis in group)

    batch_groups.sort(key=partial(count_elements, out))
    loop_rank = max(0, len(batch_groups) - max_batch_rank)
    if loop_rank:
        require_exact_layout(out)
    kept_groups = sorted(batch_groups[loop_rank:] + [[axis] for axis in axes])
    groups = batch_groups[:loop_rank] + kept_groups
    order = [axis for group in groups for axis in group]
    order += [axis for axis in range(image.ndim) if axis not in order]  # Those of size 1 vanish in the reshape.
    # With the ellipsis, a 0-D view is an array too.
    index_ranges: list[Sequence[Any]] = [*(range(count_elements(out, group)) for group in groups[:loop_rank]), [...]]

    def merge_axes(array: Array) -> Array:
        shape = array.shape
        merged_shape = [math.prod([shape[axis] for axis in group]) for group in groups]
        return array.transpose(order).reshape(merged_shape)

    first_index = tuple(indices[0] for indices in index_ranges)
    merged_axes = [kept_groups.index([axis]) for axis in axes]
    samples = [merge_axes(array)[first_index] for array in (image, out)]
    run_filter = planner(samples[0], samples[1], merged_axes)

    def run_on_views(image: Array, *arrays: Array) -> None:
        # The samples of a size class are contiguous, but its other arrays may have gaps, and then need a copy.
        *operands, out = arrays
        merged_image = merge_axes(image)
        merged_out = merge_axes(out)
        for index in itertools.product(*index_ranges):
            run_filter(merged_image[index], *operands, merged_out[index])
        if not np.may_share_memory(merged_out, out):
            transposed_out = out.transpose(order)
            transposed_out[...] = merged_out.reshape(transposed_out.shape)

    return run_on_views


def _group_contiguous_axes(image: Array, out: Array, excluded_axes: Sequence[int]) -> list[list[int]]:
    """Returns the runs of axes that both arrays can merge without a copy. Omits the axes of size 1."""
    groups: list[list[int]] = []
    for axis in sort_by_stride(image):
        size = image.shape[axis]
        if axis in excluded_axes or size == 1:
            continue
        if groups and all(array.strides[groups[-1][-1]] == size * array.strides[axis] for array in (image, out)):
            groups[-1].append(axis)
        else:
            groups.append([axis])
    return groups
