import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import pyconv

# Seeded, so that failures are reproducible. `--hypothesis-profile thorough` runs more examples, unseeded.
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("thorough", settings.get_profile("seeded"), derandomize=False, max_examples=3000)
settings.load_profile("seeded")
pytest.register_assert_rewrite("support")

# Makes `benchmarks` importable. It goes last, so that an installed pyconv takes precedence over the checkout's.
sys.path.append(str(Path(__file__).parents[1]))


@pytest.fixture(params=pyconv.info()["isas"])
def isa(request):
    """Runs the test once on each instruction set that this CPU supports."""
    original_isa = pyconv.info()["isa"]
    pyconv._pyconv.set_isa(request.param)
    yield request.param
    pyconv._pyconv.set_isa(original_isa)
