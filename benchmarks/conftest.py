"""The suite's options, and its report."""

import ctypes
import platform
from pathlib import Path

import pytest

from benchmarks import report, results
from benchmarks.options import parse_positive_int
from pyconv._benchmark.timing import describe_machine, set_thread_count

MEASUREMENTS = pytest.StashKey[dict[str, results.Measurement]]()

# Parameters of glibc's mallopt.
M_TRIM_THRESHOLD = -1
M_MMAP_MAX = -4


def pytest_addoption(parser):
    parser.addoption("--threads", type=parse_positive_int, default=1, help="thread count of every library (default: 1)")
    parser.addoption(
        "--report-dir", type=Path, default=Path("output"), help="directory for the timings, tables and chart"
    )
    parser.addoption("--benchmark-disable", action="store_true", help="check the results, and time nothing")


def retain_freed_memory():
    """glibc returns large blocks to the system, and the resulting page faults slow some baselines tenfold."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


def pytest_configure(config):
    retain_freed_memory()
    set_thread_count(config.getoption("threads"))
    config.stash[MEASUREMENTS] = {}


def pytest_report_header():
    return describe_machine()


@pytest.fixture(scope="session")
def measurements(request):
    return request.config.stash[MEASUREMENTS]


def pytest_terminal_summary(terminalreporter, config):
    if not (measurements := config.stash[MEASUREMENTS]):
        return
    output_directory = config.getoption("report_dir")
    output_directory.mkdir(parents=True, exist_ok=True)
    json_path = output_directory / f"benchmarks-{config.getoption('threads')}-thread.json"
    results.save_results(results.collect_results(measurements), json_path)
    terminalreporter.write(f"\n{report.write_report(json_path)}\n")
