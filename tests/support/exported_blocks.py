"""Parts of networks as exporters spell them. Each maps a `Symbol` with axes NCHW to another.

The channel count must be a multiple of 4, and the height and width even. Every block preserves that.
"""

import math

import numpy as np

# Activations, by the operator that each equals.
ACTIVATIONS = {
    "Gelu": [
        lambda x: x * ((x / math.sqrt(2)).apply("Erf") + 1.0) * 0.5,
        lambda x: (x * 0.5) * ((x * math.sqrt(0.5)).apply("Erf") + 1.0),
        lambda x: x * ((x / math.sqrt(2)).apply("Erf") * 0.5 + 0.5),
        lambda x: 0.5 * x * (1.0 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x**3.0)).apply("Tanh")),
        lambda x: x * (1.0 + (x * math.sqrt(2 / math.pi) * (1.0 + 0.044715 * x * x)).apply("Tanh")) / 2.0,
    ],
    "HardSwish": [
        lambda x: x * (x + 3.0).apply("Clip", 0.0, 6.0) / 6.0,
        lambda x: x * ((x + 3.0).apply("Relu").apply("Min", 6.0) * (1 / 6)),
        lambda x: x * x.apply("HardSigmoid", alpha=1 / 6),
    ],
    "HardSigmoid": [
        lambda x: (x + 3.0).apply("Clip", 0.0, 6.0) / 6.0,
        lambda x: (x * 0.2 + 0.5).apply("Clip", 0.0, 1.0),
    ],
    "Swish": [lambda x: x * x.apply("Sigmoid"), lambda x: x * (1.702 * x).apply("Sigmoid")],
    "Mish": [lambda x: x * x.apply("Softplus").apply("Tanh")],
    "Clip": [lambda x: x.apply("Relu").apply("Clip", None, 6.0), lambda x: x.apply("Relu").apply("Clip", 0.0, 1.0)],
}


def to_nhwc(x):
    return x.transpose(0, 2, 3, 1)


def to_nchw(x):
    return x.transpose(0, 3, 1, 2)


def activate(x):
    """Applies a random activation, as one node or spelled out."""
    trace = x.trace
    activations = [
        trace.choose(*trace.choose(*ACTIVATIONS.values())),
        lambda x: x.apply(trace.choose("Relu", "LeakyRelu", "HardSwish", "Sigmoid", "Tanh", "Elu")),
        lambda x: x.apply("PRelu", trace.choose(np.full(1, 0.25), x.sample_per_channel())),
    ]
    return trace.choose(*activations)(x)


def normalize(x, *axes):
    centered = x - x.mean(*axes)
    other = x.trace.choose(centered, x - x.mean(*axes))
    variance = x.trace.choose(other**2.0, other * other).mean(*axes) + 0.01
    return x.trace.choose(centered / variance.apply("Sqrt"), centered * variance**-0.5)


def channel_layer_norm(x):
    return normalize(x, 1) * x.sample_per_channel() + x.sample_per_channel()


def keras_norm(x, axes=(3,)):
    x = to_nhwc(x)
    mean = x.mean(*axes)
    variance = ((x - mean) ** 2.0).mean(*axes)
    multiplier = (variance + 0.01).apply("Sqrt").apply("Reciprocal") * x.trace.sample_weights(x.shape[3])
    return to_nchw(x * multiplier + (x.trace.sample_weights(x.shape[3]) - mean * multiplier))


def keras_instance_norm(x):
    return keras_norm(x, axes=(1, 2))


def group_norm(x):
    groups = x.reshape(0, 2, -1).apply("InstanceNormalization", np.ones(2), np.zeros(2), epsilon=0.01)
    return groups.apply("Reshape", x.apply("Shape")) * x.sample_per_channel() + x.sample_per_channel()


