"""Hypothesis strategies. By Hypothesis's convention, each is named for the values that it generates."""

from hypothesis import assume
from hypothesis import strategies as st

from support import reference
from support.conv_cases import ACTIVATIONS, PADDING_MODES, make_conv_arguments, make_conv_transpose_arguments
from support.layouts import LAYOUTS
from support.memory import ALL_STORAGES
from support.random_data import FLOAT_DTYPES, random_normal

layouts = st.sampled_from(LAYOUTS)
float_dtypes = st.sampled_from(FLOAT_DTYPES)
storages = st.sampled_from(ALL_STORAGES)


def integer_tuples(length, min_value, max_value):
    return st.tuples(*[st.integers(min_value, max_value)] * length)


def spatial_sizes(rank):
    return integer_tuples(rank, 1, [90, 26, 10][rank - 1])


def paddings(rank, max_padding):
    return st.one_of(
        st.sampled_from(["valid", "same", "full"]),
        st.integers(0, max_padding),
        integer_tuples(rank, 0, max_padding),
        st.tuples(*[integer_tuples(2, 0, max_padding)] * rank),
    )


@st.composite
def conv_arguments(draw):
    rank = draw(st.integers(1, 3))
    groups = draw(st.sampled_from([1, 1, 2, 5]))
    in_channels = groups * draw(st.sampled_from([1, 2, 3, 8, 19]))
    out_channels = groups * draw(st.sampled_from([1, 2, 3, 8, 19]))
    input_size = draw(spatial_sizes(rank))
    kernel_size = draw(integer_tuples(rank, 1, [9, 5, 3][rank - 1]))
    options = {key: draw(st.just(1) | integer_tuples(rank, 1, 3)) for key in ("stride", "dilation")}
    options["padding"] = draw(paddings(rank, 4))
    window = reference.Window(input_size, kernel_size, **options)
    assume(window.has_output)
    options["padding_mode"] = draw(st.sampled_from(PADDING_MODES))
    options["activation"] = draw(st.sampled_from(ACTIVATIONS))
    batch_size = draw(st.integers(1, 3))
    dtype = draw(float_dtypes)
    shape = (batch_size, in_channels, *input_size)
    arguments = make_conv_arguments(shape, out_channels, kernel_size, dtype, groups=groups, **options)
    if draw(st.booleans()):
        arguments["bias"] = None
    if draw(st.booleans()):
        arguments["residual"] = random_normal((batch_size, out_channels, *window.output_size), dtype, seed=3)
        arguments["activate_before_residual"] = draw(st.booleans())
    return arguments


@st.composite
def conv_transpose_arguments(draw):
    rank = draw(st.integers(1, 3))
    groups = draw(st.sampled_from([1, 1, 2, 5]))
    in_channels = groups * draw(st.sampled_from([1, 2, 3, 17]))
    out_channels = groups * draw(st.sampled_from([1, 2, 3, 17]))
    input_size = draw(integer_tuples(rank, 1, [40, 12, 5][rank - 1]))
    kernel_size = draw(integer_tuples(rank, 1, [7, 5, 3][rank - 1]))
    options = {key: draw(integer_tuples(rank, 1, 3)) for key in ("stride", "dilation")}
    options["padding"] = draw(paddings(rank, 2))
    if options["padding"] != "same":
        options["output_padding"] = tuple(draw(st.integers(0, stride - 1)) for stride in options["stride"])
    assume(min(reference.get_transposed_window(input_size, kernel_size, **options).input_size) > 0)
    shape = (draw(st.integers(1, 2)), in_channels, *input_size)
    options["activation"] = draw(st.sampled_from(ACTIVATIONS))
    return make_conv_transpose_arguments(shape, out_channels, kernel_size, draw(float_dtypes), groups=groups, **options)


@st.composite
def pool_calls(draw):
    """The name of a pooling operator, and its arguments."""
    name = draw(st.sampled_from(["max_pool", "avg_pool", "lp_pool", "adaptive_avg_pool", "adaptive_max_pool"]))
    rank = draw(st.integers(1, 3))
    input_size = draw(spatial_sizes(rank))
    shape = (draw(st.integers(1, 2)), draw(st.sampled_from([1, 3, 8, 21])), *input_size)
    x = random_normal(shape, draw(float_dtypes))
    if name.startswith("adaptive"):
        return name, {"x": x, "output_size": draw(st.just(1) | integer_tuples(rank, 1, 7))}
    kernel_size = draw(integer_tuples(rank, 1, [12, 6, 3][rank - 1]))
    symmetric_paddings = st.tuples(*(st.integers(0, size // 2) for size in kernel_size))
    asymmetric_paddings = st.tuples(*(integer_tuples(2, 0, size - 1) for size in kernel_size))
    stride = draw(st.none() | integer_tuples(rank, 1, 3))
    options = {
        "padding": draw(st.sampled_from([0, "same"]) | symmetric_paddings | asymmetric_paddings),
        "dilation": draw(st.just(1) | integer_tuples(rank, 1, 2)),
    }
    options["ceil_mode"] = options["padding"] != "same" and draw(st.booleans())
    assume(reference.Window(input_size, kernel_size, stride or kernel_size, **options).has_output)
    # Every window must contain an input element.
    assume((reference.get_window_indices(input_size, kernel_size, stride, **options) >= 0).any(0).all())
    if name == "avg_pool":
        options["count_include_pad"] = draw(st.sampled_from([None, False, True]))
    if name == "lp_pool":
        options["norm_type"] = draw(st.sampled_from([1, 2, 3, 1.5]))
    return name, {"x": x, "kernel_size": kernel_size, "stride": stride, **options}
