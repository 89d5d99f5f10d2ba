"""`pyconv info` and `pyconv explain`."""

import argparse
from typing import get_args

import pyconv
from pyconv.cli._arguments import (
    PADDING_MODES,
    Subparsers,
    add_precision_argument,
    parse_integer_per_axis,
    parse_numbers,
    parse_shape,
)
from pyconv.typing import Algorithm


def register(subparsers: Subparsers) -> None:
    info = subparsers.add_parser("info", help="print the version, instruction sets and thread count")
    info.set_defaults(run=_run_info)

    explain = subparsers.add_parser(
        "explain",
        help="print a convolution's output shape, multiplication count and algorithm",
        epilog="example: pyconv explain 1,192,28,28 32,192,5,5 --padding same",
    )
    explain.add_argument("x_shape", type=parse_shape, help="the input's shape, as 1,64,56,56 or 1x64x56x56")
    explain.add_argument("weight_shape", type=parse_shape, help="the weight's shape")
    explain.add_argument("--stride", type=parse_integer_per_axis, default=1, help="N, or one per axis: 2,1")
    explain.add_argument(
        "--padding", type=_parse_padding, default=0, help="valid, same, full, N, 1,2 or pairs: 0:1,0:1"
    )
    explain.add_argument("--dilation", type=parse_integer_per_axis, default=1, help="N, or one per axis")
    explain.add_argument("--groups", type=int, default=1)
    explain.add_argument("--padding-mode", choices=PADDING_MODES, default="zeros")
    explain.add_argument("--layout", type=str.upper, help="NCHW (the default) or NHWC; NCW, NWC, NCDHW, NDHWC")
    explain.add_argument("--algorithm", default="auto", help=", ".join(get_args(Algorithm.__value__)))
    add_precision_argument(explain)
    explain.add_argument("--dtype", choices=("float32", "float64"), default="float32")
    explain.add_argument("--prepared", action="store_true", help="for a prepared layer, whose weights are packed once")
    explain.set_defaults(run=_run_explain)


def _run_info(_: argparse.Namespace) -> None:
    for name, value in pyconv.info().items():
        print(f"{name}: {', '.join(value) if isinstance(value, list | tuple) else value}")


def _run_explain(args: argparse.Namespace) -> None:
    print(pyconv.explain(**{name: value for name, value in vars(args).items() if name != "run"}))


def _parse_padding(text: str) -> str | int | tuple[int, ...] | list[tuple[int, ...]]:
    if text.isalpha():
        return text.lower()
    if ":" in text:
        return [parse_numbers(pair, int) for pair in text.split(",")]
    return parse_integer_per_axis(text)
