"""The functions that the elementwise C kernels evaluate."""

from enum import IntEnum

import numpy as np

CORE_DTYPES = (np.float32, np.float64)  # Those that the C kernels compute in.


class Formula(IntEnum):
    """The values of `pc_formula`."""

    COPY = 0
    EXP = 1
    ERF = 2
    ADD = 3
    SUBTRACT = 4
    MULTIPLY = 5
    DIVIDE = 6
    MAXIMUM = 7
    MINIMUM = 8
    PRELU = 9  # a * b if a < 0 else a
    NORMALIZE = 10  # (a - b) * c + d
