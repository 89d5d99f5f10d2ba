"""Replaces itself with `scipy.signal.windows`, so that imports through this path work."""

import sys

from pyconv.scipy._dispatch import import_scipy

sys.modules[__name__] = import_scipy("signal.windows", needed_by=__name__)
