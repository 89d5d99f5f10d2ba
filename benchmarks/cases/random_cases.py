"""Random cases from tiny to large. A `draw_` function returns None if its case is invalid or too expensive."""

import math
from collections.abc import Callable
from dataclasses import replace
from random import Random

import pyconv
from benchmarks.cases.base import Case
from benchmarks.cases.drop_ins import DropIn
from benchmarks.cases.filters import OPENCV_BORDERS, SCIPY_MODES, Filter
from benchmarks.cases.gradients import Gradient
from benchmarks.cases.integer_images import IntegerFilter
from benchmarks.cases.layers import ACTIVATIONS, BatchNorm, Conv, Dense, Layer, Pool, Transposed
from benchmarks.cases.layouts import VIEWS
from benchmarks.cases.networks import BLOCK_NAMES, RandomNetwork
from benchmarks.cases.patterns import FLOAT_PATTERNS, PATTERNS
from pyconv._benchmark.calls import Shape

MAX_ELEMENT_COUNT = 1 << 22
MAX_FLOP_COUNT = 2e9
MAX_SCIPY_FLOP_COUNT = 5e7  # SciPy runs at about 1 GFLOP/s.
MAX_XLA_FLOP_COUNT = 2e8  # XLA is as slow on some grouped convolutions and gradients.

type Sampler[Result: Case] = Callable[[Random], Result | None]


def draw_case[Result: Case](sampler: Sampler[Result], seed: int, index: int) -> Result:
    """Returns the case with this `index`, independently of which other cases were drawn."""
    rng = Random(f"{seed}/{index}")
    while (case := sampler(rng)) is None:
        pass
    return case


def add_patterns[Result: Case](sampler: Sampler[Result]) -> Sampler[Result]:
    """Returns a sampler of the same cases, of which about half have a pattern other than dense data."""

    def draw_with_pattern(rng: Random) -> Result | None:
        case = sampler(rng)
        if case is None or case.pattern != "dense" or rng.random() < 0.5:
            return case
        is_float = case.input_dtype.kind in "fc"
        patterns = [pattern for pattern in PATTERNS[1:] if is_float or pattern not in FLOAT_PATTERNS]
        return replace(case, pattern=rng.choice([name for name in patterns if name != "nan" or case.defines_nan]))

    return draw_with_pattern


