"""`pyconv bench`: a few seconds of timings against NumPy and the other installed libraries."""

import argparse

import pyconv
from pyconv.cli._arguments import Subparsers, add_precision_argument

_ROUND_SECONDS = 0.03


def register(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser(
        "bench",
        help="time pyconv on this machine",
        description="Times a few layers and filters against NumPy and, where installed, PyTorch, OpenCV and SciPy.",
    )
    parser.add_argument("--threads", type=int, help="thread count of every library; NumPy's needs threadpoolctl")
    add_precision_argument(parser)
    parser.set_defaults(run=_run_benchmark)


def _run_benchmark(args: argparse.Namespace) -> None:
    from pyconv._benchmark import timing
    from pyconv._benchmark.calls import WrongResultError
    from pyconv._benchmark.workloads import BASELINES, iterate_workloads

    timing.set_thread_count(pyconv.get_num_threads() if args.threads is None else args.threads)
    print(timing.describe_machine(), end="\n\n")
    libraries = ["pyconv", *BASELINES]
    _print_row("", [*libraries, "speed-up"])
    for title, workload in iterate_workloads(args.precision):
        try:
            calls = workload.make_checked_calls()
        except WrongResultError as error:
            raise SystemExit(f"pyconv: error: {title}: {error}") from None
        seconds = timing.time_interleaved(calls, _ROUND_SECONDS)
        cells = [timing.format_seconds(seconds[name]) if name in seconds else "-" for name in libraries]
        speed_up = min(seconds[name] for name in BASELINES if name in seconds) / seconds["pyconv"]
        _print_row(title, [*cells, f"{speed_up:.1f}x"])
    print("\nThe speed-up is over the fastest other library. Every result was checked against float64.")
    if args.precision == "high":
        print('pyconv\'s convolution layers ran with precision="high", and the other libraries in float32.')


def _print_row(title: str, cells: list[str]) -> None:
    print(f"{title:22}" + "".join(f"{cell:>10}" for cell in cells), flush=True)
