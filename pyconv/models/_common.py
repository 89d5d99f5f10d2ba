"""Definitions that the ImageNet models share."""

from pyconv import nn

RGB_INPUT_SHAPE = (None, 3, None, None)


def make_pooled_head(channel_count: int, class_count: int) -> dict[str, nn.Layer]:
    """Returns global average pooling and a dense layer, with torchvision's names."""
    return {"avgpool": nn.AdaptiveAvgPool2d(1), "flatten": nn.Flatten(), "fc": nn.Dense(channel_count, class_count)}
