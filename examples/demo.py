"""Runs a photo through edge detectors, a 64-channel layer and a max pool, then checks, times and plots the result."""

import argparse
import statistics
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import numpy as np
from matplotlib.figure import Figure
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from skimage import data

import pyconv

type Array = NDArray[Any]

EDGE_DETECTORS = {
    "vertical edges": [[1, 0, -1], [2, 0, -2], [1, 0, -1]],
    "horizontal edges": [[1, 2, 1], [0, 0, 0], [-1, -2, -1]],
    "rising diagonals": [[2, 1, 0], [1, 0, -1], [0, -1, -2]],
    "falling diagonals": [[0, 1, 2], [-1, 0, 1], [-2, -1, 0]],
}
LUMINANCE = [0.299, 0.587, 0.114]
TOLERANCE = 2e-5  # pyconv's float32 error bound, relative to the largest output.

# Weights are (out, in, height, width). Each detector operates on the luminance of the three color channels.
EDGE_WEIGHT = np.einsum("ohw,i->oihw", list(EDGE_DETECTORS.values()), LUMINANCE).astype("float32")
LAYER_WEIGHT = np.random.default_rng(0).normal(0, 1 / 6, (64, len(EDGE_WEIGHT), 3, 3)).astype("float32")


def run_pyconv(x: Array) -> tuple[Array, Array]:
    edges = pyconv.conv2d(x, EDGE_WEIGHT, padding="same", padding_mode="replicate")
    features = pyconv.conv2d(edges, LAYER_WEIGHT, padding="same", activation="relu")
    return edges, pyconv.max_pool2d(features, 2)


def convolve_numpy(image: Array, weight: Array, pad_mode: Literal["edge", "constant"]) -> Array:
    """A 3×3 convolution of a `(channels, height, width)` image, as im2col followed by one GEMM."""
    padded = np.pad(image, [(0, 0), (1, 1), (1, 1)], pad_mode)
    columns = sliding_window_view(padded, image.shape[1:], axis=(1, 2)).reshape(weight[0].size, -1)
    return (weight.reshape(len(weight), -1) @ columns).reshape(-1, *image.shape[1:])


def run_numpy(image: Array) -> Array:
    edges = convolve_numpy(image, EDGE_WEIGHT, "edge")
    features = np.maximum(convolve_numpy(edges, LAYER_WEIGHT, "constant"), 0)
    row_maxima = np.maximum(features[:, 0::2], features[:, 1::2])
    return np.maximum(row_maxima[..., 0::2], row_maxima[..., 1::2])


def measure_milliseconds(function: Callable[[], object]) -> float:
    return 1000 * statistics.median(timeit.repeat(function, number=1, repeat=9))


def plot_results(photo: Array, edges: Array, pooled: Array, path: Path) -> None:
    figure = Figure(figsize=(15, 6.8), layout="constrained")
    top, bottom = figure.subplots(2, 5)
    top[0].imshow(photo)
    top[0].set_title(f"photo, {photo.shape[0]}×{photo.shape[1]} (NASA)")
    for axes, title, image in zip(top[1:], EDGE_DETECTORS, edges, strict=True):
        axes.imshow(image, cmap="gray", vmin=-1, vmax=1)
        axes.set_title(title)
    bottom[0].imshow(pooled.mean(axis=0), cmap="magma")
    bottom[0].set_title(f"mean of {len(pooled)} pooled channels")
    for channel, axes in enumerate(bottom[1:]):
        axes.imshow(pooled[channel], cmap="magma", vmax=np.percentile(pooled[channel], 99.5))
        axes.set_title(f"channel {channel}")
    for axes in figure.axes:
        axes.set_axis_off()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("output/demo.png"), help="default: %(default)s")
    output_path = parser.parse_args().output

    photo = data.astronaut()
    x = np.ascontiguousarray(photo.transpose(2, 0, 1)[None], dtype="float32") / 255
    info = pyconv.info()
    print(f"pyconv {info['version']}, {info['isa']}, thread count {info['threads']}")
    edges, pooled = run_pyconv(x)
    print(f"photo {x.shape} -> edges {edges.shape} -> 3x3, ReLU, max pool {pooled.shape}")

    # pyconv is timed first, because the threads of NumPy's BLAS keep spinning after a call.
    pyconv_time = measure_milliseconds(lambda: run_pyconv(x))
    numpy_time = measure_milliseconds(lambda: run_numpy(x[0]))
    print(
        f"pyconv {pyconv_time:.1f} ms, NumPy im2col {numpy_time:.1f} ms: {numpy_time / pyconv_time:.1f} times as fast"
    )

    expected = run_numpy(x[0].astype("float64"))
    error = np.abs(pooled[0] - expected).max() / np.abs(expected).max()
    print(f"error against NumPy in float64: {error:.1e} of the largest output")
    if not error <= TOLERANCE:
        raise SystemExit(f"the error is {error:.1e}, expected at most {TOLERANCE}")

    plot_results(photo, edges[0], pooled[0], output_path)
    print(f"saved {output_path}")


if __name__ == "__main__":
    main()