def convnext_block(x):
    channel_count = x.shape[1]
    scale, bias, layer_scale = x.trace.sample_weights(3, channel_count)
    y = to_nhwc(x.conv(size=3, group=channel_count)).apply("LayerNormalization", scale, bias, epsilon=0.01)
    y = y.linear(2 * channel_count).apply("Relu").linear(channel_count)
    return x + to_nchw(y * layer_scale)


def token_mlp(x):
    tokens = x.reshape(0, 0, -1).transpose(0, 2, 1)
    tokens = tokens + tokens.linear(8).apply("Relu").linear(x.shape[1])
    return tokens.transpose(0, 2, 1).reshape(*x.shape)


def tensorflow_block(x):
    """Every node but a convolution is channels-last."""
    x = to_nhwc(x.conv()).apply("Relu")
    y = to_nchw(x.apply("Pad", [0, 1, 1, 0] * 2)).conv(size=3, pads=[0] * 4)
    y = (to_nhwc(y) * x.trace.sample_weights(x.shape[3]) + x).apply("Relu")
    return to_nchw(y.concatenate(to_nhwc(to_nchw(y).conv(4)), axis=-1).apply("Slice", [4], [99], [3]))


def tensorflow_gate(x):
    x = to_nhwc(x.conv())
    pooled = to_nchw(x.mean(1, 2, keepdims=0).reshape(-1, 1, 1, x.shape[3]))
    return to_nchw(x * pooled.conv().reshape(-1, 1, 1, x.shape[3]).apply("Sigmoid"))


def shuffle_channels(x, group_count=2):
    batch_size, _, height, width = x.shape
    return x.reshape(batch_size, group_count, -1, height, width).transpose(0, 2, 1, 3, 4).reshape(*x.shape)


def shuffle_unit(x):
    kept, y = x.apply("Split", axis=1, output_count=2)
    return shuffle_channels(kept.concatenate(y.conv().apply("Relu")))


def shuffle_then_conv(x):
    y = shuffle_channels(x, 4).batch_norm().conv(size=3, group=x.shape[1])
    return y.apply("Mul", x.sample_per_channel()).conv()


def conv_then_shuffle(x):
    y = x.conv().apply("Relu").conv(size=3, group=x.shape[1]).batch_norm()
    return shuffle_channels(y, 4).conv(group=2)


