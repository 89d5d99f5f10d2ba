"""Convolution, transposed convolution and dense layers, as functions.

The functions for 1, 2 and 3 spatial axes are separate definitions so that editors and type checkers see their
signatures. Each only passes its arguments to one shared implementation.
"""

from pyconv.conv._dense import dense
from pyconv.conv._explain import Explanation, explain
from pyconv.conv._forward import conv1d, conv2d, conv3d
from pyconv.conv._transpose import conv_transpose1d, conv_transpose2d, conv_transpose3d

__all__ = [
    "Explanation",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "dense",
    "explain",
]
