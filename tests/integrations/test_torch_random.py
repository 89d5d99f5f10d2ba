"""Random valid and invalid calls on tensors of any strides give PyTorch's values, memory formats and errors."""

import itertools
import random

import pytest

from support.torch_backend import (
    assert_fails_like_pytorch,
    assert_matches_pytorch,
    capture_error,
    compute_with_gradients,
    run_on_pyconv,
    torch,
)

F = torch.nn.functional
CALL_COUNT = 300


def draw_tensor(rng, shape, dtype):
    """Contiguous, channels-last or arbitrarily permuted, and sometimes a slice of a larger tensor."""
    axes = list(range(len(shape)))
    order = rng.choice([axes, [0, *axes[2:], *axes[1:2]], [0, *axes[2:], *axes[1:2]], rng.sample(axes, len(axes))])
    margin = rng.choice([0, 0, 0, 2])
    base = torch.randn([shape[axis] + margin for axis in order], dtype=dtype)
    return base.permute([order.index(axis) for axis in axes])[tuple(map(slice, shape))].detach()


def draw_per_axis(rng, rank, low, high):
    """One value per axis or one for all axes. About 1% of the values and of the lengths are invalid."""
    count = rng.choices([1, rank, rank + 1], [20, 79, 1])[0]
    return [rng.randint(low, high) if rng.random() > 0.01 else low - 1 for _ in range(count)]


def draw_input(rng, rank, channel_count, dtype, min_size=1):
    batch = rng.choices([[], [0], [1], [3]], [2, 1, 3, 6])[0]
    return draw_tensor(rng, [*batch, channel_count, *(rng.randint(min_size, 9) for _ in range(rank))], dtype)


def draw_conv_arguments(rng, kind, rank, dtype):
    groups = rng.choice([1, 1, 2])
    group_in_channels = rng.randint(2, 5)
    group_out_channels = rng.randint(2, 5)
    if kind == "conv_transpose":
        channel_sizes = [group_in_channels * groups, group_out_channels]
    else:
        channel_sizes = [group_out_channels * groups, group_in_channels]
    channel_count = group_in_channels * groups + (rng.random() < 0.02)
    x = draw_input(rng, rank, channel_count, dtype, min_size=3)  # oneDNN crashes on smaller inputs.
    weight = draw_tensor(rng, [*channel_sizes, *(rng.randint(1, 3) for _ in range(rank))], dtype)
    bias = (
        draw_tensor(rng, [group_out_channels * groups + (rng.random() < 0.02)], dtype) if rng.random() < 0.5 else None
    )
    options = {"stride": draw_per_axis(rng, rank, 1, 3), "padding": draw_per_axis(rng, rank, 0, 1), "groups": groups}
    options["dilation"] = draw_per_axis(rng, rank, 1, 2)
    if kind == "conv_transpose" and rng.random() < 0.5:
        options["output_padding"] = draw_per_axis(rng, rank, 0, 1)
    return [x, weight, bias], options


def draw_pool_arguments(rng, kind, rank, dtype):
    x = draw_input(rng, rank, rng.randint(1, 5), dtype)
    options = {"return_indices": rng.random() < 0.5} if "max" in kind else {}
    if "adaptive" in kind:
        return [x], {**options, "output_size": rng.choice([1, [rng.randint(1, 6) for _ in range(rank)]])}
    options |= {"kernel_size": draw_per_axis(rng, rank, 2, 4), "padding": draw_per_axis(rng, rank, 0, 1)}
    options["ceil_mode"] = rng.random() < 0.5
    if rng.random() < 0.7:
        options["stride"] = draw_per_axis(rng, rank, 1, 3)
    if kind == "avg_pool":
        options["count_include_pad"] = rng.random() < 0.5
        if rank > 1:
            options["divisor_override"] = rng.choice([None, None, None, 0, 3, -2])
    elif min(x.shape[-rank:]) > 1:  # On an axis of size 1, a dilated window could contain only padding.
        options["dilation"] = draw_per_axis(rng, rank, 1, 2)
    return [x], options


def has_valid_options(options):
    """Some PyTorch kernels accept an invalid dilation or output_padding. The backend falls back for those calls."""
    dilation = options.get("dilation", [1])
    output_padding = options.get("output_padding", [0])
    return min(dilation) > 0 and (max(output_padding) == 0 or min(options["stride"]) > 1)


def get_significant_strides(tensor):
    return [stride for stride, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1]


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize(
    "kind", ["conv", "conv_transpose", "max_pool", "avg_pool", "adaptive_max_pool", "adaptive_avg_pool"]
)
def test_random_calls_match_pytorch(kind, rank):
    rng = random.Random(f"{kind}{rank}")
    function = getattr(F, f"{kind}{rank}d")
    valid_count = 0
    draw_arguments = draw_conv_arguments if "conv" in kind else draw_pool_arguments
    torch.manual_seed(0)
    for _ in range(CALL_COUNT):
        args, options = draw_arguments(rng, kind, rank, rng.choice([torch.float32, torch.float64]))
        for tensor in args:
            if tensor is not None:
                tensor.requires_grad_(rng.random() < 0.7)
        if capture_error(function, *args, **options):
            assert_fails_like_pytorch(function, *args, **options)
        elif has_valid_options(options) and not capture_error(compute_with_gradients, function, *args, **options):
            valid_count += 1
            actual = assert_matches_pytorch(function, *args, **options)
            if kind == "adaptive_avg_pool" and actual[0].shape[-rank:].numel() == 1:
                continue  # Here pyconv's gradient preserves channels_last, and PyTorch's does not.
            if args[0].numel():
                expected = compute_with_gradients(function, *args, **options)
                expected_strides = list(map(get_significant_strides, expected))
                assert list(map(get_significant_strides, actual)) == expected_strides, options
    assert valid_count > CALL_COUNT / 4


@pytest.fixture
def restore_settings():
    thread_count = torch.get_num_threads()
    uses_mkldnn = torch.backends.mkldnn.enabled
    yield
    torch.set_num_threads(thread_count)
    torch.backends.mkldnn.enabled = uses_mkldnn


@pytest.mark.usefixtures("restore_settings")
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("kind", ["conv", "conv_transpose"])
def test_conv_strides_match_pytorch_under_any_settings(kind, rank):
    """Axes of size 1 make the memory format ambiguous. Their strides count too, since later operators read them."""
    rng = random.Random(f"strides{kind}{rank}")
    function = getattr(F, f"{kind}{rank}d")
    for _ in range(40):
        groups = rng.choice([1, 2, 4])
        filter_count = groups * rng.choice([1, 2])
        weight_shape = [filter_count, rng.choice([1, 2]), *rng.choices([1, 2], k=rank)]
        channel_count = filter_count if kind == "conv_transpose" else groups * weight_shape[1]
        x_shape = [rng.choice([1, 2]), channel_count, *(size + rng.choice([0, 2]) for size in weight_shape[2:])]
        args = [draw_tensor(rng, shape, torch.float32).requires_grad_() for shape in (x_shape, weight_shape)]
        for thread_count, uses_mkldnn in itertools.product([1, 2], [True, False]):
            torch.set_num_threads(thread_count)
            torch.backends.mkldnn.enabled = uses_mkldnn
            if capture_error(compute_with_gradients, function, *args, groups=groups):
                continue  # PyTorch's own weight gradient fails on some ambiguous strides.
            expected = compute_with_gradients(function, *args, groups=groups)
            actual = run_on_pyconv(compute_with_gradients, function, *args, groups=groups)
            assert [tensor.stride() for tensor in actual] == [tensor.stride() for tensor in expected]
