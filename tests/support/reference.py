"""The reference implementation: every operator by its definition, in float64 NumPy. It shares no code with pyconv.

Each operator has the name of the pyconv function that it checks. Arrays are channels-first with a batch axis, and
determine the rank. Each function loops over the kernel's taps, so a NaN affects exactly the outputs whose window
contains it.
"""

import functools
import itertools
import math

import numpy as np

# Maps position i of a padded axis to an index in the input axis of size n.
PAD_MODES = {
    "zeros": None,
    "reflect": lambda i, n: np.minimum(i % max(2 * n - 2, 1), -i % max(2 * n - 2, 1)),
    "symmetric": lambda i, n: np.minimum(i % (2 * n), (-1 - i) % (2 * n)),
    "replicate": lambda i, n: i.clip(0, n - 1),
    "circular": lambda i, n: i % n,
}


def sigmoid(z):
    return np.exp(-np.logaddexp(0, -z))


def normal_cdf(z):
    return np.vectorize(math.erfc, otypes=[float])(-z / 2**0.5) / 2


def gelu_logit(z):
    return (8 / np.pi) ** 0.5 * (z + 0.044715 * z**3)


def mish_gate(z):
    return np.tanh(np.logaddexp(0, z))


ACTIVATIONS = {
    None: lambda z: z,
    "relu": lambda z: np.maximum(z, 0),
    "relu6": lambda z: np.clip(z, 0, 6),
    "sigmoid": sigmoid,
    "tanh": np.tanh,
    "silu": lambda z: z * sigmoid(z),
    "leaky_relu": lambda z, slope=0.01: np.where(z < 0, slope * z, z),
    "elu": lambda z, alpha=1: np.where(z < 0, alpha * np.expm1(np.minimum(z, 0)), z),
    "clip": np.clip,
    "hardsigmoid": lambda z, alpha=1 / 6, beta=0.5: np.clip(alpha * z + beta, 0, 1),
    "hardswish": lambda z: z * np.clip(z + 3, 0, 6) / 6,
    "gelu": lambda z: z * normal_cdf(z),
    "gelu_tanh": lambda z: z * sigmoid(gelu_logit(z)),
    "mish": lambda z: z * mish_gate(z),
}
ACTIVATION_DERIVATIVES = {
    None: np.ones_like,
    "relu": lambda z: z > 0,
    "relu6": lambda z: (z > 0) & (z < 6),
    "sigmoid": lambda z: sigmoid(z) * sigmoid(-z),
    "tanh": lambda z: 1 - np.tanh(z) ** 2,
    "silu": lambda z: sigmoid(z) * (1 + z * sigmoid(-z)),
    "leaky_relu": lambda z, slope=0.01: np.where(z > 0, 1, slope),
    "elu": lambda z, alpha=1: np.where(z > 0, 1, alpha * np.exp(np.minimum(z, 0))),
    "clip": lambda z, low, high: (z > low) & (z < high),
    "hardsigmoid": lambda z, alpha=1 / 6, beta=0.5: alpha * (np.abs(alpha * z + beta - 0.5) < 0.5),
    "hardswish": lambda z: np.select([z <= -3, z < 3], [0, z / 3 + 0.5], 1),
    "gelu": lambda z: normal_cdf(z) + z * np.exp(-z * z / 2) / (2 * np.pi) ** 0.5,
    "gelu_tanh": lambda z: (
        sigmoid(gelu_logit(z)) * (1 + sigmoid(-gelu_logit(z)) * (8 / np.pi) ** 0.5 * (z + 3 * 0.044715 * z**3))
    ),
    "mish": lambda z: mish_gate(z) + z * sigmoid(z) * (1 - mish_gate(z) ** 2),
}


def activate(activation, z, channel_axis=1, functions=ACTIVATIONS):
    """Applies the entry of `functions` for a name, or for a tuple of a name and parameters."""
    name, *parameters = activation if isinstance(activation, tuple) else (activation,)
    trailing_axes = [1] * (z.ndim - 1 - channel_axis % z.ndim)
    return functions[name](
        z, *(np.reshape(value, (-1, *trailing_axes)) if np.ndim(value) else value for value in parameters)
    )


