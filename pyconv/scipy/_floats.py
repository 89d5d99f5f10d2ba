"""Plans the floating-point correlations of `ndimage` and `signal`: any rank, any fill value, real or complex."""

from functools import partial

from pyconv._planning.folding import fold_kernel, plan_folds
from pyconv._planning.geometry import Window
from pyconv.scipy._axis_roles import plan_real
from pyconv.scipy._border import Border
from pyconv.scipy._complex import join_parts, plan_complex, view_parts
from pyconv.scipy._fill_values import plan_filled
from pyconv.scipy._plans import CorrelateFunction, plan_lazily
from pyconv.typing import Algorithm, Array


def plan_correlation(
    image: Array, kernel: Array, out: Array, border: Border, algorithm: Algorithm = "auto"
) -> CorrelateFunction:
    """Correlates non-empty arrays of equal rank, in the precision of `out`, which must not overlap `image`.

    `out` is complex if and only if an operand is. Along an axis without padding on which `out` has the size of the
    larger operand, the operands broadcast instead.
    """
    windows = [  # An axis without padding has no taps to fold, and may broadcast.
        Window(size if any(pair) else 1).with_padding(*pair)
        for size, pair in zip(kernel.shape, border.padding, strict=True)
    ]
    if folds := plan_folds(image, windows, image.shape, border.folding_mode):
        folded_border = border._replace(padding=tuple(fold.folded.padding for fold in folds))
        correlate = plan_lazily(plan_correlation, border=folded_border, algorithm=algorithm)
        return lambda image, kernel, out: correlate(image, join_parts(fold_kernel(view_parts(kernel), folds)), out)
    planner = partial(plan_complex if out.dtype.kind == "c" else plan_real, algorithm=algorithm)
    if border.fill_value == 0:
        return planner(image, kernel, out, border)
    return plan_filled(image, kernel, out, border, planner)
