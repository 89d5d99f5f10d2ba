"""A detector and a segmentation network in PyTorch. The function that builds a network has the network's name."""

from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional as F

from benchmarks.cases.torch_blocks import Concatenation, Residual
from benchmarks.cases.torch_networks import make_conv_block


def make_silu_block(in_channels, out_channels, kernel_size=1, stride=1):
    block = make_conv_block(in_channels, out_channels, kernel_size, stride=stride, activation=nn.SiLU)
    nn.init.ones_(block.bn.bias)  # With a bias of 0, a deep stack of random layers amplifies rounding errors.
    return block


class CspBlock(nn.Module):
    """A cross-stage partial block: half of the channels pass through `depth` bottlenecks."""

    def __init__(self, in_channels, out_channels, depth=1):
        super().__init__()
        width = out_channels // 2
        bottlenecks = [Residual(make_silu_block(width, width), make_silu_block(width, width, 3)) for _ in range(depth)]
        self.main = nn.Sequential(make_silu_block(in_channels, width), *bottlenecks)
        self.bypass = make_silu_block(in_channels, width)
        self.merge = make_silu_block(out_channels, out_channels)

    def forward(self, x):
        return self.merge(torch.cat([self.main(x), self.bypass(x)], 1))


class PoolingPyramid(nn.Module):
    def __init__(self, channel_count):
        super().__init__()
        self.reduce = make_silu_block(channel_count, channel_count // 2)
        self.merge = make_silu_block(2 * channel_count, channel_count)

    def forward(self, x):
        levels = [self.reduce(x)]
        while len(levels) < 4:
            levels.append(F.max_pool2d(levels[-1], 5, stride=1, padding=2))
        return self.merge(torch.cat(levels, 1))


class Detector(nn.Module):
    """In the style of YOLOv5n. Returns the logits of 3 anchors and 80 classes at strides 8, 16 and 32."""

    def __init__(self):
        super().__init__()

        def make_stage(width, depth):
            return nn.Sequential(make_silu_block(width // 2, width, 3, stride=2), CspBlock(width, width, depth))

        self.stage8 = nn.Sequential(make_silu_block(3, 16, 3, stride=2), make_stage(32, 1), make_stage(64, 2))
        self.stage16 = make_stage(128, 3)
        self.stage32 = nn.Sequential(make_stage(256, 1), PoolingPyramid(256), make_silu_block(256, 128))
        self.top_down16 = nn.Sequential(CspBlock(256, 128), make_silu_block(128, 64))
        self.top_down8 = CspBlock(128, 64)
        self.downsample8 = make_silu_block(64, 64, 3, stride=2)
        self.bottom_up16 = CspBlock(128, 128)
        self.downsample16 = make_silu_block(128, 128, 3, stride=2)
        self.bottom_up32 = CspBlock(256, 256)
        self.heads = nn.ModuleList(nn.Conv2d(width, 3 * 85, 1) for width in (64, 128, 256))

    def forward(self, x):
        x8 = self.stage8(x)
        x16 = self.stage16(x8)
        x32 = self.stage32(x16)
        x16 = self.top_down16(torch.cat([F.interpolate(x32, scale_factor=2), x16], 1))
        y8 = self.top_down8(torch.cat([F.interpolate(x16, scale_factor=2), x8], 1))
        y16 = self.bottom_up16(torch.cat([self.downsample8(y8), x16], 1))
        y32 = self.bottom_up32(torch.cat([self.downsample16(y16), x32], 1))
        return torch.cat([head(y).flatten(2) for head, y in zip(self.heads, (y8, y16, y32), strict=True)], 2)


def detector():
    return Detector()


def unet(widths=(16, 32, 64, 128, 256), class_count=2):
    """A U-Net with batch norm and padding, built from its innermost level outwards."""

    def make_double_conv(in_channels, out_channels):
        return [make_conv_block(in_channels, out_channels, 3), make_conv_block(out_channels, out_channels, 3)]

    inner_layers = []
    for inner_width, width in pairwise(reversed(widths)):
        upsample = nn.ConvTranspose2d(inner_width, width, 2, stride=2)
        level = Concatenation(nn.MaxPool2d(2), *make_double_conv(width, inner_width), *inner_layers, upsample)
        inner_layers = [level, *make_double_conv(2 * width, width)]
    return nn.Sequential(*make_double_conv(3, widths[0]), *inner_layers, nn.Conv2d(widths[0], class_count, 1))
