"""Measures `precision="high"` against "highest": on 1×1 layers of many channels, and on seeded random layers."""

import statistics
from collections.abc import Sequence
from dataclasses import replace
from random import Random
from typing import NamedTuple

from benchmarks.cases import random_cases
from benchmarks.cases.layers import Conv
from benchmarks.options import make_random_case_parser
from pyconv._benchmark import timing
from pyconv._benchmark.calls import HIGH_PRECISION_TOLERANCE, check_accuracy
from pyconv._diagnostics import record_paths

ROUND_SECONDS = 0.02
MIN_SPEEDUP = 0.95  # Anything closer to 1 is within the noise.

# (input channels, output channels, map size)
POINTWISE_SIZES = [(128, 128, 56), (128, 512, 28), (256, 256, 28), (384, 192, 20), (1024, 256, 14), (512, 2048, 7)]


class Comparison(NamedTuple):
    method: str
    speedup: float
    error: float


def draw_layer(rng: Random) -> Conv | None:
    layer = random_cases.draw_conv(rng)
    return layer if layer and layer.dtype == "float32" and layer.flop_count >= 1e6 else None


def compare_precisions(layer: Conv, library: str) -> Comparison | None:
    """Returns None if "high" selects no int16 method, since both precisions then run the same code."""
    inputs = layer.make_inputs()
    calls = {
        "highest": layer.make_call(library, inputs),
        "high": replace(layer, precision="high").make_call(library, inputs),
    }
    with record_paths() as paths:
        (actual,) = calls["high"].compute_arrays()
    method = next((path for path in paths if path.endswith("int16")), None)
    if method is None:
        return None
    (expected,) = calls["highest"].compute_arrays()
    error = check_accuracy("pyconv high", [actual], [expected], HIGH_PRECISION_TOLERANCE)
    seconds = timing.time_interleaved(calls, ROUND_SECONDS, round_count=3)
    return Comparison(method, seconds["highest"] / seconds["high"], error)


def print_summary(title: str, comparisons: list[Comparison]) -> None:
    if not comparisons:
        print(f"{title:36}no layer selects an int16 method")
        return
    speedups = [comparison.speedup for comparison in comparisons]
    print(
        f"{title:36}{len(speedups):4} layers, geometric mean {statistics.geometric_mean(speedups):.2f}x, "
        f"worst {min(speedups):.2f}x, largest error {max(comparison.error for comparison in comparisons):.1e}"
    )


def measure_pointwise_layers() -> None:
    layers = [Conv((1, inputs, size, size), outputs, (1, 1)) for inputs, outputs, size in POINTWISE_SIZES]
    for library, call_name in ("prepared", "prepared"), ("pyconv", "function"):
        for layout in "NCHW", "NHWC":
            results = (compare_precisions(replace(layer, channels_last=layout == "NHWC"), library) for layer in layers)
            print_summary(f"1x1, {call_name}, {layout}", [result for result in results if result])


def measure_random_layers(seed: int, indices: Sequence[int]) -> None:
    comparisons = []
    for index in indices:
        layer = random_cases.draw_case(draw_layer, seed, index)
        library = "prepared" if index % 2 else "pyconv"
        if (result := compare_precisions(layer, library)) is None:
            continue
        comparisons.append(result)
        if result.speedup < MIN_SPEEDUP:
            print(f"{index:6}{result.speedup:7.2f}x  {library:10}{result.method:22}{layer}", flush=True)
    for method in sorted({result.method for result in comparisons}):
        print_summary(f"random, {method}", [result for result in comparisons if result.method == method])
    print_summary(f"random, of {len(indices)}", comparisons)


def main(argv: Sequence[str] | None = None) -> None:
    args = make_random_case_parser(__doc__, default_count=1000).parse_args(argv)
    timing.set_thread_count(args.threads)
    print(f"{timing.describe_machine()}, seed {args.seed}\n")
    if args.case is None:
        measure_pointwise_layers()
    measure_random_layers(args.seed, range(args.count) if args.case is None else [args.case])


if __name__ == "__main__":
    main()
