"""Standard blocks of layers, with timm's and torchvision's weight names. Stored pickles name this module."""

from pyconv.nn.layers import BatchNorm, Branches, Conv2d, Layer, MaxPool2d, ReLU, Residual, Sequential

_RESIDUAL_BRANCH_GAIN = 0.25  # With random weights and a gain of 1, each block would double the variance.


class ConvBlock(Sequential):
    """A convolution without bias and with `kernel_size // 2` padding ("conv"), a batch norm ("bn") and a ReLU.

    Args:
        in_channels: The input's channel count.
        out_channels: The output's channel count.
        kernel_size: The height and width of the kernel.
        stride: The stride on both axes.
        eps: The batch norm's epsilon.

    Example:
        >>> nn.build(nn.ConvBlock(3, 16, 3, stride=2))(np.zeros((1, 3, 8, 8))).shape
        (1, 16, 4, 4)
    """

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: int, stride: int = 1, eps: float = 1e-5
    ) -> None:
        conv = _make_padded_conv(in_channels, out_channels, kernel_size=kernel_size, stride=stride)
        super().__init__(conv=conv, bn=BatchNorm(out_channels, eps), relu=ReLU())


class Bottleneck(Sequential):
    """A 1×1 `ConvBlock` that reduces the channel count, followed by a `ConvBlock` with a larger kernel.

    Args:
        in_channels: The input's channel count.
        width: The channel count between the two.
        out_channels: The output's channel count.
        kernel_size: The height and width of the second kernel.
        eps: The batch norms' epsilon.

    Example:
        >>> nn.build(nn.Bottleneck(192, 16, 32, kernel_size=5))(np.zeros((1, 192, 7, 7))).shape
        (1, 32, 7, 7)
    """

    def __init__(
        self, in_channels: int, width: int, out_channels: int, kernel_size: int = 3, eps: float = 1e-5
    ) -> None:
        super().__init__(
            ConvBlock(in_channels, width, kernel_size=1, eps=eps),
            ConvBlock(width, out_channels, kernel_size=kernel_size, eps=eps),
        )


class ResidualBlock(Residual):
    """ResNet's basic or bottleneck block. If the shape changes, the shortcut is a 1×1 convolution and a batch norm.

    Args:
        in_channels: The input's channel count.
        out_channels: The output's channel count.
        stride: The stride of the first 3×3 convolution.
        width: None for two 3×3 convolutions, or the inner channel count of a 1×1, 3×3, 1×1 bottleneck.

    Example:
        >>> nn.build(nn.ResidualBlock(16, 64, stride=2, width=16))(np.zeros((1, 16, 8, 8))).shape
        (1, 64, 4, 4)
    """

    def __init__(self, in_channels: int, out_channels: int, stride: int = 1, width: int | None = None) -> None:
        if width is None:
            convs = [
                _make_padded_conv(in_channels, out_channels, kernel_size=3, stride=stride),
                _make_padded_conv(out_channels, out_channels, kernel_size=3),
            ]
        else:
            convs = [
                _make_padded_conv(in_channels, width, kernel_size=1),
                _make_padded_conv(width, width, kernel_size=3, stride=stride),
                _make_padded_conv(width, out_channels, kernel_size=1),
            ]
        body: dict[str, Layer] = {}
        for number, conv in enumerate(convs, start=1):
            body[f"conv{number}"] = conv
            if number < len(convs):
                body[f"bn{number}"] = BatchNorm(conv.out_channels)
                body[f"relu{number}"] = ReLU()
            else:
                body[f"bn{number}"] = BatchNorm(out_channels, gain=_RESIDUAL_BRANCH_GAIN)
        downsample = None
        if stride != 1 or in_channels != out_channels:
            projection = _make_padded_conv(in_channels, out_channels, kernel_size=1, stride=stride)
            downsample = Sequential(projection, BatchNorm(out_channels))
        super().__init__(Sequential(**body), downsample=downsample, activation=ReLU())


class InceptionBlock(Branches):
    """Four concatenated branches: 1×1; 1×1 then 3×3; 1×1 then 5×5; and 3×3 max pooling then 1×1.

    Args:
        in_channels: The input's channel count.
        out_1x1: The output channel count of the first branch.
        reduce_3x3: The inner channel count of the second branch.
        out_3x3: The output channel count of the second branch.
        reduce_5x5: The inner channel count of the third branch.
        out_5x5: The output channel count of the third branch.
        out_pool: The output channel count of the fourth branch.
        large_kernel: The kernel size of the third branch. torchvision uses 3.
        eps: The batch norms' epsilon.

    Example:
        >>> nn.build(nn.InceptionBlock(192, 64, 96, 128, 16, 32, 32))(np.zeros((1, 192, 7, 7))).shape
        (1, 256, 7, 7)
    """

    def __init__(
        self,
        in_channels: int,
        out_1x1: int,
        reduce_3x3: int,
        out_3x3: int,
        reduce_5x5: int,
        out_5x5: int,
        out_pool: int,
        *,
        large_kernel: int = 5,
        eps: float = 1e-5,
    ) -> None:
        pool = MaxPool2d(3, stride=1, padding=1)
        super().__init__(
            branch1=ConvBlock(in_channels, out_1x1, kernel_size=1, eps=eps),
            branch2=Bottleneck(in_channels, reduce_3x3, out_3x3, kernel_size=3, eps=eps),
            branch3=Bottleneck(in_channels, reduce_5x5, out_5x5, kernel_size=large_kernel, eps=eps),
            branch4=Sequential(pool, ConvBlock(in_channels, out_pool, kernel_size=1, eps=eps)),
        )


def _make_padded_conv(in_channels: int, out_channels: int, *, kernel_size: int, stride: int = 1) -> Conv2d:
    return Conv2d(in_channels, out_channels, kernel_size, stride=stride, padding=kernel_size // 2, bias=False)
