"""One test for each case and implementation, which checks its result. A wrong one is left out of the report.

After the last test of a case, the implementations that passed are timed in turns.
"""

from dataclasses import dataclass, field

import pytest

from benchmarks import roofline
from benchmarks.cases import suite
from benchmarks.cases.base import Case, check_results
from benchmarks.implementations import IMPLEMENTATIONS
from benchmarks.results import Measurement
from pyconv._benchmark.calls import Call, UnsupportedError
from pyconv._benchmark.timing import time_interleaved

ROUND_SECONDS = 0.02
ROUND_COUNT = 5
BENCHMARKS = [
    pytest.param(case, name, id=f"{type(case).__name__}-{title}-{name}".replace(" ", "_"))
    for (case, name), title in suite.list_benchmarks().items()
]


@dataclass
class CaseTimer:
    """Collects the checked calls of one case at a time."""

    measurements: dict[str, Measurement]
    is_enabled: bool
    case: Case | None = None
    calls: dict[str, Call] = field(default_factory=dict)
    errors: dict[str, float | None] = field(default_factory=dict)
    output_bytes: int = 0

    def add_call(self, case: Case, name: str) -> None:
        if case != self.case:
            self.flush_calls()
            self.case = case
        call = IMPLEMENTATIONS[name](case)
        results = call.compute_arrays()
        self.errors[name] = check_results(case, name, results)
        self.calls[name] = call
        self.output_bytes = sum(array.nbytes for array in results)

    def flush_calls(self) -> None:
        """Times the collected calls and releases them."""
        case, calls, errors = self.case, self.calls, self.errors
        self.calls, self.errors = {}, {}
        if calls and self.is_enabled:
            seconds = time_interleaved(calls, ROUND_SECONDS, ROUND_COUNT)
            input_bytes = sum(array.nbytes for array in case.make_inputs()) + getattr(case, "model_bytes", 0)
            bound = roofline.estimate_min_seconds(case.flop_count, case.compute_dtype, input_bytes + self.output_bytes)
            self.measurements[str(case)] = Measurement(seconds, errors, *bound)


@pytest.fixture(scope="module")
def timer(request, measurements):
    timer = CaseTimer(measurements, is_enabled=not request.config.getoption("benchmark_disable"))
    yield timer
    timer.flush_calls()


@pytest.mark.parametrize(("case", "name"), BENCHMARKS)
def test_speed(timer, case, name):
    try:
        timer.add_call(case, name)
    except UnsupportedError as error:
        pytest.skip(str(error))
