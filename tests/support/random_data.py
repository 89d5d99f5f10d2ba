"""Seeded random arrays."""

import zlib

import numpy as np

FLOAT_DTYPES = ["float32", "float64"]


def random_normal(shape, dtype=np.float32, seed=0):
    """Standard normal values. `shape` is part of the seed, so that the arrays of one call differ."""
    rng = np.random.default_rng([seed, zlib.crc32(np.array(shape, np.int64).tobytes())])
    return rng.standard_normal(shape, np.float64 if np.dtype(dtype) == np.float64 else np.float32).astype(dtype)


def random_integers(shape, dtype, seed=0):
    """Integers or bools, uniform over the full range of `dtype`."""
    low, high = (0, 1) if np.dtype(dtype) == bool else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.random.default_rng(seed).integers(low, high, shape, dtype, endpoint=True)


def random_array(shape, dtype, seed=0):
    """`random_normal` for a floating-point `dtype`, and `random_integers` for any other."""
    generate = random_normal if np.dtype(dtype).kind == "f" else random_integers
    return generate(shape, dtype, seed)


def random_mixed_magnitudes(shape):
    """Runs of 23 float32 values of order 1, 1e20 and 1e-25 along the last axis. Their squares leave the range."""
    return random_normal(shape) * np.resize(np.repeat(np.float32([1, 1e20, 1e-25]), 23), shape[-1])


def choose_item(rng, items):
    return items[rng.integers(len(items))]


def make_striped_images(image_count):
    """Returns noisy NHWC images of 16×16×3, and their labels: 0 for vertical stripes, 1 for horizontal ones."""
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=image_count)
    stripes = np.tile(np.arange(16) // 2 % 2, (16, 1))
    images = np.stack([stripes, stripes.T])[labels, ..., None] + rng.normal(0, 0.5, (image_count, 16, 16, 3))
    return images.astype(np.float32), labels
