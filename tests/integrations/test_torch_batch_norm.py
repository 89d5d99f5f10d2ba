"""Batch norm on the PyTorch backend: running statistics, result strides, corner cases and transforms."""

import copy
import itertools
import random

import pytest

from support.torch_backend import (
    assert_fails_like_pytorch,
    assert_tensors_close,
    backend,
    compute_with_gradients,
    run_on_pyconv,
    torch,
)

nn = torch.nn
F = torch.nn.functional
aten = torch.ops.aten


@pytest.fixture(autouse=True)
def reset_backend():
    torch.manual_seed(0)
    backend.reset_stats()


def make_parameters(channel_count, dtype=torch.float64):
    """Returns a weight, a bias, a running mean and a running variance."""
    return [torch.rand(channel_count, dtype=dtype) + 0.5 for _ in range(4)]


def run_steps(layer, batches):
    """Returns the outputs, gradients and buffers of each training step, then those of an evaluation step."""
    results = []
    for index, x in enumerate(batches):
        layer.train(index < len(batches) - 1)
        results += compute_with_gradients(lambda x, *_: layer(x), x, *layer.parameters())
        results += [buffer.clone() for buffer in layer.buffers()]
    return results


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(
    "options",
    [{}, {"momentum": None}, {"momentum": 1.0}, {"track_running_stats": False}, {"affine": False}, {"eps": 0.5}],
    ids=str,
)
def test_layer_follows_pytorch_over_several_steps(memory_format, dtype, options):
    layer = nn.BatchNorm2d(19, dtype=dtype, **options)
    for parameter in layer.parameters():
        nn.init.normal_(parameter)
    batches = [(step + torch.randn(3, 19, 5, 7, dtype=dtype)).to(memory_format=memory_format) for step in range(4)]
    batches = [x.requires_grad_() for x in batches]
    expected = run_steps(copy.deepcopy(layer), batches)
    actual = run_on_pyconv(run_steps, layer, batches)
    assert backend.stats()["handled"] == {"batch_norm": 4, "batch_norm_backward": 4}
    assert_tensors_close(actual, expected)
    assert [tensor.stride() for tensor in actual] == [tensor.stride() for tensor in expected]


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode, torch.enable_grad])
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("is_training", [False, True])
def test_only_inference_mode_skips_native_batch_norm(context, memory_format, is_training):
    def run_layer():
        weight, bias, *running = (tensor.clone() for tensor in parameters)
        with context(), torch.profiler.profile() as profile:
            y = F.batch_norm(x, *running, weight, bias, is_training)
        return [y, *running], {event.name for event in profile.events()}

    x = torch.randn(2, 19, 4, 5, dtype=torch.float64).to(memory_format=memory_format)
    parameters = make_parameters(19)
    expected, expected_names = run_layer()
    actual, names = run_on_pyconv(run_layer)
    torch.testing.assert_close(actual, expected, check_stride=True)
    assert backend.stats()["handled"] == {"batch_norm": 1}
    assert ("aten::native_batch_norm" in expected_names - names) == (context is torch.inference_mode)


def test_backend_adds_no_autograd_kernel():
    expected = torch._C._dispatch_has_kernel_for_dispatch_key("aten::batch_norm", "AutogradCPU")
    with backend.enabled():
        assert torch._C._dispatch_has_kernel_for_dispatch_key("aten::batch_norm", "AutogradCPU") == expected


@pytest.mark.parametrize("index", range(3), ids=["x", "weight", "bias"])
def test_gradient_of_a_single_operand_matches_pytorch(index):
    def run_layer(x, weight, bias):
        return F.batch_norm(x, None, None, weight, bias, training=True)

    tensors = [torch.randn(4, 3, dtype=torch.float64), *make_parameters(3)[:2]]
    run_on_pyconv(run_layer, *tensors)
    tensors[index].requires_grad_()
    actual = run_on_pyconv(compute_with_gradients, run_layer, *tensors)
    assert_tensors_close(actual, compute_with_gradients(run_layer, *tensors))


def make_strided_tensor(rng, shape):
    """Returns positive values in a contiguous, channels-last or permuted layout, which may be sliced."""
    order = list(range(len(shape)))
    match rng.randrange(3):
        case 0:
            order = order[:1] + order[2:] + order[1:2]
        case 1 if rng.random() < 0.5:
            rng.shuffle(order)
    steps = [2 if rng.random() < 0.1 else 1 for _ in shape]
    storage = torch.empty_permuted([size * step for size, step in zip(shape, steps, strict=True)], order)
    return storage.double().uniform_(0.5, 1.5)[tuple(slice(None, None, step) for step in steps)]


