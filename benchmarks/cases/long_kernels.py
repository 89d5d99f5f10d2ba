"""Cases for long kernels on recorded or physically modelled data, which has silence and a high dynamic range."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

import pyconv
from benchmarks.cases.base import Case
from benchmarks.cases.drop_ins import count_fft_flops
from pyconv._benchmark.calls import Array, Call, import_optional

_SAMPLE_RATE = 48_000


def synthesize_notes() -> Array:
    """10 s of plucked strings: harmonics that decay exponentially, with digital silence between the notes."""
    rng = np.random.default_rng(0)
    audio = np.zeros((8, 10 * _SAMPLE_RATE // 8))
    seconds = np.arange(int(0.8 * _SAMPLE_RATE)) / _SAMPLE_RATE
    harmonics = np.arange(1, 9)[:, None]
    for note in audio:
        frequency = 110 * 2 ** (rng.integers(24) / 12)
        partials = np.sin(2 * np.pi * frequency * harmonics * seconds) * np.exp(-6 * harmonics * seconds) / harmonics
        note[: len(seconds)] = 10 ** rng.uniform(-2, 0) * partials.sum(0)
    return audio.ravel()


def synthesize_room_response() -> Array:
    """Noise that decays by 60 dB in 1.5 s."""
    tap_count = int(1.5 * _SAMPLE_RATE)
    return np.random.default_rng(1).standard_normal(tap_count) * np.logspace(0, -3, tap_count)


def design_lowpass() -> Array:
    return import_optional("scipy.signal").firwin(1023, 0.05)


def load_membrane_potential() -> Array:
    """A recording of 12,000 samples, from Matplotlib's sample data."""
    path = import_optional("matplotlib.cbook").get_sample_data("membrane.dat", asfileobj=False)
    return np.fromfile(path, "float32")


def load_linear_photo(name: str) -> Array:
    """The luminance of one of scikit-image's photos, with its gamma approximately removed."""
    skimage = import_optional("skimage")
    return skimage.color.rgb2gray(getattr(skimage.data, name)()) ** 2.2


def make_airy_pattern() -> Array:
    """A telescope's point spread function, on 127×127 pixels."""
    radii = np.maximum(_compute_radii(127) / 2, 1e-9)
    return (2 * import_optional("scipy.special").j1(radii) / radii) ** 2


def make_disk() -> Array:
    """The point spread function of a defocused lens, on 63×63 pixels."""
    disk = _compute_radii(63) <= 31
    return disk / disk.sum()


def _compute_radii(size: int) -> Array:
    offsets = np.arange(size) - size // 2
    return np.hypot(offsets[:, None], offsets)


# The functions that make each case's data and kernel.
_OPERANDS: dict[str, tuple[Callable[[], Array], Callable[[], Array]]] = {
    "reverb": (synthesize_notes, synthesize_room_response),
    "audio lowpass": (synthesize_notes, design_lowpass),
    "membrane lowpass": (load_membrane_potential, design_lowpass),
    "telescope": (partial(load_linear_photo, "hubble_deep_field"), make_airy_pattern),
    "defocus": (partial(load_linear_photo, "retina"), make_disk),
}


@dataclass(frozen=True)
class LongKernel(Case):
    """A convolution in float32, with a result of the data's size."""

    name: str  # A key of `_OPERANDS`.

    @property
    def flop_count(self) -> int:
        return count_fft_flops(self.make_inputs()[0].size)

    def make_inputs(self) -> list[Array]:
        return [make_operand().astype("float32") for make_operand in _OPERANDS[self.name]]

    def make_pyconv_call(self, *inputs: Array) -> Call:
        return Call(partial(pyconv.scipy.signal.convolve, *inputs, "same"))

    def make_scipy_call(self, *inputs: Array) -> Call:
        return Call(partial(import_optional("scipy.signal").convolve, *inputs, "same"))

    def make_overlap_add_call(self, *inputs: Array) -> Call:
        return Call(partial(import_optional("scipy.signal").oaconvolve, *inputs, "same"))
