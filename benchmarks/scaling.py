"""Measures time and memory against the image size, and time against the real or a simulated thread count."""

import argparse
import multiprocessing
import resource
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import pyconv
from benchmarks import simulation
from benchmarks.cases import suite
from benchmarks.cases.filters import Filter
from benchmarks.options import parse_positive_int
from pyconv._benchmark import timing
from pyconv._benchmark.calls import UnsupportedError

# At this size both images exceed the caches and the blocks that glibc reuses. If only the larger did, the growth would
# measure that change in the machine's speed rather than the filter.
DEFAULT_MEGAPIXELS = 9
FILTER_TITLES = ("3x3", "15x15", "63x63", "5x5 RGB uint8 to float32", "Sobel uint8 to float32", "Gaussian 8", "box 15")
THREADED_CASES = {
    "conv": (suite.CONVOLUTIONS, ["VGG 3x3 at 56", "ResNet 3x3 at 7", "ResNet 7x7/2", "1x1 reduce", "depthwise 3x3"]),
    "gradient": (suite.CONV_GRADIENTS, ["LeNet second", "3x3 at 32", "depthwise 3x3"]),
    "pool": (suite.POOLS, ["max 2/2", "average 3/1"]),
    "filter": (suite.FILTERS, ["5x5", "63x63", "Gaussian 8"]),
    "network": (suite.NETWORKS, ["ResNet-18", "ResNet-50"]),
}
ROUND_SECONDS = 0.1
SIMULATED_THREAD_COUNTS = (2, 8, 16, 64)
SIMULATED_ROUND_COUNT = 21
SIMULATED_NETWORKS = ("ResNet-50", "ResNet-18", "YOLO-style detector at 640", "ConvNeXt-Pico", "MobileNetV3")
UHD = (2160, 3840)
SIMULATED_FILTERS = ("Gaussian 2", "Gaussian 8", "Sobel", "box 15", "5x5", "15x15", "63x63")


class Measurement(NamedTuple):
    seconds: float
    peak_bytes: int  # The increase of the process's peak resident memory.
    scratch_bytes: int  # The part of `peak_bytes` that is neither the image nor the result.


def get_peak_memory_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def measure_filter(case: Filter, thread_count: int) -> Measurement:
    pyconv.set_num_threads(thread_count)
    replace(case, shape=(8, 8)).make_call("pyconv").run()  # A warm-up, so that imports do not count.
    initial_bytes = get_peak_memory_bytes()
    inputs = case.make_inputs()
    call = case.make_call("pyconv", inputs)
    array_bytes = inputs[0].nbytes + call.run().nbytes
    peak_bytes = get_peak_memory_bytes() - initial_bytes
    seconds = timing.time_interleaved({"pyconv": call}, ROUND_SECONDS)["pyconv"]
    return Measurement(seconds, peak_bytes, scratch_bytes=max(0, peak_bytes - array_bytes))


