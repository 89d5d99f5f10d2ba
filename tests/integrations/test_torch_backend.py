"""The public behaviour of the PyTorch backend: enabling, statistics, fallbacks, training, memory and threads."""

import copy
import gc
import re
import sys
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import pyconv
from pyconv import _diagnostics

from support.subprocesses import run_python
from support.torch_backend import (
    WrapperTensor,
    assert_fails_like_pytorch,
    assert_matches_pytorch,
    assert_tensors_close,
    backend,
    compute_with_gradients,
    make_fake_tensor,
    run_on_pyconv,
    torch,
)

nn = torch.nn
F = torch.nn.functional
MEMORY_FORMATS = [torch.contiguous_format, torch.channels_last]
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc, or forks")


@pytest.fixture(autouse=True)
def reset_backend():
    torch.manual_seed(0)
    backend.reset_stats()
    yield
    backend.disable()


def make_conv_block(in_channels, out_channels, kernel_size, stride=1):
    conv = nn.Conv2d(in_channels, out_channels, kernel_size, stride=stride, padding=kernel_size // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(out_channels))


class ResidualBlock(nn.Module):
    def __init__(self, in_channels, out_channels, stride):
        super().__init__()
        self.body = nn.Sequential(
            make_conv_block(in_channels, out_channels, 3, stride),
            nn.ReLU(),
            make_conv_block(out_channels, out_channels, 3),
        )
        self.skip = make_conv_block(in_channels, out_channels, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x):
        return F.relu(self.body(x) + self.skip(x))


def make_small_resnet():
    stem = [make_conv_block(3, 16, 3), nn.ReLU(), nn.MaxPool2d(3, stride=2, padding=1)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10)]
    return nn.Sequential(*stem, ResidualBlock(16, 16, stride=1), ResidualBlock(16, 32, stride=2), *head)


def make_all_layers_model():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, padding="same"),
        nn.MaxPool2d(2),
        nn.ConvTranspose2d(8, 6, 4, stride=2, padding=1),
        nn.AvgPool2d(2),
        nn.Conv2d(6, 6, 3, padding=1, groups=6, padding_mode="reflect"),
        nn.AdaptiveMaxPool2d(5),
        nn.AdaptiveAvgPool2d(3),
        nn.AdaptiveAvgPool2d(1),
    )


# Enabling and statistics


def test_enable_and_disable_are_idempotent():
    x = torch.randn(1, 2, 5, 5)
    weight = torch.randn(3, 2, 3, 3)
    for call_count in (1, 2):
        backend.enable()
        backend.enable()
        F.conv2d(x, weight)
        backend.disable()
        F.conv2d(x, weight)
        backend.disable()
        assert backend.stats() == {"handled": {"convolution": call_count}, "fallback": {}}


def test_enabled_restores_previous_state():
    with backend.enabled():
        with backend.enabled():
            pass
        assert backend.is_enabled()
    assert not backend.is_enabled()
    with pytest.raises(KeyError), backend.enabled():
        raise KeyError
    assert not backend.is_enabled()


def test_overlapping_blocks_stay_enabled_until_the_last_ends():
    first = backend.enabled()  # as in another thread
    first.__enter__()
    with backend.enabled():
        first.__exit__(None, None, None)
        assert backend.is_enabled()
    assert not backend.is_enabled()


def test_disable_restores_dispatch_tables_and_results():
    def get_state():
        names = [name for name in torch._C._dispatch_get_all_op_names() if re.search("conv|pool|batch_norm", name)]
        return [torch._C._dispatch_dump_table(name) for name in sorted(names)], model(x).tolist()

    model = make_all_layers_model()
    x = torch.randn(2, 3, 12, 12)
    before = get_state()
    assert run_on_pyconv(get_state)[0] != before[0]
    assert get_state() == before


@pytest.mark.filterwarnings("error:.*autograd kernel was not registered")
@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.max_pool2d(x, 2),
        lambda x: F.adaptive_avg_pool2d(x, 1),
        lambda x: F.batch_norm(x, None, None, training=True),
    ],
    ids=["max_pool", "global_pool", "batch_norm"],
)
def test_disable_restores_gradients_under_the_python_dispatcher(function):
    """`torch.compile` and `torch.export` trace with that dispatcher, which caches the kernel of each key."""

    def run_function():
        with torch._dispatch.python.enable_python_dispatcher():
            return compute_with_gradients(function, x)

    x = torch.randn(2, 3, 4, 4, requires_grad=True)
    expected = compute_with_gradients(function, x)
    with backend.enabled():
        run_function()
    assert_tensors_close(run_function(), expected)


