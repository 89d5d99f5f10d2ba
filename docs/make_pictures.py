"""Draws the tutorial's pictures from the arrays that its own examples make."""

import io
import re
from pathlib import Path
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
from PIL import Image

DOCS_DIRECTORY = Path(__file__).parent
ORANGE = "#e69f00"
BLUE = "#0072b2"


def run_tutorial():
    """Runs the tutorial's code blocks, and returns their variables."""
    namespace = {}
    for block in re.findall(r"```python\n(.*?)```", (DOCS_DIRECTORY / "tutorial.md").read_text("utf-8"), re.DOTALL):
        exec(block, namespace)
    return SimpleNamespace(**namespace)


def save_figure(name):
    """Saves a palette image, which keeps the file small."""
    plt.savefig(buffer := io.BytesIO(), dpi=80, bbox_inches="tight")
    plt.close()
    picture = Image.open(buffer).convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE, kmeans=2)
    picture.save(DOCS_DIRECTORY / "images" / f"{name}.png", optimize=True)


def draw_photos(name, panels, max_value=None):
    _, axes = plt.subplots(1, len(panels), figsize=(2.4 * len(panels), 2.6), layout="constrained")
    for ax, (title, image) in zip(axes, panels.items(), strict=True):
        limit = max_value or np.percentile(abs(image), 99)
        is_signed = image.min() < 0
        ax.imshow(image, "RdBu_r" if is_signed else "gray", vmin=-limit if is_signed else 0, vmax=limit)
        ax.set(title=title, xticks=[], yticks=[])
    save_figure(name)


def draw_grids(name, panels, windows):
    """`windows` holds (panel, row, column, size, color) for each square to highlight."""
    sizes = [len(grid) for grid in panels.values()]
    _, axes = plt.subplots(1, len(panels), figsize=(0.5 * sum(sizes), 3), width_ratios=sizes)
    for ax, (title, grid) in zip(axes, panels.items(), strict=True):
        ax.set(title=title, xlim=(0, len(grid)), ylim=(len(grid), 0), aspect=1)
        ax.axis("off")
        for (row, column), value in np.ndenumerate(grid):
            ax.add_patch(plt.Rectangle((column, row), 1, 1, fill=False, color="0.7", clip_on=False))
            ax.text(column + 0.5, row + 0.5, f"{value:g}", ha="center", va="center")
    for panel, row, column, size, color in windows:
        axes[panel].add_patch(plt.Rectangle((column, row), size, size, color=color, alpha=0.35))
    save_figure(name)


def draw_costs(name, costs):
    _, ax = plt.subplots(figsize=(6, 1.3))
    ax.bar_label(ax.barh(list(costs), list(costs.values()), color=BLUE), fmt="{:,.0f}", padding=4)
    ax.set(title="multiplications", xticks=[])
    ax.spines[["top", "right", "bottom"]].set_visible(False)
    save_figure(name)


def main():
    tutorial = run_tutorial()
    windows = [(0, 0, 1, 3, ORANGE), (1, 0, 0, 3, ORANGE), (2, 0, 1, 1, ORANGE)]
    draw_grids(
        "convolution", {"image": tutorial.step, "kernel": tutorial.vertical, "result": tutorial.response}, windows
    )
    draw_photos(
        "edges",
        {"camera": tutorial.camera, "across": tutorial.across, "down": tutorial.down, "magnitude": tutorial.magnitude},
    )
    draw_photos("padding", tutorial.padded, max_value=255)
    windows = [(0, 0, 0, 3, ORANGE), (1, 0, 0, 1, ORANGE), (0, 0, 2, 3, BLUE), (1, 0, 1, 1, BLUE)]
    draw_grids("stride", {"grid": tutorial.grid, "3×3 sums, stride 2": tutorial.strided}, windows)
    channels = zip(["vertical", "horizontal", "redder than blue"], np.moveaxis(tutorial.features, -1, 0), strict=True)
    draw_photos("volumes", {"cat": tutorial.cat, **dict(channels)})
    draw_photos(
        "pooling",
        {"512×512": tutorial.magnitude, "maximum, 64×64": tutorial.strongest, "average, 64×64": tutorial.average},
        max_value=500,
    )
    draw_costs(
        "bottleneck",
        {"16 of 1×1, then 32 of 5×5": tutorial.squeeze + tutorial.expand, "32 filters of 5×5": tutorial.direct},
    )


if __name__ == "__main__":
    main()
