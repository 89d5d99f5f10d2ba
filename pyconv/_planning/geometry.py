"""Sliding-window geometry along one axis. It is integer arithmetic only: `validation.parse_windows` checks arguments.

A position is an index into the unpadded input, so positions in the leading padding are negative.
"""

from typing import NamedTuple, Self


class Window(NamedTuple):
    """The fields of `pyconv_window`: the tap count, the stride, the dilation and the padding on both sides."""

    kernel: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def span(self) -> int:
        """The number of input elements from the first tap to the last, inclusive."""
        return (self.kernel - 1) * self.dilation + 1

    @property
    def padding(self) -> tuple[int, int]:
        return self.before, self.after

    def with_padding(self, before: int, after: int) -> Self:
        return self._replace(before=before, after=after)

    def get_output_size(self, input_size: int, *, ceil_mode: bool = False) -> int:
        """The number of window positions, which is below 1 if no window fits.

        `ceil_mode` adds a last, partial window, and drops a last window that would start past the input.
        """
        slack = input_size + self.before + self.after - self.span
        if not ceil_mode:
            return slack // self.stride + 1
        last_index = (slack + self.stride - 1) // self.stride
        starts_past_input = last_index * self.stride - self.before >= input_size
        return last_index if starts_past_input else last_index + 1

    def get_transposed_output_size(self, input_size: int, *, output_padding: int = 0) -> int:
        """The output size of a transposed convolution, whose padding crops the output."""
        return (input_size - 1) * self.stride + self.span - self.before - self.after + output_padding

    def get_input_range(self, output_start: int, output_stop: int) -> tuple[int, int]:
        """The half-open range of positions that the outputs in `range(output_start, output_stop)` read."""
        return output_start * self.stride - self.before, (output_stop - 1) * self.stride - self.before + self.span

    def get_total_padding(self, name: str, input_size: int) -> int:
        """The sum of both sides for the padding `name`: "valid", "same" or "full"."""
        if name == "same":
            return max(0, self.span - 1 - (input_size - 1) % self.stride)
        return 2 * (self.span - 1) if name == "full" else 0

    def has_padding_only_window(self, input_size: int, output_size: int) -> bool:
        """Whether some output has no tap inside the input."""
        # An interior window can miss the input only if the dilation steps over all of it.
        indices = (0, output_size - 1) if self.dilation <= input_size else range(output_size)
        for index in indices:
            start, stop = self.get_input_range(index, index + 1)
            first_nonnegative_tap = start if start >= 0 else start % self.dilation
            if stop <= 0 or first_nonnegative_tap >= input_size:
                return True
        return False


def split_padding(total: int, *, extra_before: bool = False) -> tuple[int, int]:
    """Splits `total` into (before, after). The odd element goes after, unless `extra_before`."""
    before = (total + extra_before) // 2
    return before, total - before


def get_centered_padding(kernel_size: int, *, flipped: bool = False) -> tuple[int, int]:
    """The size-preserving padding of an image filter, with an even kernel anchored as in `scipy.ndimage`."""
    return split_padding(kernel_size - 1, extra_before=not flipped)


def get_source_index(position: int, input_size: int, padding_mode: str) -> tuple[int, int]:
    """The index of the input element at `position`, and the step (-1, 0 or 1) to that of `position + 1`.

    With `padding_mode="zeros"`, `position` must be inside the input.
    """
    if 0 <= position < input_size or padding_mode == "circular":
        return position % input_size, 1
    if padding_mode == "replicate" or input_size == 1:
        return (0 if position < 0 else input_size - 1), 0
    repeats_edge = padding_mode == "symmetric"
    period = 2 * (input_size - 1 + repeats_edge)
    phase = position % period
    return (phase, 1) if phase < input_size else (period - repeats_edge - phase, -1)