def test_backend_prints_no_output_or_warnings():
    process = run_python("""
        import warnings, torch, pyconv
        warnings.simplefilter("error")
        for _ in range(2):
            with pyconv.torch.enabled():
                x = torch.randn(1, 2, 8, 8, requires_grad=True)
                torch.max_pool2d(torch.conv2d(x, torch.randn(2, 2, 3, 3)), 2).sum().backward()
                torch.max_pool2d(x.half(), 2)
        pyconv.torch.enable()
    """)
    assert process.stdout + process.stderr == ""


def test_import_without_pytorch_names_extra():
    process = run_python("import sys; sys.modules['torch'] = None; import pyconv.torch", check=False)
    assert "'torch' extra" in process.stderr


def test_stats_returns_snapshot_of_counts_by_operator():
    model = make_all_layers_model()
    x = torch.randn(2, 3, 12, 12)
    run_on_pyconv(lambda: model(x).sum().backward())
    counts = {"convolution": 3, "max_pool2d_with_indices": 1, "avg_pool2d": 1, "adaptive_max_pool2d": 1}
    counts["adaptive_avg_pool2d"] = 2
    snapshot = backend.stats()
    backend.reset_stats()
    assert snapshot["handled"] == counts | {f"{name}_backward": count for name, count in counts.items()}
    assert backend.stats() == {"handled": {}, "fallback": {}}


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_inference_pooling_skips_indices(mode, rank):
    x = torch.randn(2, 3, *[6] * rank, requires_grad=True)
    with mode():
        for name, size, operator in [("max_pool", 2, f"max_pool{rank}d"), ("adaptive_avg_pool", 1, None)]:
            function = getattr(F, f"{name}{rank}d")
            assert_tensors_close([run_on_pyconv(function, x, size)], [function(x, size)])
            assert backend.stats()["handled"] == {operator or f"{name}{max(rank, 2)}d": 1}


# Fallbacks


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.int64], ids=str)
def test_unsupported_dtypes_fall_back(dtype):
    def run_layers():
        return F.max_pool2d(F.conv2d(x, weight), 2)

    x, weight = ((3 * torch.randn(shape)).to(dtype) for shape in [(1, 2, 8, 8), (3, 2, 3, 3)])
    expected = run_layers()
    with backend.enabled():
        assert torch.equal(run_layers(), expected)
    reason = f"dtype {dtype}"
    assert backend.stats() == {"handled": {}, "fallback": {("convolution", reason): 1, ("max_pool2d", reason): 1}}


def test_autocast_falls_back():
    with backend.enabled(), torch.autocast("cpu"):
        assert nn.Conv2d(2, 3, 3)(torch.randn(1, 2, 5, 5)).dtype == torch.bfloat16
    assert backend.stats()["fallback"] == {("convolution", "dtype torch.bfloat16"): 1}


def test_non_cpu_devices_fall_back():
    # The lazy device needs no hardware, and can be set up only once in a process.
    run_python("""
        import torch, torch._lazy.ts_backend, pyconv.torch

        torch._lazy.ts_backend.init()
        x = torch.randn(1, 2, 8, 8)
        with pyconv.torch.enabled():
            y = torch.nn.functional.avg_pool2d(x.to("lazy"), 2)
        assert pyconv.torch.stats() == {"handled": {}, "fallback": {("avg_pool2d", "device lazy"): 1}}
        torch.testing.assert_close(y.cpu(), torch.nn.functional.avg_pool2d(x, 2))
    """)


def test_shape_inference_is_not_counted():
    with backend.enabled(), torch.device("meta"):
        y = make_all_layers_model()(torch.randn(2, 3, 12, 12))
        y.sum().backward()
    assert (y.shape, y.device.type) == ((2, 6, 1, 1), "meta")
    assert backend.stats() == {"handled": {}, "fallback": {}}


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_mkldnn_tensors_fall_back():
    x = torch.randn(1, 2, 8, 8)
    with backend.enabled():
        y = F.avg_pool2d(x.to_mkldnn(), 2).to_dense()
    torch.testing.assert_close(y, F.avg_pool2d(x, 2))
    assert backend.stats()["fallback"] == {("avg_pool2d", "layout torch._mkldnn"): 1}


