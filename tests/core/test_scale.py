"""Very large arrays and arguments: no 32-bit overflow, and bounded memory."""

import sys

import numpy as np
import pytest

import pyconv

from support import reference
from support.assertions import assert_close, assert_equal
from support.conv_cases import list_algorithms, make_conv_arguments
from support.layouts import LAYOUTS, call_operator
from support.random_data import random_normal
from support.subprocesses import run_python

requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
PRELUDE = """
        import re, pathlib, numpy as np, pyconv
        from support import reference
        from support.assertions import assert_close
        from support.random_data import random_normal

        def read_memory_mib(field):
            return int(re.search(field + r":\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]) / 1024
"""


def test_more_than_2_pow_31_elements():
    size = 46_400
    x = np.zeros((size, size), np.uint8)  # untouched pages cost no memory
    x[-3:, -3:] = np.arange(1, 10).reshape(3, 3)
    assert x.size > 2**31

    y, indices = pyconv.max_pool2d(x, 100, return_indices=True)
    assert y.sum() == y[-1, -1] == 9
    assert indices[-1, -1] == x.size - 1
    assert pyconv.adaptive_avg_pool2d(x, 1).item() == pytest.approx(45 / x.size)
    y = pyconv.conv2d(x, np.ones((4, 4), np.float32), stride=28)  # its last window ends in the corner
    assert y.sum() == y[-1, -1] == 45


@pytest.mark.parametrize("axis", range(4))
def test_offsets_above_2_pow_31_elements(axis, tmp_path):
    """Input and output are small views whose stride on `axis` spans a sparse 9 GB file."""
    arguments = make_conv_arguments((4, 4, 4, 4), 4, (3, 3), padding=1)
    memory = np.memmap(tmp_path / "sparse", np.float32, "w+", shape=(4, 750_000_000))
    x = np.moveaxis(memory[:, :64].reshape(4, 4, 4, 4), 0, axis)
    out = np.moveaxis(memory[:, 64:128].reshape(4, 4, 4, 4), 0, axis)
    x[...] = arguments["x"]
    for algorithm in list_algorithms(arguments):
        out[...] = np.nan
        pyconv.conv2d(**arguments | {"x": x}, algorithm=algorithm, out=out)
        assert_close(out, reference.conv(**arguments))
    expected = reference.max_pool(arguments["x"], 3, stride=1, padding=1)
    assert_equal(pyconv.max_pool2d(x, 3, stride=1, padding=1, out=out), expected)
    (tmp_path / "sparse").unlink()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("algorithm", ["auto", "direct", "im2col"])
def test_stride_dilation_and_padding_near_limit(layout, algorithm):
    x = random_normal((1, 2, 5, 6))
    weight = random_normal((3, 2, 3, 3))
    arguments = {"x": x, "weight": weight, "algorithm": algorithm}
    corner = reference.conv(x, weight)[..., :1, :1]
    y = call_operator("conv", layout, **arguments, stride=2**31 - 1)
    assert_close(y, corner)
    y = call_operator("conv", layout, **arguments, stride=2**29, padding=2**29)
    assert_close(y, np.pad(corner, [(0, 0), (0, 0), (1, 1), (1, 1)]))
    y = call_operator("conv", layout, **arguments, dilation=2**29, padding=2**29)
    assert_close(y, reference.conv(x, weight[..., 1:2, 1:2]))
    y = call_operator("max_pool", layout, x=x, kernel_size=2, stride=2**31 - 1)
    assert_equal(y, reference.max_pool(x, 2)[..., :1, :1])


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("input_size", [(50_000, 50_000), (5, 2**30), (2**30, 5)])
@pytest.mark.parametrize(("channels", "kernel_size"), [(1, 1), (1, 5), (64, 3), (2048, 3)])
def test_planned_scratch_is_bounded(layout, input_size, channels, kernel_size):
    shapes = {
        "NCHW": ((channels, *input_size), (64, channels, kernel_size, kernel_size)),
        "NHWC": ((*input_size, channels), (kernel_size, kernel_size, channels, 64)),
    }
    algorithms = set(list_algorithms({"weight": np.empty(shapes["NCHW"][1])}))
    if channels > 64:
        algorithms.discard("fft")
    for algorithm in algorithms:
        plan = pyconv.explain(*shapes[layout], layout=layout, algorithm=algorithm, prepared=True)
        assert plan.scratch_bytes < 32 * 2**20
        assert plan.multiplications == np.prod([*plan.output_shape, channels, kernel_size, kernel_size], dtype=object)


