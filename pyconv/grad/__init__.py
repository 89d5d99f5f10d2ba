"""Gradients. Each function takes `grad_output`, then the arguments of the forward function of the same name."""

from pyconv.grad._avg_pool import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
)
from pyconv.grad._backward import Gradients
from pyconv.grad._conv import conv1d, conv2d, conv3d
from pyconv.grad._conv_transpose import conv_transpose1d, conv_transpose2d, conv_transpose3d
from pyconv.grad._dense import dense
from pyconv.grad._lp_pool import lp_pool1d, lp_pool2d, lp_pool3d
from pyconv.grad._max_pool import (
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    adaptive_max_pool3d,
    max_pool1d,
    max_pool2d,
    max_pool3d,
)

__all__ = [
    "Gradients",
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "dense",
    "lp_pool1d",
    "lp_pool2d",
    "lp_pool3d",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
]
