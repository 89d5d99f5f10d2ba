"""Writes the tables and the chart of a run of the suite, beside its JSON file."""

import argparse
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks import chart
from benchmarks.cases.suite import FEATURES, Feature
from benchmarks.results import Measurement, Results, load_results
from pyconv._benchmark.timing import format_seconds

_NOTES = """\
The libraries take turns, and a time is the lowest of the rounds' medians. Beside it is the largest error over the
largest output. A speed-up is over the fastest baseline in its row. Efficiency is the roofline time over pyconv's time.
The roofline time is the longer of two: the direct method's multiplications at the FMA peak, and a copy of as many bytes
as the case reads and writes. Both use one core's measured rate times the thread count. Winograd and FFT multiply less
than the direct method, so they can exceed 100%."""


@dataclass(frozen=True)
class Row:
    title: str
    feature: Feature
    measurement: Measurement

    @property
    def seconds(self) -> float:
        return self.measurement.seconds[self.feature.subject]

    @property
    def speed_up(self) -> float | None:
        baseline = self.measurement.find_fastest(self.feature.baselines)
        return self.measurement.seconds[baseline] / self.seconds if baseline else None

    @property
    def efficiency(self) -> float:
        return self.measurement.roofline_seconds / self.seconds


def build_tables(results: Results) -> dict[str, list[Row]]:
    """Returns the rows of each feature on which pyconv was timed, by the feature's title."""
    return {feature.title: rows for feature in FEATURES if (rows := list(_iterate_rows(feature, results)))}


def write_report(json_path: Path) -> str:
    """Returns the summary and the paths of the files, for the terminal."""
    results = load_results(json_path)
    tables = build_tables(results)
    summary = _format_summary(tables)
    versions = ", ".join(f"{name} {version}" for name, version in results.versions.items())
    peak = f"One core's FMA peak is {results.peak_flops / 1e9:.0f} GFLOP/s in float32."
    sections = ["# Benchmarks", f"{results.machine}. {peak}\nBaselines: {versions}.", _NOTES, summary]
    sections += [f"## {title}\n\n{_format_rows(rows)}" for title, rows in tables.items()]
    table_path = json_path.with_suffix(".md")
    table_path.write_text("\n\n".join(sections) + "\n", encoding="utf-8")
    lines = [summary, "", f"Timings: {json_path}", f"Every case: {table_path}"]
    chart_path = json_path.with_suffix(".png")
    chart_path.unlink(missing_ok=True)  # It would show an earlier run.
    if bars := chart.list_bars(results):
        chart.write_chart(bars, results.machine, chart_path)
        lines.append(f"Chart: {chart_path}")
    return "\n".join(lines)


def _iterate_rows(feature: Feature, results: Results) -> Iterator[Row]:
    for title, case in feature.cases.items():
        measurement = results.get_measurement(case)
        if measurement and feature.subject in measurement.seconds:
            yield Row(title, feature, measurement)


def _format_summary(tables: dict[str, list[Row]]) -> str:
    lines = []
    for title, rows in tables.items():
        speed_ups = [row.speed_up for row in rows if row.speed_up]
        mean = statistics.geometric_mean(speed_ups) if speed_ups else None
        worst = min(speed_ups, default=None)
        efficiency = statistics.median(row.efficiency for row in rows)
        lines.append([title, str(len(rows)), _format_ratio(mean), _format_ratio(worst), f"{efficiency:.0%}"])
    return _format_markdown(["Feature", "Cases", "Geometric mean", "Worst", "Median efficiency"], lines)


def _format_rows(rows: list[Row]) -> str:
    feature = rows[0].feature
    baselines = [name for name in feature.baselines if any(name in row.measurement.seconds for row in rows)]
    lines = [
        [
            row.title,
            *(_format_time_and_error(row.measurement, name) for name in (feature.subject, *baselines)),
            _format_ratio(row.speed_up),
            f"{row.efficiency:.0%} of {row.measurement.roofline_limit}",
        ]
        for row in rows
    ]
    return _format_markdown(["Case", "pyconv", *baselines, "Speed-up", "Efficiency"], lines)


def _format_time_and_error(measurement: Measurement, name: str) -> str:
    if name not in measurement.seconds:
        return "-"
    error = measurement.errors[name]
    error_text = "no reference" if error is None else f"{error:.0e}".replace("e-0", "e-") if error else "0"
    return f"{format_seconds(measurement.seconds[name])} ({error_text})"


def _format_ratio(ratio: float | None) -> str:
    return f"{ratio:.2f}×" if ratio else "-"


def _format_markdown(header: list[str], lines: list[list[str]]) -> str:
    """Pads the cells, so that the table is also readable in a terminal."""
    title_width, *widths = (max(map(len, column)) for column in zip(header, *lines, strict=True))
    separator = ["-" * title_width, *("-" * (width - 1) + ":" for width in widths)]
    padded = (
        [title.ljust(title_width), *map(str.rjust, cells, widths, strict=True)]
        for title, *cells in (header, separator, *lines)
    )
    return "\n".join(f"| {' | '.join(cells)} |" for cells in padded)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default_path = Path("output/benchmarks-1-thread.json")
    parser.add_argument("json_path", type=Path, nargs="?", default=default_path, help="default: %(default)s")
    args = parser.parse_args(argv)
    if not args.json_path.is_file():
        parser.error(f"json_path {args.json_path} does not exist; `python -m pytest benchmarks` writes it")
    print(write_report(args.json_path))


if __name__ == "__main__":
    main()
