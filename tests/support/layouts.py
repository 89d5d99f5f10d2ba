"""Layout conversion. The tests describe every array channels-first, as the reference implementation does."""

import itertools

import numpy as np

import pyconv

from support.memory import GUARD_PAGE_STORAGES

LAYOUT_NAMES = {"channels_first": ["NCW", "NCHW", "NCDHW"], "channels_last": ["NWC", "NHWC", "NDHWC"]}
LAYOUTS = list(LAYOUT_NAMES)
# The (layout, storage) arguments of `call_operator` that detect an out-of-bounds access.
GUARD_PAGE_VARIANTS = list(itertools.product(LAYOUTS, GUARD_PAGE_STORAGES))


def to_channels_last(array):
    return np.moveaxis(array, 1, -1)


def to_channels_first(array):
    return np.moveaxis(array, -1, 1)


def weight_to_channels_last(weight):
    return np.moveaxis(weight, (0, 1), (-1, -2))


def weight_to_channels_first(weight):
    return np.moveaxis(weight, (-1, -2), (0, 1))


def _argument_to_channels_last(name, array):
    if name == "bias":
        return array
    return weight_to_channels_last(array) if name == "weight" else to_channels_last(array)


def _result_to_channels_first(result):
    if not isinstance(result, tuple):
        return to_channels_first(result)
    if len(result) == 4:  # the gradients of x, weight, bias and residual
        converters = [to_channels_first, weight_to_channels_first, np.asarray, to_channels_first]
    else:  # pooled values and their indices
        converters = [to_channels_first, to_channels_first]
    return tuple(None if array is None else convert(array) for convert, array in zip(converters, result, strict=True))


def call_operator(name, layout="channels_first", storage=np.ascontiguousarray, **arguments):
    """Calls the operator `name` ("conv", "grad.max_pool", "Conv") for the rank of `x`, in `layout`.

    `storage`, a function of `support.memory`, is applied to each array argument after the layout conversion.
    `arguments` and the results are channels-first for either `layout`.
    """
    rank = arguments["x"].ndim - 2
    is_channels_last = layout == "channels_last"
    for key, value in arguments.items():
        if isinstance(value, np.ndarray):
            arguments[key] = storage(_argument_to_channels_last(key, value) if is_channels_last else value)
    arguments["layout"] = LAYOUT_NAMES[layout][rank - 1]
    module = pyconv.grad if name.startswith("grad.") else pyconv
    function = getattr(module, f"{name.removeprefix('grad.')}{rank}d")
    if name in ("Conv", "ConvTranspose"):
        inputs = {key: arguments.pop(key) for key in ("x", "residual", "out") if key in arguments}
        result = function(**arguments)(**inputs)
    else:
        result = function(**arguments)
    if "out" in arguments:
        assert (result[0] if isinstance(result, tuple) else result) is arguments["out"]
    return _result_to_channels_first(result) if is_channels_last else result