@pytest.mark.filterwarnings("ignore:.*quantize")
def test_quantized_tensors_fall_back():
    x = torch.quantize_per_tensor(torch.randn(1, 2, 8, 8), 0.1, 128, torch.quint8)
    expected = F.max_pool2d(x, 2)
    with backend.enabled(), torch.inference_mode():
        assert torch.equal(F.max_pool2d(x, 2), expected)
    assert backend.stats()["fallback"] == {("max_pool2d", "dtype torch.quint8"): 1}


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize(
    ("convert", "reason"),
    [
        (torch.Tensor.to_sparse, "layout torch.sparse_coo"),
        (lambda x: torch.nested.nested_tensor(list(x)), "nested tensor"),
    ],
    ids=["sparse", "nested"],
)
def test_sparse_and_nested_tensors_raise_pytorch_error(convert, reason):
    x = convert(torch.randn(2, 2, 4, 4))
    with backend.enabled(), torch.inference_mode(), pytest.raises(NotImplementedError, match="aten::avg_pool2d"):
        F.avg_pool2d(x, 2)
    assert backend.stats() == {"handled": {}, "fallback": {("avg_pool2d", reason): 1}}


def test_fake_tensors_do_not_use_cached_plans():
    model = make_all_layers_model()
    x = torch.randn(2, 3, 12, 12)
    expected = run_on_pyconv(model, x)
    backend.reset_stats()
    with backend.enabled(), torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True) as mode:
        assert model(mode.from_tensor(x)).shape == expected.shape
    assert backend.stats() == {"handled": {}, "fallback": {}}


INVALID_CALLS = {
    "channels": lambda x, w: F.conv2d(x, w[:, :1]),
    "mixed types": lambda x, w: F.conv2d(x, w.double()),
    "bias size": lambda x, w: F.conv2d(x, w, torch.ones(4)),
    "no window fits": lambda x, w: F.conv2d(x, w, dilation=9),
    "zero dilation": lambda x, w: F.conv2d(x, w, dilation=0),
    "wide padding": lambda x, w: F.avg_pool2d(x, 2, padding=2),
    "gradient shape": lambda x, w: torch.ops.aten.avg_pool2d_backward(x, x, [2], [2], [0], False, True, None),
}


@pytest.mark.parametrize("call", INVALID_CALLS.values(), ids=INVALID_CALLS)
def test_invalid_calls_raise_pytorch_error_and_count_as_fallback(call):
    assert_fails_like_pytorch(call, torch.randn(1, 2, 8, 8), torch.randn(3, 2, 3, 3))
    assert not backend.stats()["handled"]
    assert [(reason, count) for (_, reason), count in backend.stats()["fallback"].items()] == [("invalid arguments", 1)]


def test_freed_storage_raises_pytorch_error():
    x = torch.randn(1, 2, 8, 8)
    run_on_pyconv(F.avg_pool2d, x, 2)
    x.untyped_storage().resize_(0)
    assert_fails_like_pytorch(F.avg_pool2d, x, 2)


def compute_channels_last_batch_norm_gradient(dy):
    """The backend copies a contiguous `dy` to the memory format of `x`."""
    x = torch.ones(dy.shape).to(memory_format=torch.channels_last)
    statistics = [torch.ones(2), torch.ones(2), None, None]
    return torch.ops.aten.native_batch_norm_backward(dy, x, None, *statistics, False, 0.1, [True, False, False])


IMAGE_SHAPE = (2, 2, 2, 2)
OPERAND_CALLS = {
    "max pool": (IMAGE_SHAPE, lambda x: F.max_pool2d(x, 2)),
    "average pool": (IMAGE_SHAPE, lambda x: F.avg_pool2d(x, 2)),
    "adaptive pool": (IMAGE_SHAPE, lambda x: F.adaptive_avg_pool2d(x, 2)),
    "global pool": (IMAGE_SHAPE, lambda x: F.adaptive_avg_pool2d(x, 1)),
    "pool gradient": (IMAGE_SHAPE, lambda dy: torch.ops.aten._adaptive_avg_pool2d_backward(dy, torch.ones(2, 2, 4, 4))),
    "conv input": (IMAGE_SHAPE, lambda x: F.conv2d(x, torch.ones(1, 2, 1, 1))),
    "conv weight": (IMAGE_SHAPE, lambda weight: F.conv2d(torch.ones(1, 2, 4, 4), weight)),
    "conv bias": ((2,), lambda bias: F.conv2d(torch.ones(1, 1, 4, 4), torch.ones(2, 1, 1, 1), bias)),
    "batch norm input": (IMAGE_SHAPE, lambda x: F.batch_norm(x, torch.ones(2), torch.ones(2))),
    "batch norm gradient": (IMAGE_SHAPE, compute_channels_last_batch_norm_gradient),
    "running mean": ((2,), lambda mean: F.batch_norm(torch.ones(3, 2), mean, torch.ones(2), training=True)),
}


