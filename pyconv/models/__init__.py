"""The classic convolutional networks. Each function returns a float32 `pyconv.nn.Network` that takes NCHW images."""

from pyconv.models._inception import inception_v1
from pyconv.models._resnet import resnet18, resnet50, resnet152
from pyconv.models._sequential import alexnet, lenet5, nin, vgg16, vgg19

__all__ = ["alexnet", "inception_v1", "lenet5", "nin", "resnet18", "resnet50", "resnet152", "vgg16", "vgg19"]