def differentiate(activation, z, channel_axis=1):
    return activate(activation, z, channel_axis, ACTIVATION_DERIVATIVES)


def as_float64(array):
    return np.asarray(array, np.float64)


def broadcast_to_axes(value, rank):
    return [int(item) for item in np.broadcast_to(value, rank)]


def reshape_bias(bias, rank):
    return as_float64(bias).reshape(-1, *[1] * rank)


class Window:
    """The geometry of a window that slides over spatial axes of `input_size`."""

    def __init__(self, input_size, kernel_size, stride=1, padding=0, dilation=1, ceil_mode=False):
        self.input_size = tuple(input_size)
        self.rank = len(input_size)
        self.kernel_size = broadcast_to_axes(kernel_size, self.rank)
        self.stride = broadcast_to_axes(stride, self.rank)
        self.dilation = broadcast_to_axes(dilation, self.rank)
        self.extents = [d * (k - 1) + 1 for k, d in zip(self.kernel_size, self.dilation, strict=True)]
        self.padding = []
        self.output_size = []
        for axis, (size, extent, step) in enumerate(zip(input_size, self.extents, self.stride, strict=True)):
            if isinstance(padding, str):
                same_padding = max((-(-size // step) - 1) * step + extent - size, 0)
                total = {"valid": 0, "full": 2 * (extent - 1), "same": same_padding}[padding]
                before = total // 2
                after = total - before
            else:
                before, after = broadcast_to_axes(padding[axis] if isinstance(padding, list | tuple) else padding, 2)
            count = (size + before + after - extent + (step - 1 if ceil_mode else 0)) // step + 1
            if ceil_mode and (count - 1) * step >= size + before:
                count -= 1
            self.padding.append((before, after))
            self.output_size.append(count)

    @property
    def has_output(self):
        return min(self.output_size) > 0

    def pad(self, array, mode="zeros", fill=0):
        if mode == "zeros":
            return np.pad(array, [(0, 0)] * (array.ndim - self.rank) + self.padding, constant_values=fill)
        for axis, (before, after) in enumerate(self.padding, -self.rank):
            array = array.take(PAD_MODES[mode](np.arange(-before, array.shape[axis] + after), array.shape[axis]), axis)
        return array

    def iterate_taps(self):
        """Yields each tap's index in the kernel, and the slice of the padded input that it reads."""
        for tap in itertools.product(*map(range, self.kernel_size)):
            axes = zip(tap, self.dilation, self.stride, self.output_size, strict=True)
            yield (..., *tap), (..., *(slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, s, n in axes))

    def get_source_indices(self, mode="zeros"):
        """For each element of the padded input, its flat index in the input, or -1 for zero padding."""
        return self.pad(np.arange(np.prod(self.input_size)).reshape(self.input_size), mode, fill=-1)


# Convolution


def split_groups(array, groups, axis):
    return array.reshape(*array.shape[:axis], groups, array.shape[axis] // groups, *array.shape[axis + 1 :])


def multiply_groups(weight, array):
    """Multiplies (groups, out, in) weights by (batch, groups, in, *spatial) values: (batch, channels, *spatial)."""
    pixels = array.reshape(*array.shape[:3], np.prod(array.shape[3:]))
    return (weight @ pixels).reshape(len(array), weight.shape[0] * weight.shape[1], *array.shape[3:])


@np.errstate(all="ignore")
def conv(
    x,
    weight,
    bias=None,
    stride=1,
    padding=0,
    dilation=1,
    groups=1,
    padding_mode="zeros",
    activation=None,
    residual=None,
    activate_before_residual=False,
):
    x = as_float64(x)
    weight = as_float64(weight)
    window = Window(x.shape[2:], weight.shape[2:], stride, padding, dilation)
    padded = split_groups(window.pad(x, padding_mode), groups, 1)
    y = sum(
        multiply_groups(split_groups(weight[tap], groups, 0), padded[region]) for tap, region in window.iterate_taps()
    )
    if bias is not None:
        y += reshape_bias(bias, window.rank)
    if residual is None:
        return activate(activation, y)
    if activate_before_residual:
        return activate(activation, y) + as_float64(residual)
    return activate(activation, y + as_float64(residual))


def scatter_add(values, indices, input_size):
    """Adds (batch, channels, ...) values into planes of `input_size` at flat `indices`. Index -1 is discarded."""
    total = np.zeros((*values.shape[:2], np.prod(input_size) + 1))
    batch, channel = np.indices(values.shape, sparse=True)[:2]
    np.add.at(total, (batch, channel, indices), values)
    return total[..., :-1].reshape(*values.shape[:2], *input_size)


def compute_input_grad(dy, weight, groups, window, mode="zeros"):
    """The adjoint of a convolution: accumulates each element of `dy` into the inputs of its window."""
    indices = window.get_source_indices(mode)
    padded = np.zeros((len(dy), weight.shape[1] * groups, *indices.shape))
    for tap, region in window.iterate_taps():
        transposed_weight = split_groups(weight[tap], groups, 0).swapaxes(1, 2)
        padded[region] += multiply_groups(transposed_weight, split_groups(dy, groups, 1))
    return scatter_add(padded, indices, window.input_size)


def compute_weight_grad(dy, x, weight_shape, groups, window, mode="zeros"):
    def to_matrices(array):  # (groups, channels, batch * pixels)
        return array.swapaxes(0, 1).reshape(groups, array.shape[1] // groups, array.size // array.shape[1])

    padded = window.pad(x, mode)
    gradient = np.zeros(weight_shape)
    for tap, region in window.iterate_taps():
        gradient[tap] = (to_matrices(dy) @ to_matrices(padded[region]).swapaxes(1, 2)).reshape(weight_shape[:2])
    return gradient


def compute_bias_grad(dy):
    return dy.sum((0, *range(2, dy.ndim)))


@np.errstate(all="ignore")
def conv_grad(
    dy,
    x,
    weight,
    bias=None,
    stride=1,
    padding=0,
    dilation=1,
    groups=1,
    padding_mode="zeros",
    activation=None,
    residual=None,
    activate_before_residual=False,
):
    """The gradients of x, weight, bias and residual."""
    dy = as_float64(dy)
    x = as_float64(x)
    weight = as_float64(weight)
    output_grad = dy
    if activation:
        addend = None if activate_before_residual else residual
        preactivation = conv(x, weight, bias, stride, padding, dilation, groups, padding_mode, residual=addend)
        dy = dy * differentiate(activation, preactivation)
    window = Window(x.shape[2:], weight.shape[2:], stride, padding, dilation)
    return (
        compute_input_grad(dy, weight, groups, window, padding_mode),
        compute_weight_grad(dy, x, weight.shape, groups, window, padding_mode),
        None if bias is None else compute_bias_grad(dy),
        None if residual is None else output_grad if activate_before_residual else dy,
    )


def get_transposed_window(input_size, kernel_size, stride=1, padding=0, output_padding=0, dilation=1):
    """A transposed convolution is the input gradient of a convolution. Returns that convolution's window."""
    window = Window(input_size, kernel_size, stride, padding, dilation)
    if isinstance(padding, str) and padding == "same":
        return Window(np.multiply(input_size, window.stride), kernel_size, stride, padding, dilation)
    axes = zip(
        input_size,
        window.stride,
        window.extents,
        window.padding,
        broadcast_to_axes(output_padding, window.rank),
        strict=True,
    )
    output_size = [(n - 1) * step + extent - sum(pad) + extra for n, step, extent, pad, extra in axes]
    window = Window(output_size, kernel_size, stride, window.padding, dilation)
    window.output_size = list(input_size)  # output_padding >= stride would add windows that x has no element for
    return window


@np.errstate(all="ignore")
def conv_transpose(x, weight, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1, activation=None):
    x = as_float64(x)
    weight = as_float64(weight)
    window = get_transposed_window(x.shape[2:], weight.shape[2:], stride, padding, output_padding, dilation)
    y = compute_input_grad(x, weight, groups, window)
    return activate(activation, y if bias is None else y + reshape_bias(bias, window.rank))


@np.errstate(all="ignore")
def conv_transpose_grad(
    dy, x, weight, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1, activation=None
):
    dy = as_float64(dy)
    x = as_float64(x)
    weight = as_float64(weight)
    preactivation = conv_transpose(x, weight, bias, stride, padding, output_padding, groups, dilation)
    dy = dy * differentiate(activation, preactivation)
    window = get_transposed_window(x.shape[2:], weight.shape[2:], stride, padding, output_padding, dilation)
    dx = conv(dy, weight, None, stride, window.padding, dilation, groups)[tuple(map(slice, x.shape))]
    dw = compute_weight_grad(x, dy, weight.shape, groups, window)
    return dx, dw, None if bias is None else compute_bias_grad(dy), None


@np.errstate(all="ignore")
def dense(x, weight, bias=None, activation=None):
    y = as_float64(x) @ as_float64(weight).T + (0 if bias is None else as_float64(bias))
    return activate(activation, y, channel_axis=-1)


@np.errstate(all="ignore")
def dense_grad(dy, x, weight, bias=None, activation=None):
    dy = as_float64(dy) * differentiate(activation, dense(x, weight, bias), channel_axis=-1)
    rows = dy.reshape(-1, len(weight))
    dw = rows.T @ as_float64(x).reshape(-1, np.shape(weight)[1])
    return dy @ as_float64(weight), dw, None if bias is None else rows.sum(0), None


# Pooling. Each operator reduces over the first axis of a table of flat input indices, of shape (taps, *output size).

# Entries of the table that are outside the input.
PADDING = -1
BEYOND_PADDING = -2


def get_window_indices(input_size, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False):
    window = Window(input_size, kernel_size, kernel_size if stride is None else stride, padding, dilation, ceil_mode)
    indices = np.pad(window.get_source_indices(), [(0, step) for step in window.stride], constant_values=BEYOND_PADDING)
    return np.stack([indices[region] for _, region in window.iterate_taps()])


def get_adaptive_indices(input_size, output_size):
    flat_indices = np.arange(np.prod(input_size)).reshape(input_size)
    output_size = broadcast_to_axes(output_size, len(input_size))
    slices = [
        [slice(i * n // m, -(-(i + 1) * n // m)) for i in range(m)]
        for n, m in zip(input_size, output_size, strict=True)
    ]
    windows = [flat_indices[region].ravel() for region in itertools.product(*slices)]
    return np.array(list(itertools.zip_longest(*windows, fillvalue=BEYOND_PADDING))).reshape(-1, *output_size)


def gather(x, indices):
    """Returns (batch, channels, taps, *output size) values, with 0 outside the input."""
    planes = x.reshape(*x.shape[:2], np.prod(x.shape[2:]))
    return np.where(indices >= 0, planes[:, :, np.maximum(indices, 0)], x.dtype.type(0))


def reduce_max(x, indices):
    """The maxima, in `x.dtype`, and their indices. As in PyTorch, ties return the first index, and NaNs the last."""
    values = gather(x, indices)
    maximum = values[:, :, 0]
    argmax = np.broadcast_to(indices[0], maximum.shape)
    for tap, index in enumerate(indices):
        value = values[:, :, tap]
        is_new_maximum = (index >= 0) & ((argmax < 0) | (value > maximum) | (value != value))
        maximum = np.where(is_new_maximum, value, maximum)
        argmax = np.where(is_new_maximum, index, argmax)
    return maximum, argmax


def max_pool(x, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False, return_indices=False):
    indices = get_window_indices(x.shape[2:], kernel_size, stride, padding, dilation, ceil_mode)
    result = reduce_max(np.asarray(x), indices)
    return result if return_indices else result[0]


def adaptive_max_pool(x, output_size, return_indices=False):
    result = reduce_max(np.asarray(x), get_adaptive_indices(x.shape[2:], output_size))
    return result if return_indices else result[0]


def get_indices_and_divisor(
    input_size, kernel_size, stride=None, padding=0, ceil_mode=False, count_include_pad=None, dilation=1
):
    indices = get_window_indices(input_size, kernel_size, stride, padding, dilation, ceil_mode)
    if count_include_pad is None:
        count_include_pad = not (isinstance(padding, str) and padding == "same")
    return indices, (indices >= (PADDING if count_include_pad else 0)).sum(0)


@np.errstate(all="ignore")
def avg_pool(x, *window, **options):
    indices, divisor = get_indices_and_divisor(x.shape[2:], *window, **options)
    return gather(as_float64(x), indices).sum(2) / divisor


@np.errstate(all="ignore")
def adaptive_avg_pool(x, output_size):
    indices = get_adaptive_indices(x.shape[2:], output_size)
    return gather(as_float64(x), indices).sum(2) / (indices >= 0).sum(0)


@np.errstate(all="ignore")
def lp_pool(x, norm_type, kernel_size, stride=None, ceil_mode=False, padding=0, dilation=1):
    values = gather(as_float64(x), get_window_indices(x.shape[2:], kernel_size, stride, padding, dilation, ceil_mode))
    return np.linalg.norm(values, norm_type, axis=2)


def scatter_taps(contributions, indices, input_size):
    contributions = np.broadcast_to(contributions, (*contributions.shape[:2], *indices.shape))
    return scatter_add(contributions, np.maximum(indices, -1), input_size)


def max_pool_grad(dy, x, *window, **options):
    return scatter_add(as_float64(dy), max_pool(x, *window, **options, return_indices=True)[1], x.shape[2:])


def adaptive_max_pool_grad(dy, x, output_size):
    return scatter_add(as_float64(dy), adaptive_max_pool(x, output_size, return_indices=True)[1], x.shape[2:])


def avg_pool_grad(dy, x, *window, **options):
    indices, divisor = get_indices_and_divisor(x.shape[2:], *window, **options)
    return scatter_taps((as_float64(dy) / divisor)[:, :, None], indices, x.shape[2:])


def adaptive_avg_pool_grad(dy, x, output_size):
    indices = get_adaptive_indices(x.shape[2:], output_size)
    return scatter_taps((as_float64(dy) / (indices >= 0).sum(0))[:, :, None], indices, x.shape[2:])


@np.errstate(all="ignore")
def lp_pool_grad(dy, x, norm_type, kernel_size, stride=None, ceil_mode=False, padding=0, dilation=1):
    indices = get_window_indices(x.shape[2:], kernel_size, stride, padding, dilation, ceil_mode)
    values = gather(as_float64(x), indices)
    norm = np.linalg.norm(values, norm_type, axis=2, keepdims=True)
    derivatives = np.where(values == 0, 0, np.sign(values) * (abs(values) / norm) ** (norm_type - 1))
    return scatter_taps(as_float64(dy)[:, :, None] * derivatives, indices, x.shape[2:])


# Image filters. Arguments that name an axis give its index among the filtered axes.


def apply_along_axes(function):
    """Adds the options `channel_axis`, `axes` and `stride` to a filter of the last `rank` axes of an image."""

    @functools.wraps(function)
    @np.errstate(all="ignore")
    def wrapper(image, *arguments, channel_axis=None, axes=None, stride=1, **options):
        if axes is None:
            axes = np.delete(np.arange(np.ndim(image)), [] if channel_axis is None else channel_axis)
        rank = np.size(axes)
        last_axes = range(-rank, 0)
        result = function(np.moveaxis(image, axes, last_axes), rank, *arguments, **options)
        steps = [slice(None, None, step) for step in broadcast_to_axes(stride, rank)]
        return np.moveaxis(result[..., *steps], last_axes, axes)

    return wrapper


def pad_image(image, kernel_shape, padding="same", padding_mode="reflect", flipped=False):
    if isinstance(padding, str) and padding == "same":
        padding = [((k - 1) // 2, k // 2) if flipped else (k // 2, (k - 1) // 2) for k in kernel_shape]
    return Window(image.shape[-len(kernel_shape) :], kernel_shape, padding=padding).pad(image, padding_mode)


def sum_taps(padded, kernel):
    window = Window(padded.shape[-kernel.ndim :], kernel.shape)
    return sum(kernel[tap] * padded[region] for tap, region in window.iterate_taps())


def get_axis_taps(padded, size, axis):
    """The view of `padded` that each of `size` taps along `axis` reads."""
    return np.moveaxis(np.lib.stride_tricks.sliding_window_view(padded, size, axis), -1, 0)


def correlate_separably(image, kernels, **padding_options):
    result = pad_image(as_float64(image), [len(kernel) for kernel in kernels], **padding_options)
    for axis, kernel in enumerate(kernels, -len(kernels)):
        result = sum(map(np.multiply, as_float64(kernel), get_axis_taps(result, len(kernel), axis), strict=True))
    return result


def compute_outer_product(kernels):
    return functools.reduce(np.multiply.outer, map(as_float64, kernels))


@apply_along_axes
def correlate(image, _rank, kernel, **padding_options):
    return sum_taps(pad_image(as_float64(image), np.shape(kernel), **padding_options), as_float64(kernel))


def convolve(image, kernel, **options):
    return correlate(image, np.flip(kernel), flipped=True, **options)


@apply_along_axes
def separable(image, _rank, kernels, **padding_options):
    return correlate_separably(image, [[1] if taps is None else taps for taps in kernels], **padding_options)


@apply_along_axes
def compute_edges(image, rank, smoothing, axis=None, **padding_options):
    """The derivative along `axis`, or the gradient magnitude if it is None."""

    def compute_derivative(index):
        kernels = [[-1, 0, 1] if i == index else smoothing for i in range(rank)]
        return correlate_separably(image, kernels, **padding_options)

    if axis is None:
        return np.sqrt(sum(compute_derivative(index) ** 2 for index in range(rank)))
    return compute_derivative(axis % rank)


def sobel(image, axis=None, **options):
    return compute_edges(image, [1, 2, 1], axis, **options)


def scharr(image, axis=None, **options):
    return compute_edges(image, [3, 10, 3], axis, **options)


def prewitt(image, axis=None, **options):
    return compute_edges(image, [1, 1, 1], axis, **options)


def make_gaussian_kernel(sigma, order=0, truncate=4):
    if not sigma:
        return np.ones(1)
    radius = int(truncate * sigma + 0.5)
    x = np.arange(-radius, radius + 1) / sigma
    taps = np.exp(-0.5 * x**2)
    return taps / taps.sum() * np.polynomial.HermiteE.basis(order)(x) / sigma**order


@apply_along_axes
def gaussian(image, rank, sigma, order=0, truncate=4, **padding_options):
    pairs = zip(np.broadcast_to(sigma, rank), broadcast_to_axes(order, rank), strict=True)
    return correlate_separably(image, [make_gaussian_kernel(*pair, truncate) for pair in pairs], **padding_options)


@apply_along_axes
def reduce_rectangles(image, rank, reduction, size, **padding_options):
    sizes = broadcast_to_axes(size, rank)
    result = pad_image(image, sizes, **padding_options)
    for axis, count in enumerate(sizes, -rank):
        result = reduction(get_axis_taps(result, count, axis), axis=0)
    return result


def box(image, size, **options):
    return reduce_rectangles(as_float64(image), np.mean, size, **options)


def maximum(image, size, **options):
    """In the dtype of `image`, because float64 does not hold every 64-bit integer."""
    return reduce_rectangles(image, np.max, size, **options)


def minimum(image, size, **options):
    return reduce_rectangles(image, np.min, size, **options)


@apply_along_axes
def laplace(image, rank, **padding_options):
    axes = range(rank)
    kernel = sum(compute_outer_product([[1, -2, 1] if i == j else [0, 1, 0] for i in axes]) for j in axes)
    return sum_taps(pad_image(as_float64(image), kernel.shape, **padding_options), kernel)


def saturate(values, dtype):
    """The value that a result of the integer `dtype` approximates, before it is rounded."""
    return np.nan_to_num(as_float64(values)).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