@pytest.mark.parametrize(("shape", "call"), OPERAND_CALLS.values(), ids=OPERAND_CALLS)
@pytest.mark.parametrize("make_tensor", [make_fake_tensor, WrapperTensor])
@pytest.mark.parametrize("storage_offset", [0, 5])
def test_tensor_without_memory_raises(shape, call, make_tensor, storage_offset):
    run_on_pyconv(call, torch.ones(shape))
    tensor = make_tensor(shape, storage_offset)
    with backend.enabled(), torch._C._DisableTorchDispatch(), pytest.raises(RuntimeError, match="not allocated"):
        call(tensor)


@pytest.mark.parametrize(
    "function", [lambda x: F.conv2d(x, torch.ones(1, 2, 1, 1)), lambda x: F.max_pool2d(x, 2)], ids=["conv", "pool"]
)
@pytest.mark.parametrize("storage_bytes", [0, 4, 4 * 63])
@pytest.mark.parametrize("step", [1, 3])
def test_view_beyond_its_storage_raises(function, storage_bytes, step):
    x = torch.randn(2, 2, 4, 4)[1:, :, ::step]
    run_on_pyconv(function, x)
    x.untyped_storage().resize_(storage_bytes)
    with backend.enabled(), pytest.raises(RuntimeError, match=r"not allocated|expected at least 256"):
        function(x)


@pytest.mark.parametrize("function", [F.max_pool2d, F.avg_pool2d])
def test_pooling_gradient_needs_no_input_storage(function):
    def compute_gradient():
        hidden = (x + 1)[1:]
        y = function(hidden, 2)
        hidden.untyped_storage().resize_(0)
        return torch.autograd.grad(y.sum(), x)

    x = torch.randn(2, 2, 4, 4, requires_grad=True)
    assert_tensors_close(run_on_pyconv(compute_gradient), compute_gradient())


# Algorithms


@pytest.mark.parametrize("algorithm", ["direct", "im2col", "pointwise", "depthwise", "winograd", "fft"])
def test_every_layer_runs_with_any_algorithm(algorithm):
    model = make_all_layers_model().double()
    x = torch.randn(2, 3, 12, 12, dtype=torch.float64, requires_grad=True)
    with backend.enabled(algorithm=algorithm):
        actual = compute_with_gradients(model, x)
    assert not backend.stats()["fallback"]
    assert_tensors_close(actual, compute_with_gradients(model, x))


@pytest.mark.parametrize("name", ["conv2d", "conv_transpose2d"])
def test_algorithm_applies_forward_and_backward_until_restored(name):
    def assert_uses_algorithm(algorithm):
        y = getattr(F, name)(x, weight, padding=1)
        arrays = [tensor.detach().numpy() for tensor in (x, weight)]
        options = {"padding": 1, "algorithm": algorithm}
        expected = [getattr(pyconv, name)(*arrays, **options)]
        expected += getattr(pyconv.grad, name)(arrays[0], *arrays, **options)[:2]
        actual = [y, *torch.autograd.grad(y, [x, weight], x.detach())]
        assert [tensor.tolist() for tensor in actual] == [array.tolist() for array in expected]

    x = torch.randn(1, 8, 12, 12, requires_grad=True)
    weight = torch.randn(8, 8, 3, 3, requires_grad=True)
    backend.enable(algorithm="winograd")
    assert_uses_algorithm("winograd")
    with backend.enabled(algorithm="direct"):
        assert_uses_algorithm("direct")
    assert_uses_algorithm("winograd")


