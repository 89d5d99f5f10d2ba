"""Unmodified scikit-image reaches pyconv after `pyconv.scipy.enable()`, and gives the same results."""

import pytest

import pyconv.scipy
from benchmarks.cases.base import check_results
from benchmarks.cases.scikit_image import ScikitImage

pytest.importorskip("skimage")

EXPECTED_DROP_INS = {
    "gaussian": {"ndimage.gaussian_filter"},
    "sobel": {"ndimage.convolve"},
    "canny": {"ndimage.gaussian_filter", "ndimage.sobel"},
    "blob_log": {"ndimage.gaussian_laplace", "ndimage.maximum_filter"},
    "structural_similarity": {"ndimage.uniform_filter"},
    "richardson_lucy": {"signal.convolve"},
    "peak_local_max": {"ndimage.maximum_filter"},
    "match_template": {"signal.fftconvolve"},
}


@pytest.mark.parametrize("function_name", EXPECTED_DROP_INS)
def test_function_runs_on_pyconv_with_same_result(function_name):
    case = ScikitImage(function_name)
    call = case.make_call("pyconv")
    pyconv.scipy.reset_stats()
    results = call.compute_arrays()
    assert check_results(case, "pyconv", results) <= case.tolerance
    stats = pyconv.scipy.stats()
    assert set(stats["handled"]) == EXPECTED_DROP_INS[function_name]
    assert not stats["fallback"]
