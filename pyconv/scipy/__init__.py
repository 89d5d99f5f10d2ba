"""Drop-in replacements for SciPy's convolutions and filters, and a switch that puts them into SciPy's namespaces.

The drop-ins do not need SciPy. Every other public name, here and in `ndimage` and `signal`, is SciPy's own.
"""

from pyconv._call_counts import Stats
from pyconv.scipy import ndimage, signal
from pyconv.scipy._dispatch import make_module_dir, make_module_getattr
from pyconv.scipy._registration import disable, enable, enabled, is_enabled
from pyconv.scipy._stats import reset_stats, stats

__all__ = ["Stats", "disable", "enable", "enabled", "is_enabled", "ndimage", "reset_stats", "signal", "stats"]

__getattr__ = make_module_getattr()
__dir__ = make_module_dir()
