"""A backend that runs the convolutions, pooling and batch norm of unmodified PyTorch models, forward and backward.

For inference, `freeze` runs a whole model on pyconv's executor instead.

>>> import torch
>>> import pyconv.torch
>>> with pyconv.torch.enabled():
...     torch.nn.Conv2d(3, 8, 3)(torch.ones(1, 3, 6, 6)).shape
torch.Size([1, 8, 4, 4])
"""

from pyconv._call_counts import Stats
from pyconv._extras import needs_extra

with needs_extra("torch"):
    from pyconv.torch._freeze import FrozenModel, freeze
    from pyconv.torch._openmp import share_openmp_threads as _share_openmp_threads
    from pyconv.torch._registration import disable, enable, enabled, is_enabled
    from pyconv.torch._stats import reset_stats, stats

__all__ = ["FrozenModel", "Stats", "disable", "enable", "enabled", "freeze", "is_enabled", "reset_stats", "stats"]

_share_openmp_threads()
