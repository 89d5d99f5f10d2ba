"""Plans a correlation with a non-zero fill value from correlations that pad with 0."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from pyconv._planning.geometry import Window
from pyconv._pyconv import require_exact_layout
from pyconv.scipy._border import Border, make_axis_index, make_valid_padding
from pyconv.scipy._plans import CorrelateFunction
from pyconv.typing import Array

MIN_SIZE_FOR_EDGE_SLABS = 2**15  # Elements. Padding all of a smaller image costs less than the calls for its edges.

type _Planner = Callable[[Array, Array, Array, Border], CorrelateFunction]  # It supports only a `fill_value` of 0.


class _EdgeSlab(NamedTuple):
    """The outputs along one edge whose windows include padding."""

    input_index: Any
    output_index: Any
    border: Border


def plan_filled(image: Array, kernel: Array, out: Array, border: Border, planner: _Planner) -> CorrelateFunction:
    """Pads a copy of a small image. Of a large one, it pads only the edges, and overwrites their outputs."""
    if image.size < MIN_SIZE_FOR_EDGE_SLABS:
        return _plan_on_padded_copy(image, kernel, out, border, planner)
    require_exact_layout(out)
    correlate_zero_padded = planner(image, kernel, out, border._replace(fill_value=0))
    edge_plans = [
        (slab, _plan_on_padded_copy(image[slab.input_index], kernel, out[slab.output_index], slab.border, planner))
        for slab in _iterate_edge_slabs(image, kernel, out, border)
    ]

    def correlate(image: Array, kernel: Array, out: Array) -> None:
        correlate_zero_padded(image, kernel, out)
        for slab, correlate_edge in edge_plans:
            correlate_edge(image[slab.input_index], kernel, out[slab.output_index])

    return correlate


def _plan_on_padded_copy(
    image: Array, kernel: Array, out: Array, border: Border, planner: _Planner
) -> CorrelateFunction:
    has_complex_fill = np.iscomplexobj(border.fill_value)
    pad_image = border.plan_padded_copy(np.empty(image.shape, out.dtype) if has_complex_fill else image)
    correlate = planner(pad_image(image), kernel, out, Border(make_valid_padding(image.ndim)))
    return lambda image, kernel, out: correlate(pad_image(image), kernel, out)


def _iterate_edge_slabs(image: Array, kernel: Array, out: Array, border: Border) -> Iterator[_EdgeSlab]:
    for axis, (before, after) in enumerate(border.padding):
        window = Window(kernel.shape[axis], before=before, after=after)
        output_size = out.shape[axis]
        for start, stop in (0, min(before, output_size)), (max(output_size - after, 0), output_size):
            if start == stop:
                continue
            input_start, input_stop = window.get_input_range(start, stop)
            padding = list(border.padding)
            padding[axis] = (max(-input_start, 0), max(input_stop - image.shape[axis], 0))
            yield _EdgeSlab(
                input_index=make_axis_index(axis, slice(max(input_start, 0), input_stop)),
                output_index=make_axis_index(axis, slice(start, stop)),
                border=border._replace(padding=tuple(padding)),
            )
