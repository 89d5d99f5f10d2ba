"""The operators. Each is a function of a builder, a node's inputs by position, and its attributes by keyword.

Importing a module registers its operators in `OPERATORS`.
"""

from pyconv.nn._ops import (
    activation,
    comparison,
    convolution,
    elementwise,
    grid_sample,
    indexing,
    math_functions,
    matmul,
    movement,
    normalization,
    pooling,
    quantization,
    reduction,
    resize,
    roi_align,
)
from pyconv.nn._ops.registry import OPERATORS, validate_nodes

__all__ = [
    "OPERATORS",
    "activation",
    "comparison",
    "convolution",
    "elementwise",
    "grid_sample",
    "indexing",
    "math_functions",
    "matmul",
    "movement",
    "normalization",
    "pooling",
    "quantization",
    "reduction",
    "resize",
    "roi_align",
    "validate_nodes",
]
