"""Finds slow cases: seeded random cases through each interface, against the library that a user would otherwise call.

Exits with status 1 if a result is wrong or a call fails.
"""

import itertools
import statistics
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tqdm import tqdm

from benchmarks.cases import random_cases
from benchmarks.cases.base import Case
from benchmarks.cases.patterns import PATTERNS
from benchmarks.implementations import make_checked_calls
from benchmarks.options import make_random_case_parser, parse_positive_int
from pyconv._benchmark import timing


class Interface(NamedTuple):
    """`subject` and `baselines` are keys of `IMPLEMENTATIONS`. A case runs against the first that supports it."""

    sampler: random_cases.Sampler[Case]
    subject: str
    baselines: tuple[str, ...]


_TORCH = ("PyTorch",)
_OPENCV_OR_SCIPY = ("OpenCV", "SciPy")
_GENERAL_INTERFACES = {
    "functions": Interface(random_cases.draw_conv_or_dense, "pyconv", _TORCH),
    "prepared": Interface(random_cases.draw_conv_or_dense, "pyconv prepared", _TORCH),
    "gradients": Interface(random_cases.draw_gradient, "pyconv", _TORCH),
    "transposed": Interface(random_cases.draw_transposed, "pyconv", _TORCH),
    "pooling": Interface(random_cases.draw_pool, "pyconv", _TORCH),
    "filters": Interface(random_cases.draw_opencv_filter, "pyconv", ("OpenCV",)),
    "filters-nd": Interface(random_cases.draw_scipy_filter, "pyconv", ("SciPy",)),
    "scipy": Interface(random_cases.draw_drop_in, "pyconv", ("SciPy",)),
    "torch": Interface(random_cases.draw_forward_or_gradient, "pyconv in PyTorch", _TORCH),
    "onnx": Interface(random_cases.draw_onnx_layer, "pyconv ONNX", ("ONNX Runtime",)),
}
_SPECIALIZED_INTERFACES = {
    "transposed-prepared": Interface(random_cases.draw_transposed, "pyconv prepared", _TORCH),
    "activations": Interface(random_cases.draw_activated_layer, "pyconv", _TORCH),
    "high": Interface(random_cases.draw_high_precision_layer, "pyconv", _TORCH),
    "high-prepared": Interface(random_cases.draw_high_precision_layer, "pyconv prepared", _TORCH),
    "filters-integer": Interface(random_cases.draw_integer_filter, "pyconv", ("OpenCV",)),
    "filters-strided": Interface(random_cases.draw_strided_filter, "pyconv", _OPENCV_OR_SCIPY),
    "filters-extrema": Interface(random_cases.draw_extremum_filter, "pyconv", _OPENCV_OR_SCIPY),
    "filters-derivatives": Interface(random_cases.draw_gaussian_derivative, "pyconv", _OPENCV_OR_SCIPY),
    "filters-batched": Interface(random_cases.draw_batched_filter, "pyconv", _OPENCV_OR_SCIPY),
    "long-kernels": Interface(random_cases.draw_long_kernel, "pyconv", _OPENCV_OR_SCIPY),
    "torch-batch-norm": Interface(random_cases.draw_batch_norm, "pyconv in PyTorch", _TORCH),
    "torch-freeze": Interface(random_cases.draw_network, "pyconv frozen", _TORCH),
    "onnx-networks": Interface(random_cases.draw_network, "pyconv ONNX", ("ONNX Runtime",)),
    "jax": Interface(random_cases.draw_jax_layer, "pyconv in JAX", ("XLA",)),
}
INTERFACES = _GENERAL_INTERFACES | _SPECIALIZED_INTERFACES
SCHEDULE = 50 * [*_GENERAL_INTERFACES] + 25 * [*_SPECIALIZED_INTERFACES]  # The interface of each index, cyclically.
MIN_SPEED_UP = 0.9
SHORT_ROUND_SECONDS = 0.02
LONG_ROUND_SECONDS = 0.05


@dataclass
class Comparison:
    index: int
    interface: str
    case: Case
    baseline: str = ""
    seconds: list[float] = field(default_factory=list)  # pyconv's and the baseline's; empty if that is not installed.
    error: str = ""

    @property
    def speed_up(self) -> float:
        return self.seconds[1] / self.seconds[0]

    def measure_seconds(self, round_seconds: float, round_count: int) -> None:
        interface = INTERFACES[self.interface]
        self.seconds = []
        try:
            calls = make_checked_calls(self.case, [interface.subject])
            for baseline in interface.baselines:
                calls |= make_checked_calls(self.case, [baseline])
                if len(calls) == 2:
                    self.baseline = baseline
                    self.seconds = list(timing.time_interleaved(calls, round_seconds, round_count).values())
                    break
        except Exception as error:  # The remaining cases still run.
            self.error = f"{type(error).__name__}: {error}"