def test_cached_plans_follow_forced_method():
    x = torch.randn(1, 8, 12, 12)
    weight = torch.randn(8, 8, 3, 3)
    run_on_pyconv(F.conv2d, x, weight)
    for method in ("direct_nchw", "direct_nhwc"):
        with _diagnostics.force_method("forward", method), _diagnostics.record_paths() as paths:
            run_on_pyconv(F.conv2d, x, weight)
        assert any(method in path for path in paths)


def test_invalid_algorithm_raises():
    with pytest.raises(ValueError, match="algorithm is 'fast'"):
        backend.enable(algorithm="fast")
    assert not backend.is_enabled()


# Training


def compute_loss_curve(model, batches, make_optimizer):
    optimizer = make_optimizer(model.parameters())
    losses = []
    for x, labels in batches:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


@pytest.mark.parametrize("memory_format", MEMORY_FORMATS, ids=str)
@pytest.mark.parametrize(
    ("dtype", "make_optimizer", "tolerance"),
    [
        # In float32, rounding changes the sign of some ReLU inputs, so any two runs diverge. In float64 it does not.
        (torch.float32, lambda p: torch.optim.SGD(p, 0.02, momentum=0.9, fused=True), 1e-2),
        (torch.float64, lambda p: torch.optim.AdamW(p, 3e-3, fused=True), 1e-9),
    ],
    ids=["float32 SGD", "float64 AdamW"],
)
def test_resnet_training_matches_pytorch_loss(memory_format, dtype, make_optimizer, tolerance):
    model = make_small_resnet().to(dtype=dtype, memory_format=memory_format)
    x = torch.randn(32, 3, 16, 16, dtype=dtype).to(memory_format=memory_format)
    batches = list(zip(x.chunk(2), torch.randint(10, (2, 16)), strict=True)) * 10
    expected = compute_loss_curve(copy.deepcopy(model), batches, make_optimizer)
    actual = run_on_pyconv(compute_loss_curve, model, batches, make_optimizer)
    assert backend.stats()["handled"]["convolution_backward"] == 20 * 6
    assert actual == pytest.approx(expected, rel=tolerance)
    assert actual[-1] < 0.7 * actual[0]


@pytest.mark.parametrize(
    "double_weight",
    [
        lambda w: w.data.mul_(2),
        lambda w: w.detach().numpy().__imul__(2),
        lambda w: setattr(w, "data", 2 * w.data),
        lambda w: torch.optim.SGD([w], 1, fused=True).step(),
    ],
    ids=["data", "numpy", "replaced", "fused"],
)
def test_weight_update_takes_effect_on_next_call(double_weight):
    layer = nn.Conv2d(32, 32, 3, bias=False)
    x = torch.randn(1, 32, 16, 16)
    layer.weight.grad = -layer.weight.detach()
    before = run_on_pyconv(layer, x)
    double_weight(layer.weight)
    assert_tensors_close([run_on_pyconv(layer, x)], [2 * before])


def test_double_backward_matches_pytorch():
    def compute_penalty_gradients():
        (input_gradient,) = torch.autograd.grad(model(x).square().sum(), x, create_graph=True)
        return torch.autograd.grad(input_gradient.square().sum(), [x, *model.parameters()])

    model = make_all_layers_model().double()
    x = torch.randn(2, 3, 12, 12, dtype=torch.float64, requires_grad=True)
    assert_tensors_close(run_on_pyconv(compute_penalty_gradients), compute_penalty_gradients())


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_global_pooling_saves_no_tensor(rank):
    def compute_gradients():
        hidden = x + 1
        y = getattr(F, f"adaptive_avg_pool{rank}d")(hidden, 1).neg_()
        hidden.relu_()
        hidden.untyped_storage().resize_(0)
        # A 1-D result is a view, whose in-place update needs `retain_graph`.
        return [torch.autograd.grad(y, x, y.detach(), retain_graph=rank == 1)[0] for _ in range(2)]

    x = torch.randn(2, 3, *[4] * rank, requires_grad=True)
    assert_tensors_close(run_on_pyconv(compute_gradients), compute_gradients())


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("output_size", [(2, 3), (1, 7), (2, 1, 3), (4, 4, 4)], ids=str)
@pytest.mark.parametrize("channels_last", [False, True])
def test_adaptive_avg_pool_matches_pytorch_and_decomposes_only_for_gradient(mode, output_size, channels_last):
    def run_layer():
        with mode(), torch.profiler.profile() as profile:
            y = getattr(F, name)(x, output_size)
        return y, {event.name for event in profile.events()}

    name = f"adaptive_avg_pool{len(output_size)}d"
    x = torch.randn(2, 3, *[4] * len(output_size))
    x = (x.movedim(1, -1).contiguous().movedim(-1, 1) if channels_last else x).requires_grad_()
    expected, _ = run_layer()
    actual, event_names = run_on_pyconv(run_layer)
    torch.testing.assert_close(actual, expected, check_stride=True)
    assert type(actual.grad_fn) is type(expected.grad_fn)
    assert backend.stats()["handled"] == {name: 1}
    assert mode is torch.enable_grad or f"aten::_{name}" not in event_names


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize(
    ("shape", "output_size"), [((2, 4, 4), [2, -1]), ((2, 4, 4), [2, 2, 2]), ((4, 4), [2, 2]), ((2, 0, 4), [2, 2])]
)
def test_invalid_adaptive_avg_pool_raises_pytorch_error(shape, output_size, requires_grad):
    assert_fails_like_pytorch(
        torch._C._nn.adaptive_avg_pool2d, torch.ones(shape, requires_grad=requires_grad), output_size
    )


