"""The plans of this package: functions of arrays, specialized for sample arrays.

A `plan_` function reads only the dtypes, shapes and strides of its sample arrays, and keeps no reference to them. The
function that it returns reads the values. It accepts an image and an output with longer axes and other strides in the
same order, since `SizeClassCache` shares it among those, unless the planner calls `require_exact_layout`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from pyconv._pyconv import SizeClassCache
from pyconv.typing import Array

type CorrelateFunction = Callable[[Array, Array, Array], object]  # Takes the image, the kernel and the output.
type FilterFunction = Callable[[Array, Array], object]  # Takes the image and the output.

MAX_KERNEL_SHAPE_COUNT = 1024  # A plan of a `RankCache` keeps the steps for this many kernel shapes.

# By the number of arrays, which the planner follows. All steps share these, which bounds their total size.
_LAZY_PLANS: dict[int, SizeClassCache[Callable[..., object]]] = {
    count: SizeClassCache(lambda *arguments: arguments[-1](*arguments[:-1]), array_count=count) for count in (2, 3)
}


def plan_lazily(planner: Callable[..., Callable[..., object]], **options: Any) -> Callable[..., object]:
    """Plans on the first call, for a step that depends on the data, or whose arrays exist only at run time."""
    step = partial(planner, **options)
    return lambda *arrays: _LAZY_PLANS[len(arrays)](*arrays, step)(*arrays)


def do_nothing(*arrays: Array) -> None:
    """The plan for an empty output."""
