"""The drop-ins against SciPy: integer results must be equal, and floats within their dtype's tolerance."""

import inspect

import numpy as np
import pytest
from scipy_helpers import (
    DTYPES,
    FUNCTIONS,
    MODES,
    assert_matches_scipy,
    draw_array,
    draw_axes,
    draw_output_dtype,
    draw_per_axis,
    draw_shape,
)

from pyconv.scipy import ndimage, signal

from support.random_data import choose_item
from support.signals import each_route  # noqa: F401
from support.subprocesses import run_python


@pytest.mark.parametrize("name", FUNCTIONS)
def test_signature_matches_scipy(name):
    actual, expected = (inspect.signature(function).parameters.values() for function in FUNCTIONS[name])
    assert [(p.name, p.kind, p.default) for p in actual] == [(p.name, p.kind, p.default) for p in expected]


def test_drop_ins_work_without_scipy():
    code = """
        import sys

        sys.modules["scipy"] = None
        from pyconv.scipy.ndimage import sobel
        from pyconv.scipy.signal import convolve2d

        print(convolve2d([[1, 2]], [[1, 1]]), sobel([0, 1, 4]))
    """
    assert run_python(code).stdout.strip() == "[[1 3 2]] [1 4 3]"


@pytest.mark.parametrize("name", ["convolve2d", "correlate2d"])
@pytest.mark.usefixtures("each_route")
def test_signal_matches_scipy_on_random_arguments(name):
    rng = np.random.default_rng(1)
    for _ in range(1500):
        mode = choose_item(rng, ["full", "same", "valid"])
        dtypes = [choose_item(rng, [*DTYPES, "g", "G"]), choose_item(rng, DTYPES)]
        shapes = [rng.integers(1, 20, 2), rng.integers(1, 8, 2)]
        if dtypes == ["?", "?"]:
            continue
        if mode == "valid":
            shapes[0] = np.maximum(*shapes)
        if rng.random() < 0.2:
            shapes.reverse()
        in1, in2 = (draw_array(rng, shape, dtype) for shape, dtype in zip(shapes, dtypes, strict=True))
        fill = choose_item(rng, [0, 0, 7, 2.5, 1 + 2j if np.result_type(in1, in2).kind == "c" else 1])
        boundary = choose_item(rng, ["fill", "fill", "wrap", "symm", "pad", "circular", "symmetric"])
        assert_matches_scipy(name, in1, in2, mode=mode, boundary=boundary, fillvalue=fill, scale=100)