def space_to_depth(x):
    batch_size, channel_count, height, width = x.shape
    blocks = x.reshape(batch_size, channel_count, height // 2, 2, width // 2, 2)
    blocks = blocks.transpose(*x.trace.choose((0, 1, 3, 5, 2, 4), (0, 3, 5, 1, 2, 4)))
    return blocks.reshape(batch_size, -1, height // 2, width // 2)


def depth_to_space(x):
    batch_size, _, height, width = x.shape
    blocks = x.trace.choose(
        x.reshape(batch_size, -1, 2, 2, height, width).transpose(0, 1, 4, 2, 5, 3),
        x.reshape(batch_size, 2, 2, -1, height, width).transpose(0, 3, 4, 1, 5, 2),
    )
    return blocks.reshape(batch_size, -1, 2 * height, 2 * width)


def pixel_shuffles(x):
    y = space_to_depth(x).conv(64, x.trace.choose(1, 3))
    return depth_to_space(y.apply("Relu"))


def patch_reordering(x):
    """As in MobileViT, it takes several reshapes and transposes, each of which would copy."""
    batch_size, channel_count, _, width = x.shape
    patches = x.reshape(-1, 2, width // 2, 2).transpose(0, 2, 1, 3).reshape(batch_size, channel_count, -1, 4)
    return patches.transpose(0, 1, 3, 2).reshape(*x.shape)


def dense_block(x):
    features = [x.conv(8)]
    for _ in range(3):
        features.append(features[0].concatenate(*features[1:]).conv(4, 3))
    return features[0].concatenate(*features[1:]).conv(8)


def cross_stage_block(x):
    first, second = x.conv(16).apply("Split", [8, 8], axis=1, output_count=2)
    return first.concatenate(second, second + second.conv(size=3)).conv(8)


def parallel_branches(x):
    group = x.trace.choose(1, 2, x.shape[1])
    return (x.conv(group=group).batch_norm() + x.batch_norm() + x.conv(size=3, group=group)).apply("Relu")


def subtracted_branches(x):
    return x + (x.conv(size=3, group=x.shape[1]) + 0.0 - x.batch_norm()) * x.sample_per_channel()


def mixed_kernels(x):
    first, second = x.apply("Split", axis=1, output_count=2)
    y = first.conv(size=3).concatenate(second.conv()).batch_norm()
    return x.trace.choose(lambda: x + y, lambda: y.apply("Relu"))()


def same_padding(x):
    """The widths follow from the input's shape."""
    pads = x.apply("Shape").apply("Min", [0, 0, 1, 1])
    return x.apply("Pad", pads.concatenate(pads, axis=0)).conv(size=3, pads=[0] * 4)


def response_norm(x):
    norm = x.apply("ReduceL2", [2, 3])
    gate = norm / (norm.mean(1) + 0.01)
    return x + (x.sample_per_channel() + x.sample_per_channel() * (x * gate) * 1.0)


def split_attention(x):
    branches = x.conv(2 * x.shape[1]).reshape(x.shape[0], 2, *x.shape[1:])
    return branches.apply("ReduceSum", [1], keepdims=0)


def pool_and_upsample(x):
    pooled = x.conv().apply("AveragePool", kernel_shape=[2, 2], strides=[2, 2])
    operands = x.trace.choose(([1.0, 1, 2, 2],), (None, x.shape))
    return pooled.apply("Resize", None, *operands, mode=x.trace.choose("nearest", "linear")).conv(4)


def feature_pyramid(x):
    pooled = x.apply("MaxPool", kernel_shape=[2, 2], strides=[2, 2])
    upsampled = pooled.apply("Resize", None, [1.0, 1, 2, 2], mode=x.trace.choose("nearest", "linear"))
    return x.trace.choose(upsampled.concatenate(x), x.concatenate(upsampled)).conv(4).batch_norm().apply("Relu")


def gated_block(x):
    gate = x.mean(3).mean(2).conv().apply("Sigmoid")
    return (x * x.trace.choose(gate, gate.apply("Expand", x.shape))).conv(size=x.trace.choose(1, 3))


def pre_activation_block(x):
    return x + activate(x.batch_norm()).conv(size=x.trace.choose(1, 3), group=x.trace.choose(1, x.shape[1]))


def residual_block(x):
    """Has an activation before the residual, after it, or both."""
    y = x.conv(size=x.trace.choose(1, 3), group=x.trace.choose(1, x.shape[1]))
    y = x + x.trace.choose(y, activate(y))
    return x.trace.choose(y, activate(y))


def norm_block(x):
    y = x.conv(size=3).apply("InstanceNormalization", *x.trace.sample_weights(2, x.shape[1]), epsilon=0.01)
    return activate(y).conv(size=x.trace.choose(1, 3))


def concatenated_heads(x):
    heads = [x.conv(4).reshape(0, 0, -1) for _ in range(2)]
    return heads[0].concatenate(heads[1], axis=2).apply("Sigmoid").reshape(x.shape[0], 8, *x.shape[2:])


BLOCKS = [
    activate,
    channel_layer_norm,
    concatenated_heads,
    conv_then_shuffle,
    convnext_block,
    cross_stage_block,
    dense_block,
    feature_pyramid,
    gated_block,
    group_norm,
    keras_instance_norm,
    keras_norm,
    mixed_kernels,
    norm_block,
    parallel_branches,
    patch_reordering,
    pixel_shuffles,
    pool_and_upsample,
    pre_activation_block,
    residual_block,
    response_norm,
    same_padding,
    shuffle_channels,
    shuffle_then_conv,
    shuffle_unit,
    split_attention,
    subtracted_branches,
    tensorflow_block,
    tensorflow_gate,
    token_mlp,
]
