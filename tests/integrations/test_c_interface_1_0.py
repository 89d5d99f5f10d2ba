"""Binary compatibility: an extension that is compiled with the released 1.0 headers works with this pyconv."""

import re
from pathlib import Path

import numpy as np
import pytest

import pyconv

from support import reference
from support.assertions import assert_close, assert_equal
from support.c_extensions import build_extension, load_extension
from support.paths import DATA_DIRECTORY
from support.random_data import random_normal

HEADER_DIRECTORY = DATA_DIRECTORY / "c_interface_1_0"
SOURCE = Path(__file__).with_name("extension_1_0.c")

X = random_normal((2, 4, 1, 11, 14), np.float64)
WEIGHT = random_normal((6, 2, 1, 3, 2), np.float64)
CONV_OUTPUT_SHAPE = (2, 6, 1, 10, 16)

# The options that extension_1_0.c uses.
CONV_OPTIONS = {"padding": [0, (1, 2), (3, 0)], "dilation": (1, 2, 1), "groups": 2, "padding_mode": "circular"}
POOL_OPTIONS = {"kernel_size": (1, 3, 2), "stride": (1, 2, 3), "padding": (0, 1, 0)}
POOL_NORM_TYPE = 3
FILTER_KERNELS = [[1, 2, 3], [-1, 0, 4]]


@pytest.fixture(scope="module")
def extension(tmp_path_factory):
    directory = tmp_path_factory.mktemp("extension_1_0")
    build_extension(directory, SOURCE.stem, [SOURCE], include_directory=HEADER_DIRECTORY)
    module = load_extension(directory, SOURCE.stem)
    assert (module.PYCONV_API_MAJOR, module.PYCONV_API_MINOR) == (1, 0)
    return module


def test_extension_calls_every_function():
    functions = re.findall(r"#define (pyconv_\w+) \(pyconv_table->", (HEADER_DIRECTORY / "pyconv_import.h").read_text())
    assert len(functions) == 17
    assert [name for name in functions if f"{name}(" not in SOURCE.read_text()] == []


def test_current_runtime(extension):
    with pyconv.threads(7):
        assert extension.get_thread_count() == 7


def test_isa_functions(extension, isa):
    isas = list(pyconv.info()["isas"])
    assert [extension.get_isa_name(index) for index in range(len(isas) + 1)] == [*isas, None]
    assert extension.get_isa() == isa
    for name in isas:
        extension.set_isa(name)
        assert extension.get_isa() == pyconv.info()["isa"] == name
    with pytest.raises(RuntimeError, match=rf"status {extension.PYCONV_UNSUPPORTED}: \w"):
        extension.set_isa("mmx")


def test_spin_arithmetic(extension):
    assert extension.spin_arithmetic(200) == 2 * extension.spin_arithmetic(100) > 0


def test_conv_describe(extension):
    output_shape, algorithm, scratch_bytes = extension.describe_conv(X, WEIGHT)
    assert output_shape == CONV_OUTPUT_SHAPE
    assert algorithm == extension.PYCONV_FFT
    assert 0 < scratch_bytes < 32 * 2**20


def test_conv_run(extension):
    bias = random_normal((1, 6, 1, 1, 1), np.float64)
    residual = random_normal(CONV_OUTPUT_SHAPE, np.float64)
    y = np.full(CONV_OUTPUT_SHAPE, np.nan)
    extension.run_conv(X, WEIGHT, bias, residual, y)
    assert_close(y, reference.conv(X, WEIGHT, bias, activation="silu", residual=residual, **CONV_OPTIONS))


def test_conv_gradients(extension):
    dy = random_normal(CONV_OUTPUT_SHAPE, np.float64)
    dx = np.full_like(X, np.nan)
    dw = np.full_like(WEIGHT, np.nan)
    extension.run_conv_grad(dy, X, WEIGHT, dx, dw)
    expected_dx, expected_dw, _, _ = reference.conv_grad(dy, X, WEIGHT, **CONV_OPTIONS)
    assert_close(dx, expected_dx)
    assert_close(dw, expected_dw)


def test_max_pool_and_gradient(extension):
    expected, expected_indices = reference.max_pool(X, **POOL_OPTIONS, return_indices=True)
    y = np.full(expected.shape, np.nan)
    indices = np.full(expected.shape, -1, np.int64)
    extension.run_pool(extension.PYCONV_MAX, X, y, indices)
    assert_equal(y, expected)
    assert_equal(indices, expected_indices)
    dy = random_normal(y.shape, np.float64)
    dx = np.full_like(X, np.nan)
    extension.run_max_pool_grad(dy, indices, dx)
    assert_close(dx, reference.max_pool_grad(dy, X, **POOL_OPTIONS))


def test_avg_pool_and_lp_pool(extension):
    for reduction, expected in [
        (extension.PYCONV_AVERAGE, reference.avg_pool(X, **POOL_OPTIONS, count_include_pad=True)),
        (extension.PYCONV_NORM, reference.lp_pool(X, POOL_NORM_TYPE, **POOL_OPTIONS)),
    ]:
        y = np.full(expected.shape, np.nan)
        extension.run_pool(reduction, X, y)
        assert_close(y, expected)


def test_filter_with_host_parallel_for(extension):
    x = random_normal((1, 1, 1, 1000, 1000), np.float64)  # large enough to run on two threads
    y = np.full_like(x, np.nan)
    assert extension.run_filter(x, y) > 0
    assert_close(y[0, 0, 0], reference.separable(x[0, 0, 0], FILTER_KERNELS, padding_mode="circular"))


def test_wrong_output_shape_returns_invalid(extension):
    y = np.zeros((1, 1, 1, 3, 3))
    with pytest.raises(RuntimeError, match=rf"status {extension.PYCONV_INVALID}: \w"):
        extension.run_filter(X, y)
    assert not y.any()
