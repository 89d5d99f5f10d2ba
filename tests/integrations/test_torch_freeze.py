"""`pyconv.torch.freeze`. An export takes about a second, so tests share frozen models."""

import copy
import logging
import pickle

import pytest

from pyconv.nn import Network
from pyconv.nn._executor import Workspace

from support.networks import assert_output_close, download_or_skip
from support.precision import assert_runs_at
from support.torch_backend import backend, make_fake_tensor, torch

pytest.importorskip("onnxscript")
nn = torch.nn


class Backbone(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(8, 16, 3, 2, 1), nn.BatchNorm2d(16), nn.Hardswish())
        self.mlp = nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 16))

    def forward(self, x):
        y = self.stem(x)
        y = y + self.mlp(y.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        return y.mean((2, 3)) * (2 if x.shape[2] % 2 else 1)


class Nested(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(3))

    def forward(self, pair, unused, scale=1.0, *, options):
        y = (pair[0] - pair[1]) * self.weight * scale
        return {"y": y, "rest": (None, [y.argmax(), 7, y], options["mask"] & (y > 0), self.weight)}


class Stack(nn.Module):
    def forward(self, x, y):
        return torch.cat([x, y])


class ChannelsLastPool(nn.Module):
    """PyTorch's choice of the result's strides tests whether the batch size is 1."""

    def forward(self, x):
        return nn.functional.adaptive_avg_pool2d(x.permute(0, 3, 1, 2), 1)


def make_nested_arguments():
    return {
        "pair": (torch.randn(3), torch.randn(3)),
        "unused": torch.ones(1),
        "scale": 2.0,
        "options": {"mask": torch.ones(3, dtype=bool), "name": "a"},
    }


@pytest.fixture(scope="module")
def backbone():
    torch.manual_seed(0)
    model = Backbone().eval()
    axes = {0: "batch", 2: torch.export.Dim.DYNAMIC}
    return model, backend.freeze(model, torch.randn(1, 8, 12, 64), dynamic_shapes={"x": axes})


@pytest.fixture(scope="module")
def nested():
    model = Nested().eval()
    return model, backend.freeze(model, make_nested_arguments() | {"pair": (torch.ones(3),) * 2})


@pytest.mark.parametrize("shape", [(1, 8, 12, 64), (3, 8, 20, 64)])
def test_frozen_model_matches_pytorch(backbone, shape):
    model, frozen = backbone
    x = torch.randn(shape)
    for argument in (x, x.contiguous(memory_format=torch.channels_last), x.repeat(1, 1, 1, 2)[..., :64]):
        y = frozen(argument)
        torch.testing.assert_close(y, model(x))
        assert not y.requires_grad
        assert argument.untyped_storage().resizable()
    assert isinstance(frozen.network, Network)


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_input_and_result_are_not_copied(backbone, memory_format, monkeypatch):
    arrays = []
    run_program = Workspace.run_program

    def record_arrays(workspace, program, inputs):
        outputs = run_program(workspace, program, inputs)
        arrays.extend([*inputs, *outputs])
        return outputs

    monkeypatch.setattr(Workspace, "run_program", record_arrays)
    x = torch.randn(1, 8, 12, 64).contiguous(memory_format=memory_format)
    y = backbone[1](x)
    assert [array.ctypes.data for array in arrays] == [x.data_ptr(), y.data_ptr()]


def test_nested_and_keyword_arguments_and_results(nested):
    model, frozen = nested
    arguments = make_nested_arguments()
    expected = model(**arguments)
    reordered = arguments | {"options": dict(reversed(arguments["options"].items()))}
    torch.testing.assert_close(frozen(**reordered), expected)
    result = frozen(arguments["pair"], arguments["unused"], 2.0, options=arguments["options"])
    torch.testing.assert_close(result, expected)
    assert [type(item) for item in result["rest"]] == [type(None), list, torch.Tensor, torch.Tensor]


def test_frozen_model_can_be_copied_and_pickled(nested):
    model, frozen = nested
    arguments = make_nested_arguments()
    for other in (copy.deepcopy(frozen), pickle.loads(pickle.dumps(frozen))):
        torch.testing.assert_close(other(**arguments), model(**arguments))


def test_freeze_is_quiet_and_takes_a_snapshot(capfd, caplog):
    model = nn.Conv1d(2, 3, 1, dtype=torch.float64).eval()
    x = torch.randn(1, 2, 4, dtype=torch.float64)
    expected = model(x)
    frozen = backend.freeze(model, (x,))
    assert capfd.readouterr() == ("", "")
    assert all(record.levelno < logging.WARNING for record in caplog.records)
    model.weight.data.zero_()
    torch.testing.assert_close(frozen(x), expected)
    with pytest.raises(ValueError, match=r"must have shape \(1, 2, 4\), but has \(2, 2, 4\).*dynamic_shapes"):
        frozen(x.repeat(2, 1, 1))


def test_dynamic_sizes_keep_their_bounds_and_relations():
    size = torch.export.Dim("size", min=3, max=8)
    frozen = backend.freeze(Stack().eval(), (torch.ones(8), torch.ones(4)), dynamic_shapes=[{0: 2 * size}, {0: size}])
    frozen = pickle.loads(pickle.dumps(frozen))
    assert frozen(torch.ones(6), torch.ones(3)).shape == (9,)
    for sizes in ((4, 2), (18, 9), (7, 3), (8, 3)):
        with pytest.raises(ValueError, match="condition"):
            frozen(*map(torch.ones, sizes))


def test_dynamic_axis_is_not_specialized_on_an_example_of_size_1():
    model = ChannelsLastPool().eval()
    frozen = backend.freeze(model, torch.ones(1, 3, 3, 2), dynamic_shapes=[{0: "batch"}])
    for batch_size in (1, 3):
        x = torch.randn(batch_size, 3, 3, 2)
        torch.testing.assert_close(frozen(x), model(x))


def test_trained_mobilenet_on_photo():
    timm = pytest.importorskip("timm")
    photo = pytest.importorskip("skimage.data").coffee()[:, 100:500]
    weights_path = download_or_skip("timm/mobilenetv3_large_100.ra_in1k")
    model = timm.create_model("mobilenetv3_large_100", checkpoint_path=weights_path).eval()
    x = nn.functional.interpolate(torch.tensor(photo).permute(2, 0, 1)[None] / 255, 224, mode="area")
    x = (x - torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)) / torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)
    logits = backend.freeze(model, x)(x)
    assert_output_close(logits.numpy(), model(x).detach(), 1e-5)
    assert logits.argmax() == 967  # Espresso.

    from benchmarks.trained_precision import MANTISSA_BITS, measure_error, simulate_rounding

    with torch.no_grad(), assert_runs_at("high"):
        high_error = measure_error(backend.freeze(model, x, precision="high")(x), model(x))
        assert high_error <= measure_error(simulate_rounding(model, MANTISSA_BITS["TF32"])(x), model(x))


