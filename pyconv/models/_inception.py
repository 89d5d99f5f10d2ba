"""Inception v1, also called GoogLeNet (Szegedy et al., 2014)."""

from pyconv import nn
from pyconv._planning.validation import parse_precision
from pyconv.models._common import RGB_INPUT_SHAPE, make_pooled_head
from pyconv.typing import Precision

_BATCH_NORM_EPSILON = 1e-3
# The paper's Table 1. Each block's channel counts: 1×1, 3×3 reduce, 3×3, 5×5 reduce, 5×5, pool projection.
_STAGES = {
    3: [(64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64)],
    4: [
        (192, 96, 208, 16, 48, 64),
        (160, 112, 224, 24, 64, 64),
        (128, 128, 256, 24, 64, 64),
        (112, 144, 288, 32, 64, 64),
        (256, 160, 320, 32, 128, 128),
    ],
    5: [(256, 160, 320, 32, 128, 128), (384, 192, 384, 48, 128, 128)],
}


def inception_v1(
    weights: nn.WeightSource = None, *, classes: int = 1000, seed: int = 0, precision: Precision = "highest"
) -> nn.Network:
    """Inception v1 for RGB images, typically 224×224, with batch norms and without the auxiliary classifiers.

    Weights with 3×3 instead of 5×5 kernels select torchvision's variant, whose last max pooling is also 2×2.

    Args:
        weights: None for random weights, a .safetensors path, "hf:owner/name", or a mapping from names to arrays.
        classes: The number of output logits.
        seed: The seed of random weights.
        precision: "highest", or "high" to allow float32 about TF32's accuracy where that is faster.

    Example:
        >>> pyconv.models.inception_v1(classes=5)(np.zeros((1, 3, 224, 224))).shape
        (1, 5)
    """
    parse_precision(precision)
    source = nn.Weights(weights, seed)
    source.arrays = {name: array for name, array in source.arrays.items() if not name.startswith(("aux1.", "aux2."))}
    is_torchvision = source.get_shape("inception3a.branch3.1.conv.weight")[2:] == (3, 3)
    large_kernel = 3 if is_torchvision else 5
    layers: dict[str, nn.Layer] = {
        "conv1": nn.ConvBlock(3, 64, 7, stride=2, eps=_BATCH_NORM_EPSILON),
        "maxpool1": nn.MaxPool2d(3, stride=2, ceil_mode=True),
        "conv2": nn.ConvBlock(64, 64, 1, eps=_BATCH_NORM_EPSILON),
        "conv3": nn.ConvBlock(64, 192, 3, eps=_BATCH_NORM_EPSILON),
    }
    in_channels = 192
    for stage, blocks in _STAGES.items():
        pool_size = 2 if is_torchvision and stage == 5 else 3
        layers[f"maxpool{stage - 1}"] = nn.MaxPool2d(pool_size, stride=2, ceil_mode=True)
        for letter, channel_counts in zip("abcde", blocks, strict=False):
            block = nn.InceptionBlock(in_channels, *channel_counts, large_kernel=large_kernel, eps=_BATCH_NORM_EPSILON)
            layers[f"inception{stage}{letter}"] = block
            out_1x1, _, out_3x3, _, out_5x5, out_pool = channel_counts
            in_channels = out_1x1 + out_3x3 + out_5x5 + out_pool
    layers |= make_pooled_head(in_channels, classes)
    return nn.build(nn.Sequential(**layers), source, input_shape=RGB_INPUT_SHAPE, precision=precision)
