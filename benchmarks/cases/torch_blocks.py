"""The blocks of current CNNs in PyTorch, with random options. Each `draw_` function keeps the channel count."""

from collections.abc import Sequence
from random import Random

import torch
from torch import nn
from torch.nn import functional as F

from benchmarks.cases.torch_networks import make_conv_block, randomize_weights

_ACTIVATIONS = (nn.ReLU, nn.ReLU6, nn.SiLU, nn.Hardswish, nn.GELU, nn.LeakyReLU)


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


class Gate(nn.Sequential):
    def forward(self, x):
        return x * super().forward(x)


class Concatenation(nn.Sequential):
    """Appends the result of its layers to their input's channels."""

    def forward(self, x):
        return torch.cat([x, super().forward(x)], 1)


class Resized(nn.Sequential):
    """Resizes the result of its layers to their input's size."""

    def __init__(self, *layers, mode):
        super().__init__(*layers)
        self.mode = mode

    def forward(self, x):
        return F.interpolate(super().forward(x), x.shape[2:], mode=self.mode)


class ChannelsLast(nn.Sequential):
    def forward(self, x):
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def draw_inverted_residual(rng: Random, width: int) -> nn.Module:
    hidden = width * rng.choice([2, 3, 4, 6])
    activation = rng.choice(_ACTIVATIONS)
    return Residual(
        make_conv_block(width, hidden, 1, activation=activation),
        make_conv_block(hidden, hidden, rng.choice([3, 5]), groups=hidden, activation=activation),
        draw_squeeze_excite(rng, hidden) if rng.random() < 0.5 else nn.Identity(),
        make_conv_block(hidden, width, 1, activation=nn.Identity),
    )


def draw_squeeze_excite(rng: Random, width: int) -> nn.Module:
    gate = rng.choice([nn.Sigmoid, nn.Hardsigmoid])()
    squeeze = nn.Conv2d(width, width // 4, 1)
    return Gate(nn.AdaptiveAvgPool2d(1), squeeze, nn.ReLU(), nn.Conv2d(width // 4, width, 1), gate)


def draw_residual(rng: Random, width: int) -> nn.Module:
    first = make_conv_block(width, width, 3, groups=rng.choice([1, 1, 4]))
    return nn.Sequential(Residual(first, make_conv_block(width, width, 3, activation=nn.Identity)), nn.ReLU())


def draw_concatenation(rng: Random, width: int) -> nn.Module:
    activation = rng.choice(_ACTIVATIONS)
    conv = make_conv_block(width, width, 3, groups=rng.choice([1, width]), activation=activation)
    branch = rng.choice([conv, conv, nn.MaxPool2d(5, stride=1, padding=2)])
    return nn.Sequential(Concatenation(branch), make_conv_block(2 * width, width, 1, activation=activation))


def draw_resize(rng: Random, width: int) -> nn.Module:
    """One level of a U-Net or of a feature pyramid."""
    branch = Resized(make_conv_block(width, width, 3, stride=2), mode=rng.choice(["nearest", "bilinear"]))
    if rng.random() < 0.5:
        return Residual(branch)
    return nn.Sequential(Concatenation(branch), make_conv_block(2 * width, width, 1))


def draw_group_norm(rng: Random, width: int) -> nn.Module:
    norm = rng.choice([nn.GroupNorm(4, width), nn.InstanceNorm2d(width, affine=True)])
    return Residual(norm, rng.choice(_ACTIVATIONS)(), nn.Conv2d(width, width, 3, padding=1))


def draw_convnext(rng: Random, width: int) -> nn.Module:
    hidden = width * rng.choice([2, 4])
    mlp = ChannelsLast(nn.LayerNorm(width), nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width))
    return Residual(nn.Conv2d(width, width, 7, padding=3, groups=width), mlp)


def draw_downsample(rng: Random, width: int) -> nn.Module:
    convs = [make_conv_block(width, width, 3, stride=2, groups=groups) for groups in (1, width)]
    return rng.choice([*convs, nn.MaxPool2d(3, stride=2, padding=1), nn.AvgPool2d(3, stride=2, padding=1)])


def build_network(in_channels: int, width: int, block_names: Sequence[str], seed: int) -> nn.Module:
    """A strided stem and the named blocks. `width` is a multiple of 4, and `seed` selects the blocks' options."""
    rng = Random(seed)
    torch.manual_seed(seed)
    stem = make_conv_block(in_channels, width, 3, stride=2, activation=rng.choice(_ACTIVATIONS))
    blocks = [globals()[f"draw_{name}"](rng, width) for name in block_names]
    return randomize_weights(nn.Sequential(stem, *blocks)).requires_grad_(False)
