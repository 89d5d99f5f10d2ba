"""Fast CPU convolution, pooling, gradients and image filters on NumPy arrays."""

import importlib
import os
from types import ModuleType
from typing import TYPE_CHECKING

try:
    importlib.import_module("pyconv._pyconv")
except ModuleNotFoundError as error:
    if error.name != "pyconv._pyconv":
        raise
    _checkout_directory = os.path.dirname(os.path.dirname(__file__))
    raise ImportError(
        f"pyconv was imported from the checkout {_checkout_directory}, whose C extension is not built. "
        "Run `pip install -e .` there, or start Python in another directory to use an installed pyconv."
    ) from None

from pyconv import _threadpoolctl
from pyconv.conv import conv1d, conv2d, conv3d, conv_transpose1d, conv_transpose2d, conv_transpose3d, dense, explain
from pyconv.layers import Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d, Dense
from pyconv.pool import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    adaptive_max_pool3d,
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    lp_pool1d,
    lp_pool2d,
    lp_pool3d,
    max_pool1d,
    max_pool2d,
    max_pool3d,
)
from pyconv.runtime import __version__, get_num_threads, info, set_num_threads, threads

# Not the adapters: a type checker would then analyze PyTorch and the other hosts after any `import pyconv`.
if TYPE_CHECKING:
    from pyconv import filters as filters
    from pyconv import grad as grad
    from pyconv import models as models
    from pyconv import nn as nn
    from pyconv import typing as typing

__all__ = [
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "ConvTranspose3d",
    "Dense",
    "__version__",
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
    "explain",
    "get_include",
    "get_num_threads",
    "info",
    "lp_pool1d",
    "lp_pool2d",
    "lp_pool3d",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "set_num_threads",
    "threads",
]

_LAZY_MODULES = ("dask", "filters", "grad", "models", "nn", "jax", "onnx", "scipy", "torch")


def __getattr__(name: str) -> ModuleType:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module 'pyconv' has no attribute {name!r}")
    return importlib.import_module(f"pyconv.{name}")


def get_include() -> str:
    """Returns the directory that contains the C header `pyconv.h`.

    Example:
        >>> from pathlib import Path
        >>> Path(pyconv.get_include(), "pyconv.h").is_file()
        True
    """
    return os.path.join(os.path.dirname(__file__), "include")


_threadpoolctl.install()
