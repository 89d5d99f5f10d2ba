"""The sign of a sum and exact integers, through each adapter."""

import importlib

import numpy as np
import pytest

from pyconv import filters, nn


def import_adapter(name):
    pytest.importorskip(name)
    return importlib.import_module(f"pyconv.{name}")


def correlate_by_torch(image, kernel):
    backend = import_adapter("torch")
    torch = importlib.import_module("torch")
    with backend.enabled():
        y = torch.conv2d(torch.from_numpy(image)[None], torch.from_numpy(kernel)[None, None], padding="same")
    return y[0].numpy()


def correlate_by_jax(image, kernel):
    backend = import_adapter("jax")
    lax = importlib.import_module("jax.lax")
    with backend.enabled():
        return np.asarray(lax.conv(image[None, None], kernel[None, None], (1, 1), "SAME"))[0, 0]


def correlate_by_ndimage(image, kernel):
    return import_adapter("scipy").ndimage.correlate(image, kernel, mode="constant")


def correlate_by_signal(image, kernel):
    return import_adapter("scipy").signal.correlate2d(image, kernel, mode="same")


def correlate_by_dask(image, kernel):
    chunked = pytest.importorskip("dask.array").from_array(image, chunks=150)
    return import_adapter("dask").correlate(chunked, kernel, padding_mode="zeros").compute(scheduler="synchronous")


def correlate_by_network(image, kernel):
    model = nn.Sequential(conv=nn.Conv2d(1, 1, len(kernel), padding=len(kernel) // 2, bias=False))
    network = nn.build(model, weights={"conv.weight": kernel[None, None]}, input_shape=(None, 1, None, None))
    return network(image[None, None])[0, 0]


ADAPTERS = [
    correlate_by_torch,
    correlate_by_jax,
    correlate_by_ndimage,
    correlate_by_signal,
    correlate_by_dask,
    correlate_by_network,
]


def correlate_directly(image, kernel):
    return filters.correlate(image, kernel, padding_mode="zeros", algorithm="direct", dtype=np.float64)


@pytest.mark.parametrize("correlate", ADAPTERS)
@pytest.mark.parametrize("kernel_size", [5, 41])
def test_star_field_stays_nonnegative(correlate, kernel_size):
    rng = np.random.default_rng(kernel_size)
    image = (rng.lognormal(0, 3, (300, 300)) * (rng.random((300, 300)) < 0.001)).astype(np.float32)
    kernel = (rng.random((kernel_size, kernel_size)) ** 8).astype(np.float32)
    y = correlate(image, kernel)
    is_zero = correlate_directly(image, np.ones_like(kernel)) == 0
    assert y.min() >= 0
    assert is_zero.any()
    assert not y[is_zero].any()


@pytest.mark.parametrize("correlate", ADAPTERS)
@pytest.mark.parametrize("kernel_size", [5, 41])
def test_integer_valued_floats_give_exact_sums(correlate, kernel_size):
    rng = np.random.default_rng(kernel_size)
    image = rng.integers(0, 256, (300, 300)).astype(np.float32)
    kernel = rng.integers(-9, 10, (kernel_size, kernel_size)).astype(np.float32)
    np.testing.assert_array_equal(correlate(image, kernel), correlate_directly(image, kernel))