@pytest.mark.parametrize("storage_offset", [0, 5])
def test_input_without_enough_memory_raises(backbone, storage_offset):
    shape = (1, 8, 12, 64)
    with pytest.raises(RuntimeError, match=r"input 'x'.*no memory"):
        backbone[1](make_fake_tensor(shape, storage_offset))
    x = torch.ones(storage_offset + 8 * 12 * 64)[storage_offset:].view(shape)
    storage_bytes = x.untyped_storage().nbytes()
    for size, message in ((storage_bytes - 1, f"expected at least {storage_bytes}"), (0, "has been freed")):
        x.untyped_storage().resize_(size)
        with pytest.raises(RuntimeError, match=message):
            backbone[1](x)


def test_backward_pass_raises(backbone):
    y = backbone[1](torch.randn(1, 8, 12, 64, requires_grad=True))
    with pytest.raises(RuntimeError, match="no gradient"):
        y.sum().backward()


@pytest.mark.parametrize(
    ("x", "error", "message"),
    [
        (torch.ones(1, 8, 12, 32), ValueError, r"'x' must have shape \(any, 8, any, 64\), but has \(1, 8, 12, 32\)"),
        (torch.ones(1, 8, 13, 64), ValueError, r"shapes \[\(1, 8, 13, 64\)\].*condition Eq\(Mod"),
        (torch.ones(1, 8, 12, 64).double(), TypeError, "must be a tensor of torch.float32, but is torch.float64"),
        (torch.ones(1, 8, 12, 64).numpy(), TypeError, "but is ndarray"),
        (torch.ones(1, 8, 12, 64, device="meta"), ValueError, "'x' is on device meta"),
        (torch.ones(1, 8, 12, 64).to_sparse(), TypeError, "expected a dense tensor"),
    ],
)
def test_call_rejects_invalid_input(backbone, x, error, message):
    with pytest.raises(error, match=message):
        backbone[1](x)


def test_call_rejects_other_constants_and_structures(nested):
    _, frozen = nested
    with pytest.raises(ValueError, match=r"is 3\.0, but the model was frozen with 2\.0"):
        frozen(**make_nested_arguments() | {"scale": 3.0})
    with pytest.raises(TypeError, match="structure of example_inputs"):
        frozen(**make_nested_arguments() | {"options": {}})


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.count = nn.Buffer(torch.zeros(1))

    def forward(self, x):
        return x + self.count.add_(1)


class ReturnsObject(nn.Module):
    def forward(self, x):
        return x + 1, object()


@pytest.mark.parametrize(
    ("model", "x", "error", "message"),
    [
        (nn.ReLU(), torch.ones(2), ValueError, "model is in training mode"),
        (nn.Sequential().eval().append(nn.Dropout()), torch.ones(2), ValueError, r"model\.0 is in training mode"),
        (nn.Linear(2, 2, device="meta").eval(), torch.ones(2), ValueError, r"model\.weight is on device meta"),
        (nn.ReLU().eval(), torch.ones(2).bfloat16(), TypeError, "dtype torch.bfloat16"),
        (nn.ReLU().eval(), torch.ones(2).numpy(), TypeError, "example_inputs has type ndarray"),
        (torch.relu, torch.ones(2), TypeError, "expected a torch.nn.Module"),
        (Counter().eval(), torch.ones(2), ValueError, "updates its buffer 'count'"),
        (ReturnsObject().eval(), torch.ones(2), TypeError, "result has type object"),
    ],
)
def test_freeze_rejects_invalid_model_or_example(model, x, error, message):
    with pytest.raises(error, match=message):
        backend.freeze(model, x)
