"""Runs an inverted residual block tile by tile, so that its expanded tensor stays in cache."""

from collections.abc import Callable
from dataclasses import dataclass

from pyconv._planning.geometry import Window
from pyconv.nn.graph import Array

type _Layer = Callable[..., Array]


@dataclass(frozen=True, eq=False, kw_only=True)
class TiledBlock:
    """A pointwise layer, a depthwise layer and optionally another pointwise one, on channels-last arrays.

    A tile is `image_count` images by `row_count` outputs along the first spatial axis. Along that axis `depthwise` has
    no padding: the zeros of `window` are written into the tile.
    """

    expand: _Layer
    depthwise: _Layer
    project: _Layer | None
    window: Window
    image_count: int
    row_count: int

    def count_expanded_rows(self, row_count: int) -> int:
        return (row_count - 1) * self.window.stride + self.window.span

    def __call__(
        self, x: Array, expanded: Array, filtered: Array | None, *, residual: Array | None = None, out: Array
    ) -> None:
        """`expanded` and `filtered` are scratch for one tile's results of `expand` and of `depthwise`."""
        for first_image in range(0, len(x), self.image_count):
            images = slice(first_image, first_image + self.image_count)
            for first_row in range(0, out.shape[1], self.row_count):
                tile = (images, slice(first_row, first_row + self.row_count))
                out_tile = out[tile]
                image_count, row_count = out_tile.shape[:2]
                inputs = self._expand_rows(x[images], expanded[:image_count], first_row, row_count)
                residual_tile = None if residual is None else residual[tile]
                if self.project is None or filtered is None:
                    self.depthwise(inputs, residual=residual_tile, out=out_tile)
                else:
                    inputs = self.depthwise(inputs, out=filtered[:image_count, :row_count])
                    self.project(inputs, residual=residual_tile, out=out_tile)

    def _expand_rows(self, x: Array, expanded: Array, first_row: int, row_count: int) -> Array:
        """Returns the input of a tile's depthwise layer. `expanded` holds the previous, overlapping one."""
        rows = expanded[:, : self.count_expanded_rows(row_count)]
        shared_count = max(0, self.window.span - self.window.stride) if first_row else 0
        if shared_count:
            rows[:, :shared_count] = expanded[:, -shared_count:]
        origin = first_row * self.window.stride - self.window.before  # The index in `x` of `rows[:, 0]`.
        start = max(shared_count, -origin)
        stop = max(start, min(rows.shape[1], x.shape[1] - origin))
        if start > shared_count:
            rows[:, shared_count:start] = 0
        if start < stop:
            self.expand(x[:, origin + start : origin + stop], out=rows[:, start:stop])
        if stop < rows.shape[1]:
            rows[:, stop:] = 0
        return rows
