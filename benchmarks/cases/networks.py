"""Cases for complete networks. The baselines run their PyTorch definitions."""

import copy
import io
import warnings
from dataclasses import KW_ONLY, dataclass, replace
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple, Self

import numpy as np

import pyconv
from benchmarks.cases.base import Case
from benchmarks.cases.layouts import copy_to_channels_last
from benchmarks.cases.patterns import apply_pattern
from pyconv._benchmark.calls import (
    Array,
    Call,
    Shape,
    UnsupportedError,
    import_optional,
    import_torch,
    make_random_array,
)
from pyconv.typing import Precision

# Each names a `draw_` function of `torch_blocks`.
BLOCK_NAMES = (
    "inverted_residual",
    "squeeze_excite",
    "residual",
    "concatenation",
    "resize",
    "group_norm",
    "convnext",
    "downsample",
)

_TIMM_PREFIX = "timm/"
_IMAGENET_MEAN = [0.485, 0.456, 0.406]
_IMAGENET_STD = [0.229, 0.224, 0.225]

# The function of `torch_networks` and its arguments, where they are not just the network's name.
_TORCH_BUILDERS = {
    "vgg16": ("vgg", {"stage_depth": 3}),
    "resnet18": ("resnet", {"depths": (2, 2, 2, 2)}),
    "resnet50": ("resnet", {"depths": (3, 4, 6, 3), "expansion": 4}),
}


@dataclass(frozen=True)
class TorchModel(Case):
    """One forward pass of a model that is defined in PyTorch."""

    _: KW_ONLY
    channels_last: bool = False

    tolerance = 1e-4

    def build_model(self) -> Any:
        """Returns the module in evaluation mode. It may be shared, so a caller that changes it needs a copy."""
        raise NotImplementedError

    def to_channels_last(self) -> Self:
        return replace(self, channels_last=True)

    def make_torch_call(self, x: Array) -> Call:
        torch = import_torch()
        tensor = torch.from_numpy(x)
        return Call(partial(self.copy_model(tensor.dtype), tensor), context=torch.inference_mode)

    def make_frozen_call(self, x: Array) -> Call:
        torch = import_torch()
        tensor = torch.from_numpy(x)
        return Call(partial(pyconv.torch.freeze(self.build_model(), tensor), tensor), context=torch.inference_mode)

    def copy_model(self, dtype: Any) -> Any:
        torch = import_torch()
        memory_format = torch.channels_last if self.channels_last else torch.contiguous_format
        return copy.deepcopy(self.build_model()).to(dtype, memory_format=memory_format)


@dataclass(frozen=True)
class RandomNetwork(TorchModel):
    shape: Shape
    width: int
    block_names: tuple[str, ...]  # Of `BLOCK_NAMES`.
    seed: int

    def build_model(self) -> Any:
        torch_blocks = import_optional("benchmarks.cases.torch_blocks")
        return torch_blocks.build_network(self.shape[1], self.width, self.block_names, self.seed)

    def make_inputs(self) -> list[Array]:
        x = apply_pattern(make_random_array(self.shape, seed=0), self.pattern, range(2, 4))
        return [copy_to_channels_last(x) if self.channels_last else x]


@dataclass(frozen=True)
class Network(TorchModel):
    """A published architecture: with random weights on noise, or with trained weights on a photo."""

    name: str  # A function of `pyconv.models` or of `torch_dense_prediction`, or "timm/" and an architecture.
    shape: Shape
    repository: str = ""  # The trained weights on the Hugging Face hub; empty for random weights.

    @property
    def flop_count(self) -> int:
        return 2 * _count_totals(self.name, self.shape).multiplication_count

    @property
    def model_bytes(self) -> int:
        return 4 * _count_totals(self.name, self.shape).parameter_count

    def build_model(self) -> Any:
        return build_torch_model(self.name, self.repository)

    def make_inputs(self) -> list[Array]:
        if self.repository:
            photo = import_optional("skimage.data").astronaut()
            photo = import_optional("skimage.transform").resize(photo, self.shape[2:])
            photo = (photo - _IMAGENET_MEAN) / _IMAGENET_STD
            x = np.ascontiguousarray(np.broadcast_to(photo.transpose(2, 0, 1), self.shape), "float32")
        else:
            x = make_random_array(self.shape, seed=0)
        return [copy_to_channels_last(x) if self.channels_last else x]

    def make_pyconv_call(self, x: Array, precision: Precision = "highest") -> Call:
        if self.name not in pyconv.models.__all__:  # The engines load the same file.
            model = import_optional("onnx").load_from_string(export_onnx(replace(self, channels_last=False)))
            return Call(partial(pyconv.onnx.load(model, precision=precision), x))
        weights = _download_weights(self.repository) if self.repository else _get_random_weights(self.name)
        return Call(partial(getattr(pyconv.models, self.name)(weights, precision=precision), x))

    def make_high_precision_call(self, x: Array) -> Call:
        return self.make_pyconv_call(x, "high")


