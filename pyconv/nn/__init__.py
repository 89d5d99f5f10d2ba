"""Network inference: one graph format and one executor for the model zoo, ONNX models and custom networks.

`layers` and `blocks` describe an architecture, `build` turns it into a `graph`, and a `network` runs that.

Each of these private modules imports only those above it:

    _ir          symbolic tensors, steps, and the builder that records them
    _ops         each operator, as a function that emits steps
    _compiler    shape inference, fusion and the memory plan: a graph becomes a program for one input shape
    _executor    binds a program to an arena, and runs it
    _runner      caches the programs, and runs the nodes between them that cannot be compiled
    _profile     times a program's steps
"""

from pyconv.nn._ops import OPERATORS
from pyconv.nn._profile import Profile
from pyconv.nn.blocks import Bottleneck, ConvBlock, InceptionBlock, ResidualBlock
from pyconv.nn.graph import Graph, Input, Node
from pyconv.nn.layers import (
    GELU,
    AdaptiveAvgPool2d,
    AvgPool2d,
    BatchNorm,
    Branches,
    Conv2d,
    ConvTranspose2d,
    Dense,
    Flatten,
    Hardsigmoid,
    Hardswish,
    Identity,
    Layer,
    LeakyReLU,
    MaxPool2d,
    Op,
    ReLU,
    ReLU6,
    Residual,
    Scope,
    Sequential,
    Sigmoid,
    SiLU,
    Softmax,
    Tanh,
    Upsample,
    build,
)
from pyconv.nn.network import Network, load
from pyconv.nn.weights import Weights, WeightSource, download

__all__ = [
    "GELU",
    "OPERATORS",
    "AdaptiveAvgPool2d",
    "AvgPool2d",
    "BatchNorm",
    "Bottleneck",
    "Branches",
    "Conv2d",
    "ConvBlock",
    "ConvTranspose2d",
    "Dense",
    "Flatten",
    "Graph",
    "Hardsigmoid",
    "Hardswish",
    "Identity",
    "InceptionBlock",
    "Input",
    "Layer",
    "LeakyReLU",
    "MaxPool2d",
    "Network",
    "Node",
    "Op",
    "Profile",
    "ReLU",
    "ReLU6",
    "Residual",
    "ResidualBlock",
    "Scope",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Tanh",
    "Upsample",
    "WeightSource",
    "Weights",
    "build",
    "download",
    "load",
]
