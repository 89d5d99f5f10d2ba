"""The measurements of one run of the suite, and their JSON file."""

import json
import sys
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmarks import roofline
from benchmarks.cases.base import Case
from pyconv._benchmark.timing import describe_machine

_BASELINE_MODULES = (
    "numpy",
    "torch",
    "jax",
    "onnxruntime",
    "openvino",
    "ncnn",
    "MNN",
    "ai_edge_litert",
    "cv2",
    "scipy",
    "skimage",
)


@dataclass(frozen=True)
class Measurement:
    """The results of one case. The keys are those of `IMPLEMENTATIONS`."""

    seconds: dict[str, float]
    errors: dict[str, float | None]  # Relative to the largest output; None if there is no reference.
    roofline_seconds: float
    roofline_limit: str  # "FMA" or "memory".

    def find_fastest(self, names: Iterable[str]) -> str | None:
        """Returns the fastest of the `names` that were timed."""
        return min((name for name in names if name in self.seconds), key=self.seconds.__getitem__, default=None)


@dataclass(frozen=True)
class Results:
    machine: str
    peak_flops: float  # Of one core, in float32.
    versions: dict[str, str]
    measurements: dict[str, Measurement]  # By the expression that constructs the case.

    def get_measurement(self, case: Case) -> Measurement | None:
        return self.measurements.get(str(case))


def collect_results(measurements: dict[str, Measurement]) -> Results:
    """Adds the description of this machine and of the baselines that were imported."""
    modules = {name: module for name in _BASELINE_MODULES if (module := sys.modules.get(name))}
    versions = {name: module.version() if name == "MNN" else module.__version__ for name, module in modules.items()}
    return Results(describe_machine(), roofline.measure_peak_flops("float32"), versions, measurements)


def save_results(results: Results, path: Path) -> None:
    path.write_text(json.dumps(asdict(results), indent=1) + "\n", encoding="utf-8")


def load_results(path: Path) -> Results:
    fields = json.loads(path.read_text(encoding="utf-8"))
    measurements = {case: Measurement(**values) for case, values in fields.pop("measurements").items()}
    return Results(**fields, measurements=measurements)
