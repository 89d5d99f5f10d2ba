"""ResNet (He et al., 2015). As in timm and torchvision, a bottleneck block has its stride in the 3×3 convolution."""

from collections.abc import Sequence

from pyconv import nn
from pyconv._planning.validation import parse_precision
from pyconv.models._common import RGB_INPUT_SHAPE, make_pooled_head
from pyconv.typing import Precision


def resnet18(
    weights: nn.WeightSource = None, *, classes: int = 1000, seed: int = 0, precision: Precision = "highest"
) -> nn.Network:
    """ResNet-18, for RGB images of any size, typically 224×224. Trained weights: "hf:timm/resnet18.a1_in1k".

    Args:
        weights: None for random weights, a .safetensors path, "hf:owner/name", or a mapping from names to arrays.
        classes: The number of output logits.
        seed: The seed of random weights.
        precision: "highest", or "high" to allow float32 about TF32's accuracy where that is faster.

    Example:
        >>> pyconv.models.resnet18(classes=5)(np.zeros((1, 3, 224, 224))).shape
        (1, 5)
    """
    parse_precision(precision)
    return _build_resnet(
        nn.Weights(weights, seed), depths=(2, 2, 2, 2), class_count=classes, bottleneck=False, precision=precision
    )


def resnet50(
    weights: nn.WeightSource = None, *, classes: int = 1000, seed: int = 0, precision: Precision = "highest"
) -> nn.Network:
    """ResNet-50, for RGB images of any size, typically 224×224. Trained weights: "hf:timm/resnet50.a1_in1k".

    Args:
        weights: None for random weights, a .safetensors path, "hf:owner/name", or a mapping from names to arrays.
        classes: The number of output logits.
        seed: The seed of random weights.
        precision: "highest", or "high" to allow float32 about TF32's accuracy where that is faster.

    Example:
        >>> pyconv.models.resnet50(classes=5)(np.zeros((1, 3, 224, 224))).shape
        (1, 5)
    """
    parse_precision(precision)
    return _build_resnet(
        nn.Weights(weights, seed), depths=(3, 4, 6, 3), class_count=classes, bottleneck=True, precision=precision
    )


def resnet152(
    weights: nn.WeightSource = None, *, classes: int = 1000, seed: int = 0, precision: Precision = "highest"
) -> nn.Network:
    """ResNet-152, for RGB images of any size, typically 224×224. Trained weights: "hf:timm/resnet152.a1_in1k".

    Args:
        weights: None for random weights, a .safetensors path, "hf:owner/name", or a mapping from names to arrays.
        classes: The number of output logits.
        seed: The seed of random weights.
        precision: "highest", or "high" to allow float32 about TF32's accuracy where that is faster.

    Example:
        >>> pyconv.models.resnet152(classes=5)(np.zeros((1, 3, 224, 224))).shape
        (1, 5)
    """
    parse_precision(precision)
    return _build_resnet(
        nn.Weights(weights, seed), depths=(3, 8, 36, 3), class_count=classes, bottleneck=True, precision=precision
    )


def _build_resnet(
    weights: nn.Weights, *, depths: Sequence[int], class_count: int, bottleneck: bool, precision: Precision
) -> nn.Network:
    in_channels = 64
    layers: dict[str, nn.Layer] = {
        "conv1": nn.Conv2d(3, in_channels, 7, stride=2, padding=3, bias=False),
        "bn1": nn.BatchNorm(in_channels),
        "relu": nn.ReLU(),
        "maxpool": nn.MaxPool2d(3, stride=2, padding=1),
    }
    for stage, depth in enumerate(depths):
        out_channels = (256 if bottleneck else 64) << stage
        width = 64 << stage if bottleneck else None
        blocks = [nn.ResidualBlock(in_channels, out_channels, stride=2 if stage else 1, width=width)]
        blocks += [nn.ResidualBlock(out_channels, out_channels, width=width)] * (depth - 1)
        layers[f"layer{stage + 1}"] = nn.Sequential(*blocks)
        in_channels = out_channels
    layers |= make_pooled_head(in_channels, class_count)
    return nn.build(nn.Sequential(**layers), weights, input_shape=RGB_INPUT_SHAPE, precision=precision)