def test_broadcast_output_gradient_matches_pytorch():
    x = torch.randn(2, 3, 8, 8, requires_grad=True)
    weight = torch.randn(4, 3, 3, 3, requires_grad=True)
    for function in (F.max_pool2d, F.avg_pool2d, F.adaptive_max_pool2d, F.adaptive_avg_pool2d):
        assert_matches_pytorch(lambda x, function=function: function(x, 2).sum(), x)
    assert_matches_pytorch(lambda x, weight: F.conv2d(x, weight).sum(), x, weight)


def test_max_pool_ties_and_nan_match_pytorch():
    x = torch.randn(2, 5, 20, 20).relu()
    x[0, :, 3, 3:5] = torch.nan
    x[1, :, :4, :4] = -torch.inf
    for memory_format in MEMORY_FORMATS:
        image = x.to(memory_format=memory_format, copy=True).requires_grad_()
        assert_matches_pytorch(F.max_pool2d, image, 3, stride=2, padding=1, return_indices=True)


# Memory


def test_channels_last_is_preserved_forward_and_backward():
    def iterate_outputs_and_gradients(x):
        for layer in make_all_layers_model().to(memory_format=torch.channels_last):
            x = x.detach().requires_grad_()
            y = layer(x)
            yield from (y, *torch.autograd.grad(y, [x, *layer.parameters()][:2], torch.ones_like(y)))
            x = y

    x = torch.randn(2, 3, 12, 12).to(memory_format=torch.channels_last)
    assert all(
        tensor.is_contiguous(memory_format=torch.channels_last)
        for tensor in run_on_pyconv(list, iterate_outputs_and_gradients(x))
    )


@pytest.mark.parametrize("shape", [(3, 4, 5, 6), (1, 4, 5, 6), (3, 1, 5, 6), (3, 1, 1, 1)], ids=str)
@pytest.mark.parametrize("is_training", [False, True])
def test_unbatched_max_pool3d_strides_match_pytorch(shape, is_training):
    def run_layer(x):
        return compute_with_gradients(F.max_pool3d, x, 2, padding=1, return_indices=is_training)

    for order in [(0, 1, 2, 3), (1, 2, 3, 0), (2, 1, 3, 0), (3, 2, 1, 0)]:
        x = torch.empty_permuted(shape, order).normal_().requires_grad_(is_training)
        torch.testing.assert_close(run_on_pyconv(run_layer, x), run_layer(x), check_stride=True)


@pytest.mark.parametrize("shape", [(3, 4, 5, 6), (1, 4, 5, 6), (3, 1, 5, 6)], ids=str)
@pytest.mark.parametrize("pool", [F.max_pool3d, F.adaptive_max_pool3d], ids=["max", "adaptive_max"])
def test_unbatched_pool3d_gradient_strides_match_pytorch_for_channels_last_dy(pool, shape):
    def compute_gradient(x):
        y = pool(x, (1, 2, 2))
        dy = torch.empty_permuted(y.shape, (1, 2, 3, 0)).copy_(y.detach())
        return torch.autograd.grad(y, x, dy)

    for order in [(0, 1, 2, 3), (1, 2, 3, 0)]:
        x = torch.empty_permuted(shape, order).normal_().requires_grad_()
        torch.testing.assert_close(run_on_pyconv(compute_gradient, x), compute_gradient(x), check_stride=True)