def draw_conv(rng: Random) -> Conv | None:
    shape = _draw_layer_shape(rng)
    rank = len(shape) - 2
    sizes = {1: [1, 3, 5, 7, 16, 31, 101], 2: [1, 1, 2, 3, 3, 3, 3, 4, 5, 5, 7, 11], 3: [1, 2, 3, 3, 5]}[rank]
    kernel_shape = (rng.choice(sizes),) * rank if rng.random() < 0.85 else tuple(rng.choices(sizes, k=rank))
    stride = _draw_biased(rng, 1, [2, 2, 3, 4])
    dilation = _draw_biased(rng, 1, [1, 2, 3]) if max(kernel_shape) > 1 else 1
    padding = _draw_biased(rng, dilation * (min(kernel_shape) // 2), [0])
    padding_mode = rng.choice(["zeros"] * 3 + [*SCIPY_MODES]) if 0 < padding < min(shape[2:]) else "zeros"
    filter_count, groups = _draw_filter_count_and_groups(rng, shape[1])
    layer = Conv(
        shape,
        filter_count,
        kernel_shape,
        stride=stride,
        padding=padding,
        dilation=dilation,
        groups=groups,
        padding_mode=padding_mode,
    )
    return _draw_layout(rng, layer)


def draw_dense(rng: Random) -> Dense | None:
    row_count = _draw_log_uniform(rng, 1, 1024)
    input_count = _draw_log_uniform(rng, 4, 4096)
    output_count = _draw_log_uniform(rng, 1, 4096)
    layer = Dense((row_count, input_count), output_count, dtype=_draw_storage(rng)["dtype"])
    return layer if _is_within_limits(layer) else None


def draw_transposed(rng: Random) -> Transposed | None:
    shape = _draw_layer_shape(rng)
    size, stride, padding = rng.choice([(2, 2, 0), (4, 2, 1), (3, 2, 1), (3, 1, 1), (5, 2, 2), (4, 4, 0), (6, 3, 0)])
    filter_count, groups = _draw_filter_count_and_groups(rng, shape[1])
    kernel_shape = (size,) * (len(shape) - 2)
    layer = Transposed(shape, filter_count, kernel_shape, stride=stride, padding=padding, groups=groups)
    return _draw_layout(rng, layer)


def draw_pool(rng: Random) -> Pool | None:
    shape = _draw_layer_shape(rng)
    size = rng.choice([2, 2, 3, 3, 3, 5, 7, 13])
    operation = rng.choice(["max", "max", "max", "avg", "avg", "lp", "adaptive_avg", "adaptive_max"])
    if size > min(shape[2:]):
        return None
    if operation.startswith("adaptive"):
        return _draw_layout(rng, Pool(shape, operation, rng.choice([1, size])))
    stride = rng.choice([1, 2, size])
    padding = 0 if operation == "lp" else rng.choice([0, (size - 1) // 2])
    layer = Pool(shape, operation, size, stride=stride, padding=padding)
    read_count = math.prod(layer.output_shape) * size**layer.rank  # PyTorch reads every tap of every window.
    return _draw_layout(rng, layer) if read_count <= 4 * MAX_ELEMENT_COUNT else None


def draw_conv_or_dense(rng: Random) -> Layer | None:
    return draw_dense(rng) if rng.random() < 0.08 else draw_conv(rng)


def draw_float_layer(rng: Random) -> Layer | None:
    layer = rng.choice([draw_conv] * 4 + [draw_transposed, draw_pool])(rng)
    return layer if layer and layer.dtype.startswith("float") else None


def draw_gradient(rng: Random) -> Gradient | None:
    layer = draw_float_layer(rng)
    return Gradient(layer) if layer and 2 * layer.flop_count <= MAX_FLOP_COUNT else None


def draw_forward_or_gradient(rng: Random) -> Case | None:
    return rng.choice([draw_float_layer, draw_gradient])(rng)


def draw_onnx_layer(rng: Random) -> Layer | None:
    layer = draw_float_layer(rng)
    if layer is None or getattr(layer, "padding_mode", "zeros") != "zeros":
        return None
    if isinstance(layer, Pool) and layer.operation not in ("max", "avg"):
        return None
    return replace(layer, dtype="float32", channels_last=False, view="contiguous")


def draw_activated_layer(rng: Random) -> Layer | None:
    layer = _draw_weighted_layer(rng)
    return layer and replace(layer, activation=rng.choice([*ACTIVATIONS]))


def draw_high_precision_layer(rng: Random) -> Layer | None:
    """Half of the layers have the channel counts at which "high" selects other methods than "highest"."""
    min_channel_count = rng.choice([1, 32])
    while (layer := _draw_weighted_layer(rng)) is None or min(
        layer.shape[1], layer.output_shape[1]
    ) < min_channel_count:
        pass
    return replace(layer, precision="high", dtype="float32")


def draw_jax_layer(rng: Random) -> Case | None:
    layer = draw_float_layer(rng)
    is_conv = isinstance(layer, Conv) and layer.padding_mode == "zeros"
    if not (is_conv or (isinstance(layer, Transposed) and layer.groups == 1)):
        return None
    layer = replace(layer, view="contiguous")  # JAX has no views.
    case = rng.choice([layer, Gradient(layer)])
    return case if case.flop_count <= MAX_XLA_FLOP_COUNT else None


def draw_batch_norm(rng: Random) -> Case | None:
    shape = _draw_layer_shape(rng)
    layer = _draw_layout(rng, BatchNorm(shape, is_training=rng.random() < 0.6))
    # The statistics of very few values are ill-conditioned.
    if layer is None or not layer.dtype.startswith("float") or math.prod(shape) < 8 * shape[1]:
        return None
    return rng.choice([layer, Gradient(layer)])


def draw_network(rng: Random) -> RandomNetwork | None:
    size = _draw_log_uniform(rng, 24, 320)
    shape = (_draw_biased(rng, 1, [2, 8]), 3, size, _draw_biased(rng, size, [size * 4 // 3]))
    width = 4 * _draw_log_uniform(rng, 2, 48)
    block_names = tuple(rng.choices(BLOCK_NAMES, k=rng.randint(2, 5)))
    pixel_count = shape[0] * math.prod(shape[2:]) // 4  # After the stem.
    flop_count = pixel_count * len(block_names) * 18 * width**2  # About one 3×3 convolution in each block.
    if flop_count > MAX_FLOP_COUNT or size >> block_names.count("downsample") < 8:
        return None
    return RandomNetwork(shape, width, block_names, rng.randrange(1000))


def draw_opencv_filter(rng: Random) -> Filter | None:
    channel_count = _draw_biased(rng, 0, [3, 3, 4])
    case = _draw_filter(rng, rank=2, channel_count=channel_count, padding_modes=[*OPENCV_BORDERS])
    return case if case and case.flop_count <= MAX_FLOP_COUNT else None


def draw_scipy_filter(rng: Random) -> Filter | None:
    """Draws what OpenCV does not support: signals, volumes and circular borders."""
    rank = rng.choice([1, 2, 3])
    case = _draw_filter(rng, rank=rank, channel_count=0, padding_modes=["circular"] if rank == 2 else [*SCIPY_MODES])
    return case if case and case.flop_count <= MAX_SCIPY_FLOP_COUNT else None


def draw_integer_filter(rng: Random) -> IntegerFilter | None:
    shape = _draw_spatial_shape(rng, 2) + _draw_biased(rng, (), [(3,), (3,), (4,)])
    operation = rng.choice(["correlate", "gaussian", "gaussian", "box", "pyramid", "laplace", "sobel"])
    sizes = {
        "correlate": _draw_log_uniform(rng, 2, 15),
        "gaussian": _draw_sigma(rng),
        "box": _draw_log_uniform(rng, 2, 63),
    }
    size = sizes.get(operation, 3)
    # A derivative of a 16-bit image would saturate its int16 result.
    dtype = "uint8" if operation in ("laplace", "sobel") else rng.choice(["uint8", "uint8", "uint16", "int16"])
    case = IntegerFilter(shape, operation, size, dtype=dtype, view=_draw_storage(rng)["view"])
    fits = Filter(shape[:2], operation, size).kernel_size <= min(shape[:2])
    return case if fits and math.prod(shape) <= MAX_ELEMENT_COUNT else None


def draw_strided_filter(rng: Random) -> Filter | None:
    case = _draw_any_filter(rng)
    return case and replace(case, stride=rng.choice([2, 2, 3, 4]))


def draw_extremum_filter(rng: Random) -> Filter | None:
    case = _draw_any_filter(rng)
    if case is None or case.operation not in ("correlate", "box"):
        return None
    dtype = rng.choice(["uint8", "uint16", case.dtype])
    return replace(case, operation=rng.choice(["maximum", "minimum"]), dtype=dtype)


def draw_gaussian_derivative(rng: Random) -> Filter | None:
    case = _draw_any_filter(rng)
    if case is None or case.operation != "gaussian":
        return None
    orders = tuple(rng.choices([0, 0, 1, 1, 2], k=case.rank))
    return replace(case, orders=orders) if any(orders) else None


def draw_batched_filter(rng: Random) -> Filter | None:
    case = _draw_any_filter(rng)
    if case is None or (case.operation == "sobel" and not case.suits_opencv):
        return None
    case = replace(case, batch_size=_draw_log_uniform(rng, 2, 256))
    max_flop_count = MAX_FLOP_COUNT if case.suits_opencv else MAX_SCIPY_FLOP_COUNT
    return case if math.prod(case.image_shape) <= MAX_ELEMENT_COUNT and case.flop_count <= max_flop_count else None


def draw_long_kernel(rng: Random) -> Case | None:
    """Draws kernels for which the baseline uses an FFT, a running sum or separable passes."""
    dtype = _draw_biased(rng, "float32", ["float64"])
    if rng.random() < 0.5:
        length = _draw_log_uniform(rng, 2000, 1_000_000)
        shape = _draw_biased(rng, (length,), [(2, length // 2)])
        name = rng.choice(["signal.oaconvolve", "signal.fftconvolve"])
        return DropIn(shape, name, _draw_log_uniform(rng, 256, shape[-1]), axis=len(shape) - 1, dtype=dtype)
    shape = (_draw_log_uniform(rng, 128, 1200), _draw_log_uniform(rng, 128, 1600))
    size = _draw_log_uniform(rng, 33, 301)
    cases = [
        DropIn(shape, "signal.fftconvolve", size, output_size="same", dtype=dtype),
        Filter(shape, "correlate", size, dtype=dtype),
        Filter(shape, "gaussian", size // 8, dtype=dtype),
        Filter(shape, rng.choice(["box", "maximum"]), size, dtype=dtype),
    ]
    return rng.choice(cases) if size < min(shape) else None


def draw_drop_in(rng: Random) -> DropIn | None:
    module_name = rng.choice(["ndimage", "ndimage", "signal"])
    name = rng.choice(getattr(pyconv.scipy, module_name).__all__)
    rank = 2 if name.endswith("2d") else rng.choice([1, 2, 2, 3] if module_name == "ndimage" else [1, 1, 2, 3])
    is_tiny = rng.random() < 0.15
    shape = tuple(rng.randint(3, 8) for _ in range(rank)) if is_tiny else _draw_spatial_shape(rng, rank)
    case = DropIn(shape, f"{module_name}.{name}", **_draw_storage(rng))
    case = _draw_ndimage_options(rng, case) if module_name == "ndimage" else _draw_signal_options(rng, case)
    # SciPy's time for these does not grow with the kernel.
    uses_fft = module_name == "signal" and not name.endswith(("2d", "upfirdn"))
    max_flop_count = 10 * MAX_FLOP_COUNT if uses_fft else MAX_SCIPY_FLOP_COUNT
    return case if math.prod(shape) <= MAX_ELEMENT_COUNT // 2 and case.flop_count <= max_flop_count else None


def _draw_weighted_layer(rng: Random) -> Layer | None:
    return rng.choice([draw_conv_or_dense] * 4 + [draw_transposed])(rng)


def _draw_any_filter(rng: Random) -> Filter | None:
    return _draw_biased(rng, draw_opencv_filter, [draw_scipy_filter])(rng)


def _draw_sigma(rng: Random) -> float:
    return rng.choice([0.5, 1, 1.5, 2, 4, 8])


def _draw_ndimage_options(rng: Random, case: DropIn) -> DropIn:
    case = replace(case, border=rng.choice([*SCIPY_MODES.values()]))
    if rng.random() < 0.3:
        is_mask = rng.random() < 0.5
        dtypes = ["bool", "uint8", "float64"] if is_mask else ["uint8", "uint16", "int32", "int64"]
        case = replace(case, pattern="mask" if is_mask else "dense", dtype=rng.choice(dtypes))
    if case.is_1d:
        case = replace(case, axis=rng.randrange(len(case.shape)))
    if "gaussian" in case.function_name:
        return replace(case, size=rng.choice([0.5, 1, 2, 5]))
    if case.takes_kernel or "filter" in case.function_name:
        return replace(case, size=_draw_log_uniform(rng, 2, min(31, max(2, *case.shape))))
    return case


def _draw_signal_options(rng: Random, case: DropIn) -> DropIn:
    rank = len(case.shape)
    if rng.random() < 0.25:
        dtype = rng.choice(["complex64", "complex128"])
        case = replace(case, dtype=dtype, kernel_dtype=rng.choice(["", dtype]))
    elif "int" in case.dtype:
        case = replace(case, kernel_dtype=rng.choice(["", "int64"]))
    if case.is_1d or (rank > 1 and rng.random() < 0.3):
        case = replace(case, axis=rng.randrange(rank))
    max_size = min(case.shape) if case.axis is None else case.shape[case.axis]
    case = replace(case, size=_draw_log_uniform(rng, min(2, max_size), max_size))
    if case.is_1d:
        return replace(case, rates=rng.choice([(1, 1), (1, 2), (1, 8), (2, 1), (3, 2), (160, 147)]))
    if case.function_name.endswith("2d"):
        case = replace(case, border=rng.choice(["", "fill", "wrap", "symm"]))
    return replace(case, output_size=rng.choice(["", "same", "valid"]))


def _draw_filter(rng: Random, *, rank: int, channel_count: int, padding_modes: list[str]) -> Filter | None:
    shape = _draw_spatial_shape(rng, rank)
    operation = rng.choice(["correlate", "correlate", "gaussian", "box", "sobel", "laplace"])
    kernel_size = _draw_log_uniform(rng, 2, {1: 255, 2: 63, 3: 9}[rank])
    sigma = _draw_sigma(rng)
    size = {"correlate": kernel_size, "box": kernel_size, "gaussian": sigma}.get(operation, 3)
    padding_mode = rng.choice(padding_modes)
    case = Filter(shape, operation, size, channel_count=channel_count, padding_mode=padding_mode, **_draw_storage(rng))
    return case if case.kernel_size <= min(shape) and math.prod(case.image_shape) <= MAX_ELEMENT_COUNT else None


def _draw_log_uniform(rng: Random, low: int, high: int) -> int:
    return int(math.exp(rng.uniform(math.log(low), math.log(high + 1))))


def _draw_biased[Value](rng: Random, typical: Value, alternatives: list[Value]) -> Value:
    return typical if rng.random() < 0.7 else rng.choice(alternatives)


def _draw_channel_count(rng: Random) -> int:
    return rng.choice([rng.choice([1, 3, 16, 32, 64, 128, 256, 512]), _draw_log_uniform(rng, 2, 600)])


def _draw_spatial_shape(rng: Random, rank: int) -> Shape:
    size = _draw_log_uniform(rng, 4, {1: 500_000, 2: 2000, 3: 128}[rank])
    return tuple(max(1, round(size * _draw_biased(rng, 1, [0.3, 0.6, 1.4]))) for _ in range(rank))


def _draw_layer_shape(rng: Random) -> Shape:
    batch_size = _draw_biased(rng, 1, [2, 3, 8, 32, 64])
    channel_count = _draw_channel_count(rng)
    rank = _draw_biased(rng, 2, [1, 3])
    return batch_size, channel_count, *_draw_spatial_shape(rng, rank)


def _draw_storage(rng: Random) -> dict[str, str]:
    return {
        "dtype": _draw_biased(rng, "float32", ["float64", "uint8", "int16"]),
        "view": _draw_biased(rng, VIEWS[0], [*VIEWS[1:]]),
    }


def _draw_filter_count_and_groups(rng: Random, channel_count: int) -> tuple[int, int]:
    groups = _draw_biased(rng, 1, [channel_count, channel_count, math.gcd(channel_count, rng.choice([2, 4, 32]))])
    if groups == channel_count > 1:
        return channel_count * _draw_biased(rng, 1, [2, 3]), groups
    return groups * max(1, _draw_channel_count(rng) // groups), groups


def _draw_layout[Result: Layer](rng: Random, layer: Result) -> Result | None:
    layer = replace(layer, channels_last=rng.random() < 0.5, **_draw_storage(rng))
    return layer if _is_within_limits(layer) else None


def _is_within_limits(layer: Layer) -> bool:
    # Errors are relative to the largest output, which may be near 0 if there are very few outputs.
    if min(layer.output_shape) <= 0 or math.prod(layer.output_shape) < 8:
        return False
    shapes = [layer.shape, layer.output_shape, *layer.parameter_shapes]
    return max(map(math.prod, shapes)) <= MAX_ELEMENT_COUNT and layer.flop_count <= MAX_FLOP_COUNT
