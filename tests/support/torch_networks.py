"""Reference networks in PyTorch: those that the benchmarks run, and small ones that only the tests need."""

import torch
from torch import nn
from torch.nn import functional as F

from benchmarks.cases.torch_networks import (
    alexnet,
    append_pooled_head,
    get_weights,
    inception_v1,
    lenet5,
    make_conv_block,
    nin,
    randomize_weights,
    resnet,
    vgg,
)

__all__ = [
    "UNet",
    "alexnet",
    "get_weights",
    "inception_v1",
    "lenet5",
    "nin",
    "randomize_weights",
    "resnet",
    "run_model",
    "small_mobilenet_v2",
    "vgg",
]


def run_model(model, x):
    with torch.no_grad():
        return model(torch.from_numpy(x)).numpy()


class InvertedResidual(nn.Sequential):
    def __init__(self, in_channels, out_channels, *, stride):
        width = 6 * in_channels
        super().__init__(
            make_conv_block(in_channels, width, 1, activation=nn.ReLU6),
            make_conv_block(width, width, 3, stride=stride, groups=width, activation=nn.ReLU6),
            make_conv_block(width, out_channels, 1, activation=nn.Identity),
        )
        self.has_shortcut = in_channels == out_channels and stride == 1

    def forward(self, x):
        y = super().forward(x)
        return x + y if self.has_shortcut else y


def small_mobilenet_v2():
    blocks = [
        InvertedResidual(16, 24, stride=2),
        InvertedResidual(24, 24, stride=1),
        InvertedResidual(24, 32, stride=2),
    ]
    stem = make_conv_block(3, 16, 3, stride=2, activation=nn.ReLU6)
    return append_pooled_head(nn.Sequential(stem, *blocks, nn.Dropout()), 32)


class UNet(nn.Module):
    """A two-level U-Net.

    `upsampling` is "transposed", "bilinear" or "nearest". `alignment` is how the upsampled map and the skip connection
    get the same size: "pad", "crop" or "resize".
    """

    def __init__(self, *, upsampling, alignment):
        super().__init__()
        self.alignment = alignment
        self.encoder = nn.ModuleList([make_conv_block(3, 8, 3), make_conv_block(8, 16, 3), make_conv_block(16, 16, 3)])
        self.upsamplers = nn.ModuleList(
            nn.ConvTranspose2d(16, 16, 2, stride=2)
            if upsampling == "transposed"
            else nn.Upsample(scale_factor=2, mode=upsampling, align_corners=upsampling == "bilinear" or None)
            for _ in range(2)
        )
        self.decoder = nn.ModuleList(
            [make_conv_block(32, 16, 3, activation=nn.LeakyReLU), make_conv_block(24, 8, 3, activation=nn.SiLU)]
        )
        self.head = nn.Conv2d(8, 2, 1)

    def forward(self, x):
        skips = [self.encoder[0](x)]
        for layer in self.encoder[1:]:
            skips.append(layer(F.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for upsampler, layer in zip(self.upsamplers, self.decoder, strict=True):
            x = upsampler(x)
            skip = skips.pop()
            dy = skip.shape[2] - x.shape[2]
            dx = skip.shape[3] - x.shape[3]
            if self.alignment == "pad":
                x = F.pad(x, [dx // 2, dx - dx // 2, dy // 2, dy - dy // 2])
            elif self.alignment == "crop":
                skip = skip[:, :, dy // 2 : dy // 2 + x.shape[2], dx // 2 : dx // 2 + x.shape[3]]
            else:
                x = F.interpolate(x, size=skip.shape[2:], mode="bilinear")
            x = layer(torch.cat([skip, x], 1))
        return torch.sigmoid(self.head(x))
