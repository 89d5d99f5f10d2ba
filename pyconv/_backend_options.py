"""The options that the PyTorch and JAX backends apply to every convolution."""

from typing import NamedTuple

from pyconv._planning.validation import ALGORITHMS, parse_choice, parse_precision
from pyconv.typing import Algorithm, Precision


class BackendOptions(NamedTuple):
    algorithm: Algorithm
    precision: Precision


def parse_backend_options(algorithm: Algorithm, precision: Precision) -> BackendOptions:
    parse_choice("algorithm", algorithm, ALGORITHMS)
    parse_precision(precision)
    return BackendOptions(algorithm, precision)