@pytest.mark.parametrize("name", ["correlate", "convolve"])
def test_correlate_matches_scipy_on_random_arguments(name):
    rng = np.random.default_rng(2)
    for _ in range(1500):
        image = draw_array(rng, draw_shape(rng), choose_item(rng, DTYPES))
        axes, axis_count = draw_axes(rng, image.ndim)
        shape = rng.integers(1, 8 if axis_count < 3 else 4, axis_count)
        shape[5:] = 1
        weights = draw_array(rng, shape, choose_item(rng, ["i8", "f4", "f8", "f8", "?", "c16"]))
        weights = choose_item(rng, [weights, weights, weights / 16, weights / 9, weights * (rng.random(shape) < 0.5)])
        sizes = shape
        if axes is not None and axis_count < image.ndim:
            sizes = shape[np.argsort(np.argsort(np.mod(axes, image.ndim)))]
        origin = choose_item(rng, [0, [int(rng.integers(-(size // 2), (size - 1) // 2 + 1)) for size in sizes]])
        cval = choose_item(rng, [0.0, 3, -2.5, 1 - 2j if image.dtype.kind == "c" else 300])
        output = draw_output_dtype(rng, np.result_type(image, weights))
        options = {"output": output, "mode": choose_item(rng, MODES), "cval": cval, "origin": origin, "axes": axes}
        assert_matches_scipy(name, image, weights, **options, scale=np.abs(weights).max() * 30)


@pytest.mark.parametrize("name", ["sobel", "prewitt"])
def test_derivatives_match_scipy_on_random_arguments(name):
    rng = np.random.default_rng(3)
    for _ in range(1000):
        image = draw_array(rng, draw_shape(rng), choose_item(rng, DTYPES))
        output = draw_output_dtype(rng, image.dtype)
        if (output or image.dtype) == np.uint64:  # A negative difference wraps outside the range of C's conversion.
            output = np.int64
        axis = int(rng.integers(-image.ndim, image.ndim))
        cval = choose_item(rng, [0.0, 0.0, 3, -2.5])
        mode = draw_per_axis(rng, image.ndim, lambda: choose_item(rng, MODES))
        assert_matches_scipy(
            name, image, axis=axis, output=output, mode=mode, cval=cval, scale=30 * 4 ** (image.ndim - 1)
        )


def test_gaussian_matches_scipy_on_random_arguments():
    rng = np.random.default_rng(4)
    for _ in range(1000):
        image = draw_array(rng, draw_shape(rng), choose_item(rng, DTYPES))
        axes, axis_count = draw_axes(rng, image.ndim)
        output = draw_output_dtype(rng, image.dtype)
        if (output or image.dtype) == np.uint64:
            output = np.int64
        options = {
            "sigma": draw_per_axis(rng, axis_count, lambda: choose_item(rng, [0, 0.6, 1, 1.3, 2])),
            "order": draw_per_axis(rng, axis_count, lambda: choose_item(rng, [0, 0, 0, 1, 2, 3])),
            "mode": draw_per_axis(rng, axis_count, lambda: choose_item(rng, MODES)),
            "radius": draw_per_axis(rng, axis_count, lambda: choose_item(rng, [None, None, None, 0, 1, 3])),
            "truncate": choose_item(rng, [4.0, 4.0, 1.5]),
            "cval": choose_item(rng, [0.0, 0.0, 3, -2.5]),
        }
        assert_matches_scipy("gaussian_filter", image, **options, output=output, axes=axes, scale=30)


@pytest.fixture(scope="module")
def near_integer_image():
    """Noise, a ramp and a constant patch of each level: sums near integers, where rounding affects truncation."""
    rng = np.random.default_rng(5)
    noise = rng.integers(0, 256, (150, 1024))
    ramp = np.tile(np.arange(1024) % 256, (40, 1))
    patches = np.arange(256).reshape(4, 64).repeat(30, 0).repeat(16, 1)
    return np.vstack([noise, ramp, patches]).astype(np.uint8)


@pytest.mark.parametrize("dtype", ["u1", "u2", "i4"])
@pytest.mark.parametrize("sigma", [0.7, 1, 1.5, 3])
def test_gaussian_truncates_like_scipy(near_integer_image, sigma, dtype):
    assert_matches_scipy("gaussian_filter", near_integer_image.astype(dtype), sigma)


@pytest.mark.parametrize("kernel_size", [2, 3, 5, 7, 25])
def test_mean_truncates_like_scipy(near_integer_image, kernel_size):
    assert_matches_scipy(
        "correlate", near_integer_image[100:240], np.full((kernel_size, kernel_size), 1 / kernel_size**2)
    )


@pytest.mark.parametrize("dtype", ["u1", "f4", "f8", "c8"])
@pytest.mark.parametrize("kernel_size", [3, 31])
def test_large_images_and_kernels_match_scipy(near_integer_image, kernel_size, dtype):
    image = near_integer_image[:200, :300].astype(dtype)
    weights = np.random.default_rng(6).normal(size=(kernel_size, kernel_size))
    assert_matches_scipy("convolve", image, weights, mode="constant", cval=5)
    assert_matches_scipy("convolve", image, (weights * 3).round())
    assert_matches_scipy("convolve2d", image, np.abs(weights * 3).astype(dtype), "same", "symm")
    assert_matches_scipy("sobel", image)


def test_color_images_match_scipy(near_integer_image):
    photo = near_integer_image[:100, :300].reshape(100, 100, 3)
    for image in photo, photo / np.float32(255):
        assert_matches_scipy("gaussian_filter", image, (2, 2, 0))
        assert_matches_scipy("gaussian_filter", image, 1)
        assert_matches_scipy("correlate", image, np.ones((3, 3)) / 9, axes=(0, 1))


@pytest.mark.parametrize("dtype", ["i4", "u4", "i8", "u8"])
def test_wide_integers_wrap_exactly(dtype):
    rng = np.random.default_rng(7)
    limits = np.iinfo(dtype)
    image, kernel = (rng.integers(limits.min, limits.max, shape, dtype) for shape in [(20, 30), (3, 4)])
    assert_matches_scipy("convolve2d", image, kernel)
    assert_matches_scipy("correlate2d", image, np.ones((3, 3), dtype), "same", "wrap")
    assert_matches_scipy("correlate", image // 2, np.full((3, 3), 0.1))


def test_uint16_sums_wrap_unless_output_is_wider():
    image = np.full((8, 8), 256, np.uint16)
    kernel = np.full((4, 4), 256, np.uint16)
    assert (signal.convolve2d(image, kernel, "valid") == 0).all()
    assert (ndimage.convolve(image, kernel, output=np.int64) == 1_048_576).all()


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_non_finite_values_propagate_like_scipy(value, dtype):
    image = draw_array(np.random.default_rng(8), (40, 50), dtype)
    image[10, 20] = image[39, 0] = value
    cross = np.array([[0, 1, 0], [1, -4, 1], [0, 1e-20, 0]])
    assert_matches_scipy("correlate", image, cross)
    assert_matches_scipy("correlate", image[:5], cross, mode="constant", cval=value)
    assert_matches_scipy("correlate", np.ones((5, 5), int), cross, output=dtype, mode="constant", cval=value)
    assert_matches_scipy("correlate2d", image, cross.astype(dtype), fillvalue=value)
    assert_matches_scipy("gaussian_filter", image, 1)
    assert_matches_scipy("sobel", image)


OUTPUT_CALLS = [
    ("correlate", {"weights": [[1, 2, 3], [4, 5, 6]], "mode": "constant", "cval": 2}),
    ("convolve", {"weights": [[0.3, 0.1, 0.6]]}),
    ("sobel", {}),
    ("prewitt", {"mode": ["wrap", "nearest"]}),
    ("gaussian_filter", {"sigma": 1}),
    ("gaussian_filter", {"sigma": 0}),
    ("gaussian_filter1d", {"sigma": 1, "order": 1}),
    ("convolve1d", {"weights": [0.3, 0.1, 0.6], "axis": 0}),
    ("laplace", {}),
    ("gaussian_laplace", {"sigma": 1}),
    ("gaussian_gradient_magnitude", {"sigma": 1}),
    ("uniform_filter", {"size": (2, 5), "mode": "constant", "cval": 2}),
]


@pytest.mark.parametrize(("name", "options"), OUTPUT_CALLS)
@pytest.mark.parametrize("dtype", ["u1", "f8", ">f8", "c16"])
def test_output_may_be_strided_or_alias_input(name, options, dtype):
    drop_in, scipy_function = FUNCTIONS[name]
    image = draw_array(np.random.default_rng(9), (9, 12), dtype)
    expected = scipy_function(image, **options)
    original = image.copy()

    base = np.zeros((12, 18), dtype)
    view = base.T[::2]
    assert drop_in(image, output=view, **options) is view
    np.testing.assert_allclose(view, expected, rtol=0, atol=1e-10)
    assert not base[:, 1::2].any()
    np.testing.assert_array_equal(image, original)

    assert drop_in(image, output=image, **options) is image
    np.testing.assert_allclose(image, expected, rtol=0, atol=1e-10)


def test_output_dtype_matches_scipy():
    assert_matches_scipy("sobel", np.arange(9) ** 2, output="float32")
    assert_matches_scipy("gaussian_filter", 1e9 + np.arange(30.0) ** 2, 1, order=1, output=np.float32)
    with pytest.warns(UserWarning, match="promoting"):
        assert ndimage.correlate([1j, 2], [1, 1], output=float).dtype == np.complex128


def test_lists_scalars_and_empty_arrays_match_scipy():
    assert_matches_scipy("convolve2d", [[1, 2], [3, 4]], [[0.5, 1]])
    assert_matches_scipy("correlate", 2.0, 3.0)
    assert_matches_scipy("gaussian_filter", 2.0, 3.0)
    assert_matches_scipy("correlate", np.ones((0, 3)), np.ones((3, 3)))
    assert_matches_scipy("sobel", np.ones((3, 0), np.uint8))
    for mode in "full", "same", "valid":
        assert_matches_scipy("convolve2d", np.ones((0, 2)), np.ones((2, 2)), mode, fillvalue=3)
        assert_matches_scipy("correlate2d", np.ones((2, 2)), np.ones((0, 2)), mode)


IMAGE = np.ones((4, 5))
KERNEL = np.ones((3, 3))


@pytest.mark.filterwarnings("ignore:Casting complex values")
@pytest.mark.parametrize(
    ("name", "args", "options", "message"),
    [
        ("convolve2d", (np.ones(3), KERNEL), {}, "2-D"),
        ("convolve2d", (IMAGE, np.ones((5, 2))), {"mode": "valid"}, "fit inside"),
        ("convolve2d", (IMAGE, KERNEL), {"mode": "half"}, "mode"),
        ("correlate2d", (IMAGE, KERNEL), {"boundary": "reflect"}, "boundary"),
        ("correlate2d", (IMAGE, KERNEL), {"fillvalue": 1j}, "fillvalue"),
        ("correlate2d", (IMAGE, KERNEL), {"fillvalue": [1, 2]}, "fillvalue"),
        ("convolve2d", (IMAGE > 0, KERNEL > 0), {}, "bool"),
        ("correlate", (IMAGE, np.ones(3)), {}, "weights"),
        ("correlate", (IMAGE, np.ones((0, 3))), {}, "weights"),
        ("correlate", (IMAGE, KERNEL), {"origin": 2}, "origin"),
        ("convolve", (IMAGE, np.ones((2, 2))), {"origin": 1}, "origin"),
        ("correlate", (IMAGE, KERNEL), {"origin": (0, 0, 0)}, "origin"),
        ("correlate", (IMAGE, KERNEL), {"mode": "symm"}, "mode"),
        ("correlate", (IMAGE, KERNEL), {"mode": ["wrap", "wrap"]}, "mode"),
        ("correlate", (IMAGE, KERNEL), {"axes": (0, -2)}, "axes"),
        ("correlate", (IMAGE, KERNEL), {"axes": (0, 2)}, "axes"),
        ("correlate", (IMAGE, KERNEL), {"output": np.ones((5, 4))}, "shape"),
        ("correlate", (IMAGE, KERNEL), {"output": np.broadcast_to(0.0, (4, 5))}, "read-only"),
        ("correlate", (IMAGE, KERNEL), {"cval": 1j}, "cval"),
        ("correlate", (IMAGE, KERNEL * 1j), {"cval": 1j}, "cval"),
        ("correlate", (IMAGE * 1j, KERNEL), {"output": np.ones((4, 5))}, "complex"),
        ("correlate", (IMAGE.astype("f2"), KERNEL), {}, "float16"),
        ("sobel", (IMAGE,), {"axis": 2}, "axis 2"),
        ("gaussian_filter", (IMAGE, (1, 1, 1)), {}, "sigma"),
        ("gaussian_filter", (IMAGE, 1), {"order": -1}, "order"),
        ("gaussian_filter", (IMAGE, 1), {"radius": 1.5}, "radius"),
        ("gaussian_filter", (IMAGE, 1), {"cval": None}, "cval"),
        ("gaussian_filter", (IMAGE, 1), {"output": "bool"}, "output"),
        ("gaussian_filter1d", (IMAGE, 1), {"axis": -3}, "axis -3"),
        ("gaussian_laplace", (IMAGE, 1), {"order": 1}, "order"),
        ("gaussian_gradient_magnitude", (IMAGE, (1, 1, 1)), {}, "sigma"),
        ("laplace", (IMAGE,), {"axes": ...}, "axes"),
        ("laplace", (IMAGE,), {"mode": ["wrap"]}, "mode"),
        ("correlate1d", (IMAGE, KERNEL), {}, "weights"),
        ("convolve1d", (IMAGE, []), {}, "weights"),
        ("convolve1d", (IMAGE, 1), {}, "weights"),
        ("convolve1d", (IMAGE, [1, 1]), {"origin": 1}, "origin"),
        ("correlate1d", (IMAGE, [1]), {"mode": ["wrap"]}, "mode"),
        ("uniform_filter1d", (IMAGE, 0), {}, "size"),
        ("uniform_filter1d", (IMAGE, 2.5), {}, "float"),
        ("uniform_filter", (IMAGE, 4), {"origin": 2}, "origin"),
        ("maximum_filter", (IMAGE,), {}, "footprint"),
        ("maximum_filter", (IMAGE,), {"footprint": KERNEL * 0}, "footprint"),
        ("maximum_filter", (IMAGE,), {"footprint": [1, 1]}, "size"),
        ("minimum_filter", (IMAGE * 1j, 1), {}, "complex"),
        ("minimum_filter1d", (IMAGE.astype("g"), 3), {}, "dtype"),
    ],
)
def test_errors_have_scipy_type_and_name_parameter(name, args, options, message):
    drop_in, scipy_function = FUNCTIONS[name]
    with pytest.raises((ValueError, TypeError, RuntimeError, IndexError)) as expected:
        scipy_function(*args, **options)
    with pytest.raises(expected.type, match=message):
        drop_in(*args, **options)