def get_interface(index: int) -> str:
    return SCHEDULE[index % len(SCHEDULE)]


def draw_comparison(seed: int, index: int) -> Comparison:
    interface = get_interface(index)
    sampler = random_cases.add_patterns(INTERFACES[interface].sampler)
    return Comparison(index, interface, random_cases.draw_case(sampler, seed, index))


def repeat_worst_cases(comparisons: list[Comparison], count: int) -> None:
    """Noise contributes to the worst of many short timings, so this repeats them for longer.

    Afterwards, the `count` worst cases and all those under `MIN_SPEED_UP` have a long timing.
    """
    repeated_indices = set()
    while pending := [
        item
        for rank, item in enumerate(sort_by_speed_up(comparisons))
        if (rank < count or item.speed_up < MIN_SPEED_UP) and item.index not in repeated_indices
    ]:
        for item in tqdm(pending, "worst cases", disable=None, leave=False):
            item.measure_seconds(LONG_ROUND_SECONDS, round_count=4)
            repeated_indices.add(item.index)


def sort_by_speed_up(comparisons: list[Comparison]) -> list[Comparison]:
    """Returns the comparisons that were timed, lowest speed-up first."""
    return sorted((item for item in comparisons if item.seconds), key=lambda item: item.speed_up)


def print_worst_cases(comparisons: list[Comparison], count: int) -> None:
    print(f"\n{'index':>6}  {'interface':20}{'speed-up':>8}{'pyconv':>10}{'baseline':>10}{'':15}case")
    for item in sort_by_speed_up(comparisons)[:count]:
        times = "".join(f"{timing.format_seconds(seconds):>10}" for seconds in item.seconds)
        print(f"{item.index:6}  {item.interface:20}{item.speed_up:7.2f}x{times} {item.baseline:14}{item.case}")


def print_means(comparisons: list[Comparison]) -> None:
    """Prints a row for each interface, for each pattern, and for all cases."""
    timed = [item for item in comparisons if item.seconds]
    groups = {name: [item for item in timed if item.interface == name] for name in INTERFACES}
    groups |= {f"{name} data": [item for item in timed if item.case.pattern == name] for name in PATTERNS}
    groups["all"] = timed
    threshold = f"under {MIN_SPEED_UP}x"
    print(f"\n{'':21}{'baseline':16}{'cases':>5}{'geometric mean':>16}{'worst':>8}{threshold:>12}")
    for name, items in groups.items():
        if speed_ups := [item.speed_up for item in items]:
            baselines = ", ".join(sorted({item.baseline for item in items})) if name in INTERFACES else ""
            mean = statistics.geometric_mean(speed_ups)
            slow_count = sum(speed_up < MIN_SPEED_UP for speed_up in speed_ups)
            print(f"{name:21}{baselines:16}{len(speed_ups):5}{mean:15.2f}x{min(speed_ups):7.2f}x{slow_count:12}")


def print_untimed_cases(comparisons: list[Comparison]) -> None:
    if skipped := sorted({item.interface for item in comparisons if not item.seconds and not item.error}):
        print(f"\nNot timed, because the baseline is not installed: {', '.join(skipped)}")
    for item in comparisons:
        if item.error:
            print(f"\nERROR in case {item.index}, {item.interface}: {item.case}\n  {item.error}")


def main(argv: Sequence[str] | None = None) -> int:
    parser = make_random_case_parser(__doc__, default_count=len(SCHEDULE))
    parser.add_argument("--interface", choices=INTERFACES, help="draw every case for this interface")
    parser.add_argument(
        "--worst", type=parse_positive_int, default=10, help="number of cases to list (default: %(default)s)"
    )
    args = parser.parse_args(argv)
    if args.case is not None:
        indices = range(args.case, args.case + 1)
    elif args.interface:
        indices = itertools.islice(
            (index for index in itertools.count() if get_interface(index) == args.interface), args.count
        )
    else:
        indices = range(args.count)
    timing.set_thread_count(args.threads)
    print(f"{timing.describe_machine()}, seed {args.seed}")
    comparisons = [draw_comparison(args.seed, index) for index in indices]
    for item in tqdm(comparisons, "all cases", disable=None, leave=False):
        item.measure_seconds(SHORT_ROUND_SECONDS, round_count=2)
    repeat_worst_cases(comparisons, args.worst)
    print_worst_cases(comparisons, args.worst)
    print_means(comparisons)
    print_untimed_cases(comparisons)
    return int(any(item.error for item in comparisons))


if __name__ == "__main__":
    sys.exit(main())
