"""Measures how often `algorithm="auto"` is within 10% of the fastest forced method, on seeded random layers."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from random import Random

from benchmarks.cases import random_cases
from benchmarks.cases.base import Case, check_results
from benchmarks.cases.gradients import Gradient
from benchmarks.cases.layers import Conv
from benchmarks.options import make_random_case_parser
from pyconv._benchmark import timing
from pyconv._benchmark.calls import Call
from pyconv._diagnostics import Operation, force_method, list_methods, record_paths

AUTO = "auto"
GRADIENT_OPERANDS = {"grad_input": "x", "grad_weight": "weight"}
MAX_SLOWDOWN = 1.1
SHORT_ROUND_SECONDS = 0.005
LONG_ROUND_SECONDS = 0.03


def draw_layer(rng: Random) -> Conv | None:
    """Excludes layers so small that the per-call overhead would hide the difference between methods."""
    layer = random_cases.draw_conv(rng)
    return layer if layer and 1e5 <= layer.flop_count <= 1e9 else None


def select_method(operation: Operation, method: str) -> AbstractContextManager[object]:
    return nullcontext() if method == AUTO else force_method(operation, method)


@contextmanager
def warm_up_method(operation: Operation, method: str, call: Call) -> Iterator[None]:
    """Forcing a method clears the plan caches, so one untimed call plans and packs the weights again."""
    with select_method(operation, method):
        call.run()
        yield


def make_calls_by_method(case: Case, library: str, operation: Operation) -> dict[str, Call]:
    """Returns the call of "auto", and of each method that applies to `case` at the default precision."""
    inputs = case.make_inputs()
    calls = {}
    for method in (AUTO, *(name for name in list_methods(operation) if not name.endswith("int16"))):
        call = case.make_call(library, inputs)
        try:
            with select_method(operation, method):
                results = call.compute_arrays()
        except ValueError:
            if method == AUTO:
                raise
            continue
        if method == AUTO:  # The documented tolerance holds only for the method that "auto" selects.
            check_results(case, "pyconv", results)
        calls[method] = replace(call, context=partial(warm_up_method, operation, method, call))
    return calls


def get_fastest_method(seconds: dict[str, float]) -> str:
    return min((method for method in seconds if method != AUTO), key=seconds.__getitem__)


def measure_seconds(calls: dict[str, Call]) -> dict[str, float]:
    """Repeats an apparent miss for longer, since noise alone can cause a difference of 10%."""
    seconds = timing.time_interleaved(calls, SHORT_ROUND_SECONDS)
    fastest = get_fastest_method(seconds)
    if seconds[AUTO] <= MAX_SLOWDOWN * seconds[fastest]:
        return seconds
    return timing.time_interleaved({AUTO: calls[AUTO], fastest: calls[fastest]}, LONG_ROUND_SECONDS, round_count=3)


def record_method(call: Call, operation: Operation) -> str:
    """Returns the method that `call` runs. Unlike `pyconv.explain`, this covers gradients and strided inputs."""
    with call.context(), record_paths() as paths:
        call.run()
    return "+".join(method for method in list_methods(operation) if method in paths)


def main(argv: Sequence[str] | None = None) -> None:
    parser = make_random_case_parser(__doc__, default_count=200)
    parser.add_argument(
        "--operation", choices=["forward", *GRADIENT_OPERANDS], default="forward", help="default: %(default)s"
    )
    args = parser.parse_args(argv)
    indices = range(args.count) if args.case is None else [args.case]
    is_forward = args.operation == "forward"
    column_width = 2 + max(map(len, list_methods(args.operation)))
    timing.set_thread_count(args.threads)
    print(f"{timing.describe_machine()}, seed {args.seed}, {args.operation}\n")
    print(f"{'index':>6}{'slower':>8}  {'call':10}{AUTO:{column_width + 12}}{'fastest':{column_width + 12}}layer")
    hit_count = 0
    for index in indices:
        layer = random_cases.draw_case(draw_layer, args.seed, index)
        case = layer if is_forward else Gradient(layer, wrt=(GRADIENT_OPERANDS[args.operation],))
        prepared = is_forward and index % 2 == 1
        calls = make_calls_by_method(case, "prepared" if prepared else "pyconv", args.operation)
        seconds = measure_seconds(calls)
        fastest = get_fastest_method(seconds)
        slowdown = seconds[AUTO] / seconds[fastest]
        hit_count += slowdown <= MAX_SLOWDOWN
        if slowdown > MAX_SLOWDOWN or args.case is not None:
            selected = record_method(calls[AUTO], args.operation)
            cells = [
                f"{index:6}{slowdown:7.2f}x  {'prepared' if prepared else 'function':10}",
                f"{selected:{column_width}}{timing.format_seconds(seconds[AUTO]):12}",
                f"{fastest:{column_width}}{timing.format_seconds(seconds[fastest]):12}",
            ]
            print(*cells, layer, sep="", flush=True)
    hit_rate = hit_count / len(indices)
    print(f"\nauto is within 10% of the fastest forced method on {hit_count} of {len(indices)} ({hit_rate:.1%})")


if __name__ == "__main__":
    main()
