"""Learns the Sobel kernel by gradient descent, from a random 3×3 kernel, a photo and the photo's Sobel image.

The photo is scikit-image's `camera`, by Lav Varshney (CC0). Run it with the `examples` extra installed:

    python examples/learn_edge_detector.py
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from skimage import data
from tqdm import trange

import pyconv

type Array = NDArray[np.float32]

SOBEL = np.array([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]])
LEARNING_RATE = 0.3  # Stable: with a photo of variance 1, the loss's curvature is at most 9, the tap count.
MOMENTUM = 0.92  # Adjacent pixels are highly correlated, so the problem is ill-conditioned without momentum.


def learn_kernel(photo: Array, edges: Array, kernel: Array, step_count: int) -> tuple[Array, list[float]]:
    """Minimizes the mean squared error. Returns the final kernel, and the loss at each step."""
    velocity = np.zeros_like(kernel)
    losses = []
    for _ in (progress := trange(step_count, unit="step")):
        error = pyconv.conv2d(photo, kernel) - edges
        gradient = pyconv.grad.conv2d(error, photo, kernel, wrt=("weight",)).weight / error.size
        velocity = MOMENTUM * velocity - LEARNING_RATE * gradient
        kernel = kernel + velocity
        losses.append(float(np.mean(error**2)))
        progress.set_postfix(loss=losses[-1], refresh=False)
    return kernel, losses


def plot_results(photo: Array, kernels: dict[str, Array], losses: list[float], path: Path) -> None:
    figure = Figure(figsize=(12, 7.5), layout="constrained")
    (original, *results), (curve, *grids) = figure.subplots(2, 1 + len(kernels))
    original.imshow(photo, cmap="gray")
    original.set(title="Photo", xticks=[], yticks=[])
    curve.semilogy(losses)
    curve.set(title="Training", xlabel="step", ylabel="mean squared error")
    for (name, kernel), result, grid in zip(kernels.items(), results, grids, strict=True):
        result.imshow(pyconv.conv2d(photo, kernel), cmap="gray", vmin=-4, vmax=4)
        result.set(title=f"Output of the {name} kernel", xticks=[], yticks=[])
        grid.imshow(kernel, cmap="coolwarm", vmin=-3, vmax=3)
        grid.set(title=f"The {name} kernel", xticks=[], yticks=[])
        for (row, column), tap in np.ndenumerate(kernel):
            grid.text(column, row, f"{round(float(tap), 3) + 0:.3f}", ha="center", va="center")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--plot", type=Path, default=Path("output/edge_detector.png"))
    args = parser.parse_args()

    photo = data.camera().astype(np.float32)
    photo = (photo - photo.mean()) / photo.std()
    edges = pyconv.filters.sobel(photo, axis=1, padding="valid")
    initial_kernel = np.random.default_rng(0).standard_normal((3, 3), np.float32)
    kernel, losses = learn_kernel(photo, edges, initial_kernel, step_count=args.steps)

    plot_results(photo, {"random": initial_kernel, "learned": kernel}, losses, args.plot)
    print(np.array2string(kernel, precision=4, suppress_small=True))
    print(f"Largest difference from Sobel's kernel: {np.abs(kernel - SOBEL).max():.1e}")
    print(f"Saved {args.plot}")


if __name__ == "__main__":
    main()