def test_random_layouts_match_pytorch_values_and_strides():
    def run_operators(seed, *, is_contiguous=False):
        rng = random.Random(seed)
        torch.manual_seed(seed)
        shape = [rng.choice([1, 3, 4]) for _ in range(rng.randint(2, 6))]
        is_training = rng.random() < 0.5
        shape[0] = max(shape[0], 3) if is_training and set(shape[2:]) <= {1} else shape[0]
        tensors = [make_strided_tensor(rng, sizes) for sizes in [shape, shape, *[shape[1:2]] * 4]]
        if rng.random() < 0.1:
            tensors[1] = tensors[1].narrow(-1, 0, 1).expand(shape)
        x, dy, *parameters = [tensor.contiguous() if is_contiguous else tensor for tensor in tensors]
        weight, bias = (tensor if rng.random() < 0.8 else None for tensor in parameters[:2])
        running = [None, None] if is_training and rng.random() < 0.2 else parameters[2:]
        y, *saved = aten.native_batch_norm(x, weight, bias, *running, is_training, 0.3, 0.1)
        mask = [rng.random() < 0.8 for _ in range(3)]
        gradients = aten.native_batch_norm_backward(dy, x, weight, *running, *saved, is_training, 0.1, mask)
        assert [gradient is not None for gradient in gradients] == mask
        return [tensor for tensor in (y, *saved, *running, *gradients) if tensor is not None]

    for seed in range(400):
        actual = run_on_pyconv(run_operators, seed)
        torch.testing.assert_close(actual, run_operators(seed, is_contiguous=True), rtol=1e-11, atol=1e-11)
        assert [tensor.stride() for tensor in actual] == [tensor.stride() for tensor in run_operators(seed)], seed


@pytest.mark.parametrize("epsilon", [0.0, 1e-5])
@pytest.mark.parametrize("is_training", [False, True])
@pytest.mark.parametrize(
    "make_input",
    [
        lambda: torch.randn(1, 3),
        lambda: torch.ones(2, 3, 4),
        lambda: torch.randn(2, 3, 4).index_put_((torch.tensor(0),) * 3, torch.tensor(torch.nan)),
    ],
    ids=["one value per channel", "constant", "nan"],
)
def test_degenerate_statistics_match_pytorch(make_input, is_training, epsilon):
    def run_operator(x, *parameters):
        parameters = [tensor.clone() for tensor in parameters]
        return [*aten.native_batch_norm(x, *parameters, is_training, 0.1, epsilon), *parameters]

    args = [make_input().double(), *make_parameters(3)]
    torch.testing.assert_close(run_on_pyconv(run_operator, *args), run_operator(*args), equal_nan=True)


OPERATOR_CALLS = {
    "native": lambda *tensors: aten.native_batch_norm(*tensors, True, 0.1, 1e-5),
    "legit": lambda *tensors: aten._native_batch_norm_legit(*tensors, True, 0.1, 1e-5),
    "functional": lambda *tensors: aten._native_batch_norm_legit_functional(*tensors, True, 0.1, 1e-5),
    "no_stats": lambda *tensors: aten._native_batch_norm_legit.no_stats(*tensors[:3], True, 0.1, 1e-5),
    "no_training": lambda *tensors: aten._native_batch_norm_legit_no_training(*tensors, 0.1, 1e-5),
    "with_update": lambda *tensors: aten._batch_norm_with_update(*tensors, 0.1, 1e-5),
    "no_update": lambda *tensors: aten._batch_norm_no_update(*tensors, 0.1, 1e-5),
}


@pytest.mark.parametrize("name", OPERATOR_CALLS)
def test_operator_variants_match_pytorch_results_and_versions(name):
    def run_operator():
        tensors = [tensor.clone() for tensor in (x, *parameters)]
        tensors[0].requires_grad_(name != "functional")  # That one has no derivative.
        results = compute_with_gradients(OPERATOR_CALLS[name], *tensors) + tensors
        return results, [tensor._version for tensor in tensors]

    x = torch.randn(2, 3, 4, 5, dtype=torch.float64)
    parameters = make_parameters(3)
    torch.testing.assert_close(run_on_pyconv(run_operator), run_operator())
    assert backend.stats()["handled"]["batch_norm"] == 1
    assert backend.stats()["handled"]["batch_norm_backward"] == (name != "functional")