@dataclass(frozen=True)
class TrainingStep(Network):
    """Forward, backward and SGD on an unmodified PyTorch model. Its output and first weight gradient are checked."""

    tolerance = 0.2  # One ReLU input that changes sign moves a deep gradient by several percent, in PyTorch too.

    @property
    def flop_count(self) -> int:
        return 3 * super().flop_count

    def make_torch_call(self, x: Array) -> Call:
        torch = import_torch()
        tensor = torch.from_numpy(x)
        model = self.copy_model(tensor.dtype).train().requires_grad_()
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)

        def run_step() -> Any:
            optimizer.zero_grad()
            y = model(tensor)
            y.square().mean().backward()
            optimizer.step()
            return y

        return Call(run_step, lambda y: [y.detach().numpy(), next(model.parameters()).grad.numpy()])


@lru_cache(maxsize=1)
def build_torch_model(name: str, repository: str) -> Any:
    torch_networks = import_optional("benchmarks.cases.torch_networks")
    import_torch().manual_seed(0)
    if name not in pyconv.models.__all__:
        return torch_networks.calibrate_norms(_create_external_model(name)).requires_grad_(False)
    function_name, arguments = _TORCH_BUILDERS.get(name, (name, {}))
    model = torch_networks.randomize_weights(getattr(torch_networks, function_name)(**arguments))
    if repository:
        model.load_state_dict(import_optional("safetensors.torch").load_file(_download_weights(repository)))
    return model.requires_grad_(False)


@lru_cache(maxsize=1)
def export_onnx(case: TorchModel) -> bytes:
    """Returns the serialized model. Its input is named "x"."""
    torch = import_torch()
    example_inputs = (torch.from_numpy(case.make_inputs()[0]),)
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The TorchScript exporter is deprecated and verbose, but much faster.
        torch.onnx.export(case.build_model(), example_inputs, file, input_names=["x"], dynamo=False)
    return file.getvalue()


def _create_external_model(name: str) -> Any:
    """Creates a network that `pyconv.models` does not have."""
    if name.startswith(_TIMM_PREFIX):
        return import_optional("timm").create_model(name.removeprefix(_TIMM_PREFIX))
    return getattr(import_optional("benchmarks.cases.torch_dense_prediction"), name)()


def _get_random_weights(name: str) -> dict[str, Array] | None:
    """Returns the baselines' weights. Without PyTorch there is no baseline, and None selects pyconv's own."""
    try:
        return import_optional("benchmarks.cases.torch_networks").get_weights(build_torch_model(name, ""))
    except UnsupportedError:
        return None


@cache
def _download_weights(repository: str) -> str:
    try:
        return pyconv.nn.download(repository, "model.safetensors")
    except (OSError, ImportError) as error:
        raise UnsupportedError(str(error)) from error


class _Totals(NamedTuple):
    parameter_count: int
    multiplication_count: int


@cache
def _count_totals(name: str, shape: Shape) -> _Totals:
    """Uses the last line of the summary for a network of `pyconv.models`, and otherwise PyTorch's counter."""
    if name not in pyconv.models.__all__:
        model = _create_external_model(name).eval().to("meta")
        with import_optional("torch.utils.flop_counter").FlopCounterMode(display=False) as counter:
            model(import_torch().empty(shape, device="meta"))
        return _Totals(sum(parameter.numel() for parameter in model.parameters()), counter.get_total_flops() // 2)
    summary = getattr(pyconv.models, name)().summary(shape)
    return _Totals(*map(int, summary.replace(",", "").split()[-2:]))
