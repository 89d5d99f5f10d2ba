"""Cases that call unmodified scikit-image on its own sample images, with `pyconv.scipy` enabled and disabled."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import pyconv
from benchmarks.cases.base import Case
from pyconv._benchmark.calls import Array, Call, import_optional
from pyconv._benchmark.numpy_baseline import make_gaussian_kernel

# The submodule and the options of each function.
FUNCTIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "gaussian": ("filters", {"sigma": 2, "channel_axis": -1}),
    "sobel": ("filters", {}),
    "canny": ("feature", {"sigma": 2}),
    "blob_log": ("feature", {"max_sigma": 30, "num_sigma": 10, "threshold": 0.1}),
    "structural_similarity": ("metrics", {"data_range": 1}),
    "richardson_lucy": ("restoration", {"num_iter": 30}),
    "peak_local_max": ("feature", {"min_distance": 10, "threshold_abs": 0.2}),
    "match_template": ("feature", {}),
}


@dataclass(frozen=True)
class ScikitImage(Case):
    function_name: str

    @property
    def tolerance(self) -> float:
        """Edges and coordinates must be equal. Divisions by a local variance or estimate amplify float64 rounding."""
        return {"match_template": 1e-10, "richardson_lucy": 1e-10}.get(self.function_name, 1e-12)

    def make_inputs(self) -> list[Array]:
        skimage = import_optional("skimage")
        data, to_gray = skimage.data, skimage.color.rgb2gray
        match self.function_name:
            case "gaussian":
                return [data.retina()]
            case "sobel" | "canny":
                return [to_gray(data.retina())]
            case "blob_log":
                return [to_gray(data.hubble_deep_field()[:500, :500])]
            case "peak_local_max":
                return [to_gray(data.hubble_deep_field())]
            case "structural_similarity":
                image = data.camera() / 255
                return [image, skimage.util.random_noise(image, rng=0)]
            case "richardson_lucy":
                taps = make_gaussian_kernel(2, "float64")
                blurred = skimage.filters.gaussian(data.camera(), sigma=2)
                return [blurred, np.outer(taps, taps)]
            case "match_template":
                image = data.camera() / 255
                return [image, image[100:164, 200:264]]
        raise ValueError(f"function_name is {self.function_name!r}, expected one of {[*FUNCTIONS]}")

    def make_reference_inputs(self) -> list[Array]:
        return self.make_inputs()

    def make_scipy_call(self, *inputs: Array) -> Call:
        submodule, options = FUNCTIONS[self.function_name]
        return Call(partial(getattr(import_optional(f"skimage.{submodule}"), self.function_name), *inputs, **options))

    def make_pyconv_call(self, *inputs: Array) -> Call:
        return Call(self.make_scipy_call(*inputs).run, context=pyconv.scipy.enabled)