def test_failed_allocation_raises_pytorch_error():
    x = torch.ones(1, 1, 1, 1).expand(2**50, 1, 2, 2)
    with backend.enabled(), pytest.raises(RuntimeError, match="allocate"):
        F.avg_pool2d(x, 2)


@pytest.mark.parametrize("memory_format", MEMORY_FORMATS, ids=str)
def test_no_tensor_is_copied(memory_format):
    def run_step():
        return compute_with_gradients(lambda x, weight: F.max_pool2d(F.conv2d(x, weight, padding=1), 2), x, weight)

    x = torch.randn(4, 8, 128, 128).to(memory_format=memory_format).requires_grad_()
    weight = torch.randn(8, 8, 3, 3, requires_grad=True)
    run_on_pyconv(run_step)
    with torch.profiler.profile() as profile:
        run_on_pyconv(run_step)
    assert not {event.name for event in profile.events()} & {"aten::copy_", "aten::clone", "aten::contiguous"}

    tracemalloc.start()  # It traces NumPy's arrays, but not PyTorch's tensors.
    run_on_pyconv(run_step)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 8


def test_tensors_stay_resizable_and_are_not_retained():
    x = torch.randn(1, 2, 7, 9)
    weight = torch.randn(3, 2, 3, 3)
    tensors = [x, weight, run_on_pyconv(lambda *args: F.avg_pool2d(F.conv2d(*args), 2), x, weight)]
    references = [weakref.ref(tensor.resize_(1000)) for tensor in tensors]
    del x, weight, tensors
    gc.collect()
    assert [reference() for reference in references] == [None] * 3


def test_copy_on_write_inputs_are_not_materialized():
    x = torch.randn(1, 2, 5, 5)._lazy_clone()
    run_on_pyconv(F.conv2d, x, x)
    assert torch._C._is_cow_tensor(x)


def test_plan_cache_is_bounded():
    def count_objects_after(sizes):
        for size in sizes:
            F.avg_pool2d(torch.empty(1, 1, 2, size), 2)
        gc.collect()
        return len(gc.get_objects())

    with backend.enabled():
        initial_count = count_objects_after(range(2, 1026))
        assert count_objects_after(range(1026, 3074)) < initial_count + 1000


# Transforms and subclasses


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "error::torch.jit.TracerWarning")
@pytest.mark.parametrize(
    "transform",
    [
        # PyTorch 2.16 has these two under private names only. Its older ONNX exporter still traces.
        lambda model, x: torch.jit._script.script(model),
        torch.jit._trace.trace,
        lambda model, x: lambda x: torch.vmap(model)(x[None])[0],
        lambda model, x: torch.export.export(model, (x,)).run_decompositions().module(),
        lambda model, x: torch.compile(model, backend="aot_eager", fullgraph=True),
    ],
    ids=["script", "trace", "vmap", "export", "compile"],
)
def test_transformed_models_run_on_pyconv(transform):
    model = make_all_layers_model()
    x = torch.randn(2, 3, 12, 12, requires_grad=True)
    with backend.enabled():
        transformed = transform(model, x)
        transformed(x)
    assert_tensors_close(run_on_pyconv(compute_with_gradients, transformed, x), compute_with_gradients(model, x))
    assert backend.stats()["handled"]["convolution"] == 3


def test_torch_compile_does_not_trace_backend():
    graphs = []
    x = torch.randn(1, 2, 8, 8)

    @torch.compiler.disable(recursive=False)
    def convolve_between_graphs(x):
        return torch.conv2d(x, x)

    compiled = torch.compile(
        lambda x: convolve_between_graphs(x), backend=lambda graph, _: graphs.append(graph) or graph
    )
    assert_tensors_close([run_on_pyconv(compiled, x)], [torch.conv2d(x, x)])
    assert not graphs


def test_per_sample_gradients_and_jvp_match_pytorch():
    def compute_derivatives():
        per_sample = torch.vmap(torch.func.grad(lambda image: model(image[None]).square().sum()))(x)
        return per_sample, torch.func.jvp(model, (x,), (x.flip(0),))[1]

    model = make_all_layers_model()
    x = torch.randn(2, 3, 12, 12)
    assert_tensors_close(run_on_pyconv(compute_derivatives), compute_derivatives())