def measure_in_subprocess(case: Filter) -> Measurement:
    """A process's peak memory never decreases, and a child inherits it unless a small fork server starts the child."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(measure_filter, case, pyconv.get_num_threads()).result()


def format_mebibytes(byte_count: int) -> str:
    return f"{byte_count / 2**20:.1f} MiB"


def print_row(title: str, cells: Sequence[str], *, width: int) -> None:
    print(f"{title:36}" + "".join(f"{cell:>{width}}" for cell in cells), flush=True)


def print_speed_ups(title: str, seconds: Sequence[float]) -> None:
    """The first time is that of one thread."""
    speed_ups = [f"{seconds[0] / parallel_seconds:.2f}x" for parallel_seconds in seconds[1:]]
    print_row(title, [timing.format_seconds(seconds[0]), *speed_ups], width=12)


def report_size_scaling(title_filter: str, megapixels: int) -> None:
    small_shape = (2000, 500 * megapixels)
    large_shape = (5000, 2000 * megapixels)
    print(f"\nFrom {small_shape[0]}x{small_shape[1]} to {large_shape[0]}x{large_shape[1]}, ten times the pixels")
    print_row("", ["time", "", "growth", "peak memory", "", "growth", "scratch", ""], width=13)
    for title in FILTER_TITLES:
        if title_filter not in f"filter {title}":
            continue
        small = measure_in_subprocess(replace(suite.FILTERS[title], shape=small_shape))
        large = measure_in_subprocess(replace(suite.FILTERS[title], shape=large_shape))
        cells = [
            timing.format_seconds(small.seconds),
            timing.format_seconds(large.seconds),
            f"{large.seconds / small.seconds:.1f}x",
            format_mebibytes(small.peak_bytes),
            format_mebibytes(large.peak_bytes),
            f"{large.peak_bytes / small.peak_bytes:.1f}x",
            format_mebibytes(small.scratch_bytes),
            format_mebibytes(large.scratch_bytes),
        ]
        print_row(f"filter {title}", cells, width=13)


def list_thread_counts(max_count: int) -> list[int]:
    """Returns the powers of two up to `max_count`, and `max_count` itself."""
    return sorted({max_count, *(1 << exponent for exponent in range(max_count.bit_length()))})


def report_thread_scaling(title_filter: str) -> None:
    thread_counts = list_thread_counts(pyconv.get_num_threads())
    print("\nSpeed-up over one thread")
    print_row("", ["1 thread", *(f"{count} threads" for count in thread_counts[1:])], width=12)
    for kind, (cases, titles) in THREADED_CASES.items():
        for title in titles:
            if title_filter not in f"{kind} {title}":
                continue
            call = cases[title].make_call("prepared" if kind == "conv" else "pyconv")
            call.run()
            calls = {str(count): replace(call, context=partial(pyconv.threads, count)) for count in thread_counts}
            print_speed_ups(f"{kind} {title}", list(timing.time_interleaved(calls, ROUND_SECONDS).values()))


def report_simulated_scaling(title_filter: str) -> None:
    networks = suite.NETWORKS | suite.CURRENT_NETWORKS
    cases = {f"network {title}": networks[title] for title in SIMULATED_NETWORKS}
    cases |= {f"4K filter {title}": replace(suite.FILTERS[title], shape=UHD) for title in SIMULATED_FILTERS}
    cases["4K filter Gaussian 2 RGB uint8"] = replace(suite.INTEGER_FILTERS["Gaussian 2 RGB uint8"], shape=(*UHD, 3))
    print("\nSimulated speed-up over one thread")
    print_row("", ["1 thread", *(f"{count} threads" for count in SIMULATED_THREAD_COUNTS)], width=12)
    for title, case in cases.items():
        if title_filter not in title:
            continue
        try:
            call = case.make_call("pyconv")
        except UnsupportedError as error:
            print(f"{title:36}skipped: {error}")
            continue
        recordings = simulation.record_interleaved(call.run, (1, *SIMULATED_THREAD_COUNTS), SIMULATED_ROUND_COUNT)
        print_speed_ups(title, [recording.compute_seconds() for recording in recordings])


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["pixels", "threads", "simulated"], help="run only this part")
    parser.add_argument(
        "--threads", type=parse_positive_int, default=pyconv.get_num_threads(), help="default: %(default)s"
    )
    parser.add_argument("--only", default="", metavar="TEXT", help="run the rows whose title contains this text")
    parser.add_argument(
        "--megapixels", type=parse_positive_int, default=DEFAULT_MEGAPIXELS, help="size of the smaller image"
    )
    args = parser.parse_args(argv)
    timing.set_thread_count(args.threads)
    print(timing.describe_machine())
    if args.part in (None, "pixels"):
        report_size_scaling(args.only, args.megapixels)
    if args.part in (None, "threads"):
        report_thread_scaling(args.only)
    if args.part in (None, "simulated"):
        report_simulated_scaling(args.only)


if __name__ == "__main__":
    main()