def test_training_materializes_only_copy_on_write_running_statistics():
    originals = [torch.randn(4, 3, dtype=torch.float64), *make_parameters(3)]
    values = [tensor.tolist() for tensor in originals]
    tensors = [tensor._lazy_clone() for tensor in originals]
    run_on_pyconv(OPERATOR_CALLS["native"], *tensors)
    assert [torch._C._is_cow_tensor(tensor) for tensor in tensors] == [True, True, True, False, False]
    assert [tensor.tolist() for tensor in originals] == values


def test_empty_batch_keeps_running_statistics():
    layer = nn.BatchNorm2d(3)
    with backend.enabled():
        assert layer(torch.empty(0, 3, 4, 4)).shape == (0, 3, 4, 4)
    assert (layer.running_mean.tolist(), layer.running_var.tolist()) == ([0] * 3, [1] * 3)


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode, torch.enable_grad])
def test_reduced_precision_input_falls_back(context):
    x = torch.randn(2, 3, 4, 4, dtype=torch.bfloat16)
    expected = nn.BatchNorm2d(3)(x)
    with backend.enabled(), context():
        assert torch.equal(nn.BatchNorm2d(3)(x), expected)
    assert backend.stats() == {"handled": {}, "fallback": {("batch_norm", "dtype torch.bfloat16"): 1}}


INVALID_CALLS = {
    "mixed dtypes": lambda x: nn.BatchNorm1d(3).double()(x),
    "channel count": lambda x: nn.BatchNorm1d(4)(x),
    "one value per channel": lambda x: nn.BatchNorm1d(3)(x[:1]),
    "no running statistics": lambda x: F.batch_norm(x, None, None),
    "running mean only": lambda x: aten.native_batch_norm(x, None, None, x[0].clone(), None, True, 0.1, 1e-5),
    "empty batch": lambda x: aten.native_batch_norm(x[:0], None, None, None, None, True, 0.1, 1e-5),
}


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode, torch.enable_grad])
@pytest.mark.parametrize("call", INVALID_CALLS.values(), ids=INVALID_CALLS)
def test_invalid_calls_raise_pytorch_error(call, context):
    with context():
        assert_fails_like_pytorch(call, torch.randn(2, 3))
    assert not backend.stats()["handled"]


@pytest.mark.parametrize(("index", "storage_bytes"), list(itertools.product(range(5), [0, 8])))
def test_tensor_beyond_its_storage_raises(index, storage_bytes):
    tensors = [torch.randn(3, 4, dtype=torch.float64).T, *make_parameters(3)]
    tensors[index].untyped_storage().resize_(storage_bytes)
    with backend.enabled(), pytest.raises(RuntimeError, match=r"not allocated|expected at least"):
        OPERATOR_CALLS["native"](*tensors)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("is_training", [False, True])
@pytest.mark.parametrize(
    "transform",
    [
        lambda model, x: torch.jit._script.script(model),
        lambda model, x: torch.jit._trace.trace(model, x, check_trace=False),
        lambda model, x: torch.export.export(model, (x,)).module(),
        lambda model, x: torch.compile(model, backend="aot_eager", fullgraph=True),
    ],
    ids=["script", "trace", "export", "compile"],
)
def test_transformed_layer_runs_on_pyconv(transform, is_training):
    def run_step(model):
        return compute_with_gradients(model, x) + list(model.buffers())

    x = torch.randn(2, 3, 4, 5, requires_grad=True)
    with backend.enabled():
        transformed = transform(nn.BatchNorm2d(3).train(is_training), x)
    expected = run_step(transform(nn.BatchNorm2d(3).train(is_training), x))
    assert_tensors_close(run_on_pyconv(run_step, transformed), expected)
    assert backend.stats()["handled"]["batch_norm"] == 1


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_per_sample_gradients_and_jvp_match_pytorch():
    def compute_derivatives():
        per_sample = torch.vmap(torch.func.grad(lambda batch: layer(batch).sin().sum()))(x)
        return per_sample, torch.func.jvp(layer, (x[0],), (x[1],))[1]

    layer = nn.BatchNorm2d(3, track_running_stats=False).double()
    x = torch.randn(2, 4, 3, 5, 6, dtype=torch.float64).transpose(-1, -2)
    assert_tensors_close(run_on_pyconv(compute_derivatives), compute_derivatives())
