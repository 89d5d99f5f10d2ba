"""Measures the speed and error of `precision="high"` on trained networks, beside simulated TF32 and bfloat16."""

import argparse
import copy
from collections.abc import Sequence
from functools import partial

import skimage.data
import timm
import torch
from PIL import Image
from torch import nn

import pyconv.torch
from benchmarks.options import parse_positive_int
from pyconv._benchmark import timing
from pyconv._benchmark.calls import Call
from pyconv.typing import Precision

MODELS = ["resnet50.a1_in1k", "mobilenetv3_large_100.ra_in1k", "efficientnet_b0.ra_in1k", "convnext_tiny.fb_in1k"]
PHOTOS = [skimage.data.astronaut, skimage.data.chelsea, skimage.data.coffee, skimage.data.rocket]
PRECISIONS: list[Precision] = ["highest", "high"]
MANTISSA_BITS = {"TF32": 10, "bfloat16": 7}


def round_mantissa(values: torch.Tensor, bit_count: int) -> torch.Tensor:
    """Rounds to the nearest value with `bit_count` stored mantissa bits."""
    mantissa, exponent = torch.frexp(values)
    return torch.ldexp(torch.round(mantissa * 2 ** (bit_count + 1)), exponent - (bit_count + 1)).to(values.dtype)


def simulate_rounding(model: nn.Module, bit_count: int) -> nn.Module:
    """Returns a copy whose dense layers and convolutions, except depthwise ones, round both operands."""
    model = copy.deepcopy(model)
    for layer in model.modules():
        if isinstance(layer, nn.Linear) or (isinstance(layer, nn.Conv2d) and layer.groups < layer.in_channels):
            layer.weight.data = round_mantissa(layer.weight.data, bit_count)
            layer.register_forward_pre_hook(lambda _, inputs: round_mantissa(inputs[0], bit_count))
    return model


def measure_error(logits: torch.Tensor, expected: torch.Tensor) -> float:
    """The largest error over the largest logit, on the worst photo."""
    return float(((logits - expected).abs().amax(1) / expected.abs().amax(1)).max())


@torch.no_grad()
def measure_model(name: str) -> str:
    model = timm.create_model(name, pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    photos = torch.stack([transform(Image.fromarray(load_photo())) for load_photo in PHOTOS])
    frozen = {precision: pyconv.torch.freeze(model, photos[:1], precision=precision) for precision in PRECISIONS}
    logits = [torch.cat([network(photo[None]) for photo in photos]) for network in frozen.values()]
    logits += [simulate_rounding(model, bit_count)(photos) for bit_count in MANTISSA_BITS.values()]
    expected = copy.deepcopy(model).double()(photos.double())
    calls: dict[str, Call] = {precision: Call(partial(network, photos[:1])) for precision, network in frozen.items()}
    seconds = timing.time_interleaved(calls, round_seconds=0.3, round_count=4)
    errors = "".join(f"{measure_error(values, expected):10.1e}" for values in logits)
    return f"{name:32}{errors}" + "".join(f"{timing.format_seconds(value):>10}" for value in seconds.values())


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help="names in timm (default: %(default)s)")
    parser.add_argument("--threads", type=parse_positive_int, default=1, help="default: %(default)s")
    args = parser.parse_args(argv)
    timing.set_thread_count(args.threads)
    torch.set_num_threads(args.threads)  # A frozen model follows PyTorch's count.
    print(f"{timing.describe_machine()}\n")
    print(f"{'error, then time':32}" + "".join(f"{title:>10}" for title in [*PRECISIONS, *MANTISSA_BITS, *PRECISIONS]))
    for name in args.models:
        print(measure_model(name), flush=True)


if __name__ == "__main__":
    main()
