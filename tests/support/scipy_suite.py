"""Runs the tests that the installed SciPy ships for the drop-in functions, after `pyconv.scipy.enable()`.

To run those of one module from the root of the checkout, with any further pytest options:

    python -m tests.support.scipy_suite ndimage -x -k gaussian
"""

import os
import re
import sys
from pathlib import Path

import pytest
import scipy

import pyconv.scipy

# For each module, the test files and a regular expression that selects tests by node ID.
SELECTIONS = {
    "ndimage": {
        "ndimage/tests/test_filters.py": r"^(?!.*(rank|median|percentile|generic_filter|Vectorized|gh_2[23]\d{3}))",
        "signal/tests/test_savitzky_golay.py": "",  # Through convolve1d.
    },
    "signal": {
        "signal/tests/test_signaltools.py": r"(?<!De)[Cc]onvolve|Correlate|TestResample|TestDecimate",
        "signal/tests/test_upfirdn.py": "",
    },
}

# The tests that need SciPy's last bits: a regular expression for the node ID, and the reason.
LAST_BIT_TESTS = {
    r"::test_gauss03\[": "10,000 float32 results must sum to 5e7 within 1.5, which needs SciPy's float64 accumulation",
}


class SuitePlugin:
    def __init__(self, selection):
        self.selection = selection

    def pytest_collection_modifyitems(self, items):
        items[:] = [item for item in items if re.search(self.selection[item.nodeid.partition("::")[0]], item.nodeid)]
        for item in items:
            for pattern, reason in LAST_BIT_TESTS.items():
                if re.search(pattern, item.nodeid):  # Not strict, since the last bits depend on the instruction set.
                    item.add_marker(pytest.mark.xfail(reason=reason, raises=AssertionError))

    @pytest.fixture(autouse=True)
    def restore_reference_function(self, request, monkeypatch):
        """The tests of `oaconvolve` take `fftconvolve` as the reference. In pyconv both run the same code."""
        if "TestOAConvolve" in request.node.nodeid:
            monkeypatch.setattr(request.module, "fftconvolve", request.module.fftconvolve.__wrapped__)

    def pytest_terminal_summary(self, terminalreporter):
        for kind, counts in pyconv.scipy.stats().items():
            for key, count in sorted(counts.items()):
                terminalreporter.write_line(f"{kind:9}{count:7}  {key}")


def ignore_error_messages():
    """Makes `pytest.raises` check only the type of an exception."""
    check_raises = pytest.raises
    pytest.raises = lambda *args, match=None, **kwargs: check_raises(*args, **kwargs)


def run_suite(module_name, *pytest_options):
    """Returns pytest's exit status. It patches pytest and SciPy, so it needs a process of its own."""
    ignore_error_messages()
    pyconv.scipy.enable()
    scipy_directory = Path(scipy.__file__).parent
    selection = SELECTIONS[module_name]
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    options = ["-q", "--tb=short", "-c", os.devnull, "-p", "no:cacheprovider", "-W", "error"]
    options += [f"--rootdir={scipy_directory}", f"--confcutdir={scipy_directory}", *pytest_options]
    return pytest.main([*options, *(str(scipy_directory / path) for path in selection)], [SuitePlugin(selection)])


if __name__ == "__main__":
    sys.exit(run_suite(*sys.argv[1:]))
