"""The `mode` of `signal.upfirdn`: the samples that extend a signal beyond its ends."""

from collections.abc import Callable

import numpy as np

from pyconv.typing import Array

MODES = ("constant", "edge", "wrap", "symmetric", "reflect", "antisymmetric", "antireflect", "smooth", "line")


def plan_extension(size: int, count: int, mode: str, fill_value: complex) -> Callable[[Array], Array | complex]:
    """Returns the function that computes the `count` samples before each row of `size` samples, nearest first.

    Every mode treats both ends alike, so the same function of the reversed rows gives the samples after them.
    """
    if mode == "constant" or not size:
        return lambda rows: fill_value
    if mode in ("symmetric", "reflect") and count < size:
        start = int(mode == "reflect")
        return lambda rows: rows[:, start : start + count]
    distances = np.arange(1, count + 1)
    if mode == "edge" or (size == 1 and mode != "antisymmetric"):
        return lambda rows: rows[:, :1]
    if mode == "smooth":
        return lambda rows: rows[:, :1] - distances * (rows[:, 1:2] - rows[:, :1])
    if mode == "line":
        return lambda rows: rows[:, :1] - distances * ((rows[:, -1:] - rows[:, :1]) / (size - 1))
    if mode == "wrap":
        wrapped_indices = -distances % size
        return lambda rows: rows[:, wrapped_indices]

    repeats_edge = mode.endswith("symmetric")
    period = 2 * (size - 1 + repeats_edge)
    phases = (distances - 1) % period
    is_mirrored = phases < period // 2
    indices = np.where(is_mirrored, phases + 1 - repeats_edge, period - 1 - phases)
    if mode == "antisymmetric":
        signs = np.where(is_mirrored, -1, 1).astype(np.int8)
        return lambda rows: rows[:, indices] * signs
    if mode != "antireflect":
        return lambda rows: rows[:, indices]
    # Two point reflections, about both ends, shift the signal by twice the difference of its ends.
    shift_factors = 2 * ((distances[size - 1 :] + size - 2) // period)

    def compute_antireflection(rows: Array) -> Array:
        first = rows[:, :1]
        samples = rows[:, indices]
        samples = np.where(is_mirrored, first - (samples - first), samples)
        if shift_factors.size:
            samples[:, size - 1 :] -= shift_factors * (rows[:, -1:] - first)
        return samples

    return compute_antireflection
