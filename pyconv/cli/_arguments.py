"""Argument types and choices that several commands share."""

import argparse
import re
from functools import partial
from typing import get_args

from pyconv.typing import PaddingMode, Precision

type Subparsers = argparse._SubParsersAction[argparse.ArgumentParser]

PADDING_MODES = get_args(PaddingMode.__value__)


def add_precision_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--precision",
        choices=get_args(Precision.__value__),
        default="highest",
        help="high allows float32 about TF32's accuracy where that is faster; default: %(default)s",
    )


def parse_numbers[T: (int, float)](text: str, number_type: type[T]) -> tuple[T, ...]:
    """Parses numbers separated by commas, colons or multiplication signs, with optional brackets around them."""
    try:
        return tuple(map(number_type, re.split("[,xX×:]", text.strip("()[], "))))
    except ValueError:
        expected = "integers" if number_type is int else "numbers"
        raise argparse.ArgumentTypeError(f"expected {expected} separated by commas, got {text!r}") from None


def parse_per_axis[T: (int, float)](text: str, number_type: type[T]) -> T | tuple[T, ...]:
    """Parses one number for all axes, or one for each."""
    values = parse_numbers(text, number_type)
    return values[0] if len(values) == 1 else values


parse_integer_per_axis = partial(parse_per_axis, number_type=int)
parse_float_per_axis = partial(parse_per_axis, number_type=float)


def parse_shape(text: str) -> tuple[int, ...]:
    """Parses a shape written as `1,3,224,224`, `1x3x224x224` or `(1, 3, 224, 224)`."""
    shape = parse_numbers(text, int)
    if min(shape) < 0:
        raise argparse.ArgumentTypeError(f"expected non-negative sizes such as 1,3,224,224, got {text!r}")
    return shape
