"""Draws the README's chart: a few of the suite's cases, each against its fastest baseline."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.cases.suite import HIGHLIGHTS
from benchmarks.results import Results
from pyconv._benchmark.timing import format_seconds

_BAR_HEIGHT = 0.62
_BAR_COLOR = "#2171b5"
_HIGH_PRECISION_COLOR = "#b5d4ec"
_NOTE_COLOR = "0.35"


class Bar(NamedTuple):
    title: str
    baseline: str
    seconds: float
    baseline_seconds: float
    high_precision_seconds: float | None

    @property
    def speed_up(self) -> float:
        return self.baseline_seconds / self.seconds


def list_bars(results: Results) -> list[Bar]:
    """Returns a bar for each highlight on which pyconv and a baseline were timed."""
    bars = []
    for highlight in HIGHLIGHTS:
        if measurement := results.get_measurement(highlight.case):
            seconds = measurement.seconds
            subject = measurement.find_fastest(highlight.subjects)
            baseline = measurement.find_fastest(name for name in seconds if not name.startswith("pyconv"))
            if subject and baseline:
                bars.append(
                    Bar(highlight.title, baseline, seconds[subject], seconds[baseline], seconds.get("pyconv high"))
                )
    return bars


def write_chart(bars: list[Bar], machine: str, path: Path) -> None:
    figure = Figure(figsize=(8.8, 1.2 + 0.5 * len(bars)), layout="constrained")
    figure.get_layout_engine().set(w_pad=0.12, h_pad=0.08)
    figure.suptitle(
        "pyconv's speed-up over the fastest other library measured", x=0.01, ha="left", size=13, weight="bold"
    )
    figure.supxlabel(machine, x=0.01, ha="left", size=9, color=_NOTE_COLOR)
    axes = figure.subplots()
    for index, bar in enumerate(bars):
        _draw_title(axes, index, bar)
        _draw_bar(axes, index, bar)
    axes.axvline(1, color="0.15", linewidth=1, zorder=0)
    axes.set_xlim(0, max(3.5, axes.get_xlim()[1]))  # Leaves space for the notes of the first rows.
    axes.set_ylim(len(bars) - 0.5, -0.5)
    axes.locator_params(axis="x", integer=True)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set_yticks([])
    axes.spines[["top", "right", "left"]].set_visible(False)
    figure.savefig(path, dpi=160)


def _draw_title(axes: Axes, index: int, bar: Bar) -> None:
    baseline = bar.baseline.replace(" NHWC", " (NHWC)")
    comparison = f"{format_seconds(bar.seconds)} vs {format_seconds(bar.baseline_seconds)} with {baseline}"
    position = {"transform": axes.get_yaxis_transform(), "ha": "right"}
    axes.text(-0.02, index, bar.title, va="bottom", size=11, **position)
    axes.text(-0.02, index + 0.06, comparison.replace(" us", " µs"), va="top", size=9.5, color=_NOTE_COLOR, **position)


def _draw_bar(axes: Axes, index: int, bar: Bar) -> None:
    axes.barh(index, bar.speed_up, height=_BAR_HEIGHT, color=_BAR_COLOR, zorder=2)
    annotate = partial(axes.annotate, textcoords="offset points", va="center_baseline")
    annotate(f"{bar.speed_up:.1f}×", (bar.speed_up, index), (-5, 0), ha="right", size=11, weight="bold", color="white")
    if bar.high_precision_seconds:
        speed_up = bar.baseline_seconds / bar.high_precision_seconds
        axes.barh(index, speed_up, height=_BAR_HEIGHT, color=_HIGH_PRECISION_COLOR)
        note = f'{speed_up:.1f}× with precision="high"'
        annotate(note, (max(1, speed_up, bar.speed_up), index), (5, 0), size=9.5, color=_NOTE_COLOR)