def test_tensor_subclass_is_preserved():
    class TensorSubclass(torch.Tensor):
        pass

    model = make_all_layers_model()
    x = torch.randn(2, 3, 12, 12)
    y = run_on_pyconv(model, x.as_subclass(TensorSubclass))
    assert type(y) is TensorSubclass
    assert_tensors_close([y.as_subclass(torch.Tensor)], [model(x)])


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_torch_function_sees_same_calls(requires_grad, dtype):
    calls = []

    class RecordingTensor(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            calls.append(function)
            return super().__torch_function__(function, types, args, kwargs)

    class RecordingMode(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            calls.append(function)
            return function(*args, **(kwargs or {}))

    def record_calls():
        calls.clear()
        with RecordingMode():
            y = model(x)
            if requires_grad:
                y.sum().backward()
        return calls.copy()

    model = make_all_layers_model().to(dtype).requires_grad_(requires_grad)
    x = torch.randn(2, 3, 12, 12, dtype=dtype).as_subclass(RecordingTensor)
    expected = record_calls()
    with backend.enabled():
        assert record_calls() == expected


def test_overridden_tensor_methods_are_not_called():
    class OpaqueTensor(torch.Tensor):
        stride = const_data_ptr = untyped_storage = _cdata = None

    x = torch.randn(1, 2, 5, 5)
    assert_tensors_close(
        [run_on_pyconv(F.conv2d, x.as_subclass(OpaqueTensor), x).as_subclass(torch.Tensor)], [F.conv2d(x, x)]
    )


# Threads


def test_backend_applies_to_all_python_threads():
    def run_model(x):
        barrier.wait()
        return [model(x) for _ in range(10)][-1]

    model = make_all_layers_model()
    inputs = torch.randn(4, 2, 3, 12, 12)
    barrier = threading.Barrier(4)
    with ThreadPoolExecutor(4) as pool:
        results = run_on_pyconv(lambda: list(pool.map(run_model, inputs)))
    assert backend.stats()["handled"]["convolution"] == 4 * 10 * 3
    assert_tensors_close(results, [model(x) for x in inputs])


def test_backend_preserves_pyconv_thread_count():
    with pyconv.threads(7):
        run_on_pyconv(F.avg_pool2d, torch.randn(1, 2, 4, 4), 2)
        assert pyconv.get_num_threads() == 7


@linux_only
@pytest.mark.skipif(not torch.backends.openmp.is_available(), reason="needs PyTorch's OpenMP")
@pytest.mark.parametrize("thread_count", [1, 3])
def test_backend_uses_pytorch_openmp_threads(thread_count):
    run_python(f"""
        import os, numpy as np, torch, pyconv.torch

        def list_threads():
            return set(os.listdir("/proc/self/task"))

        x, weight = (torch.from_numpy(np.ones(shape, "float32")) for shape in [(8, 64, 56, 56), (64, 64, 3, 3)])
        pyconv.set_num_threads(5)
        torch.set_num_threads({thread_count})
        pyconv.torch.enable()
        before = list_threads()
        y = torch.conv2d(x, weight)
        after = list_threads()
        assert len(after - before) == {thread_count} - 1
        y.exp()
        assert list_threads() == after, "PyTorch started a second thread pool"
    """)


@linux_only
def test_backend_works_after_fork():
    run_python("""
        import os, signal, numpy as np, torch, pyconv.torch

        x = torch.randn(4, 32, 40, 40)
        weight = torch.randn(32, 32, 3, 3)
        torch.set_num_threads(2)
        pyconv.torch.enable()
        expected = torch.conv2d(x, weight)

        loader = torch.utils.data.DataLoader(
            [x, x], None, collate_fn=lambda x: torch.conv2d(x, weight),
            num_workers=1, multiprocessing_context="fork", timeout=300,
        )
        assert [torch.equal(y, expected) for y in loader] == [True, True]

        if (child := os.fork()) == 0:  # Unlike a DataLoader worker, this child keeps two threads.
            signal.alarm(300)
            os._exit(not np.array_equal(torch.conv2d(x, weight), expected))
        assert os.waitpid(child, 0)[1] == 0
    """)
