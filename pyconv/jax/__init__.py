"""A backend that runs the CPU convolutions of unmodified JAX code on pyconv, with their gradients.

>>> import jax
>>> import pyconv.jax
>>> with pyconv.jax.enabled():
...     jax.lax.conv(jax.numpy.ones((1, 3, 6, 6)), jax.numpy.ones((8, 3, 3, 3)), (1, 1), "VALID").shape
(1, 8, 4, 4)
"""

from pyconv._call_counts import Stats
from pyconv._extras import needs_extra

with needs_extra("jax"):
    from pyconv.jax._registration import disable, enable, enabled, is_enabled
    from pyconv.jax._stats import reset_stats, stats

__all__ = ["Stats", "disable", "enable", "enabled", "is_enabled", "reset_stats", "stats"]