@pytest.mark.parametrize(
    ("shape", "weight_shape"),
    [
        ((2, 74, 322, 79), (37, 74, 321, 78)),
        ((2, 683, 173, 12), (669, 683, 170, 12)),
        ((1, 374, 20, 311), (1, 374, 17, 309)),
    ],
)
def test_planned_scratch_is_bounded_for_large_kernel_and_small_output(isa, shape, weight_shape):
    assert pyconv.explain(shape, weight_shape, algorithm="direct").scratch_bytes < 32 * 2**20


@requires_linux
def test_large_dilated_conv_uses_bounded_scratch():
    """The full im2col matrix would have more than 2^31 elements."""
    run_python(
        PRELUDE
        + """
        x = np.random.default_rng(0).random((1, 64, 1167, 1167), np.float32)
        weight = random_normal((64, 64, 5, 5))
        x -= 0.5
        corners = [(0, 0), (0, 1139), (571, 613), (1139, 0), (1139, 1139)]
        patches = [reference.conv(x[..., i : i + 28, j : j + 28], weight, dilation=2) for i, j in corners]
        out = np.full((1, 64, 1159, 1159), np.nan, np.float32)
        initial_rss = read_memory_mib("VmRSS")
        for algorithm in "auto", "direct", "im2col", "winograd", "fft":
            out[...] = np.nan
            pyconv.conv2d(x, weight, dilation=2, algorithm=algorithm, out=out)
            # The spectra of 4,096 kernels are packed weights, in addition to the two threads' scratch.
            assert read_memory_mib("VmHWM") - initial_rss < 2 * 32 + 64 * (algorithm == "fft"), algorithm
            assert np.isfinite(out.sum()), algorithm
            for (i, j), patch in zip(corners, patches):
                assert_close(out[..., i : i + 20, j : j + 20], patch)
        """,
        PYCONV_NUM_THREADS="2",
    )


@requires_linux
@pytest.mark.parametrize("shape", [(4000, 5000), (4, 5_000_000)])
def test_filters_and_pooling_use_bounded_scratch(shape):
    run_python(
        PRELUDE
        + f"""
        image = np.ones({shape}, np.uint8)
        out = np.ones({shape}, np.float32)
        initial_rss = read_memory_mib("VmRSS")
        for function, arguments in [
            (pyconv.filters.gaussian, [3]),
            (pyconv.filters.sobel, []),
            (pyconv.filters.correlate, [random_normal((41, 41))]),
            (pyconv.avg_pool2d, [3, 1, 1]),
        ]:
            function(image, *arguments, out=out)
            assert read_memory_mib("VmHWM") - initial_rss < 32, function
        """,
        PYCONV_NUM_THREADS="1",
    )


@requires_linux
@pytest.mark.parametrize("batch_axis", [0, 3])
def test_large_window_on_batch_of_narrow_volumes_uses_bounded_scratch(batch_axis):
    run_python(
        PRELUDE
        + f"""
        volumes = np.moveaxis(np.ones(np.insert([60, 150, 32], {batch_axis}, 32), np.float32), {batch_axis}, 0)
        out = volumes.copy("K")
        initial_rss = read_memory_mib("VmRSS")
        pyconv.filters.gaussian(volumes, (4, 17, 17), axes=(1, 2, 3), out=out)
        assert read_memory_mib("VmHWM") - initial_rss < 32
        """,
        PYCONV_NUM_THREADS="1",
    )


@requires_linux
def test_memory_is_bounded_over_many_shapes():
    run_python(
        PRELUDE
        + """
        x = random_normal((1, 8, 130, 130))
        weight = random_normal((8, 8, 3, 3))
        layer = pyconv.Conv2d(weight)
        rss_samples = []
        sizes = np.random.default_rng(0).permutation([(h, w) for h in range(10, 130) for w in range(10, 110)])
        for batch in np.split(sizes, 3):
            for height, width in batch:
                y = pyconv.conv2d(x[..., :height, :width], weight)
                pyconv.max_pool2d(layer(y), 2)
                pyconv.Conv2d(weight)(y[..., :4, :4])
            rss_samples.append(read_memory_mib("VmRSS"))
        assert rss_samples[2] - rss_samples[1] < 2, rss_samples
        """
    )


@requires_linux
def test_scratch_is_freed_at_thread_exit():
    run_python(
        PRELUDE
        + """
        import threading
        x = random_normal((1, 64, 40, 40))
        weight = random_normal((64, 64, 3, 3))
        rss_samples = []
        for _ in range(200):
            thread = threading.Thread(target=pyconv.conv2d, args=(x, weight))
            thread.start()
            thread.join()
            rss_samples.append(read_memory_mib("VmRSS"))
        assert rss_samples[-1] - rss_samples[50] < 8, rss_samples
        """
    )
