"""The networks of `pyconv.models` in PyTorch, written from the papers, with torchvision's weight names.

As in torchvision, the function that builds a network has the network's name.
"""

from collections import OrderedDict

import torch
from torch import nn
from torch.nn import functional as F


def randomize_weights(model):
    """Sets variance-preserving weights and non-trivial batch norm statistics. Returns the model in eval mode."""
    torch.manual_seed(0)
    with torch.no_grad():
        for layer in model.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_uniform_(layer.weight)
            if isinstance(layer, nn.BatchNorm2d):
                for tensor, low in ((layer.weight, 0.5), (layer.bias, -0.2), (layer.running_mean, -0.2)):
                    tensor.uniform_(low, low + 0.4)
                layer.running_var.uniform_(0.5, 1.5)
    return model.eval()


def get_weights(model):
    return {name: tensor.numpy() for name, tensor in model.state_dict().items()}


def make_sequential(**modules):
    return nn.Sequential(OrderedDict(modules))


def make_classifier(features, *, pooled_size, classifier=()):
    return make_sequential(
        features=nn.Sequential(*features),
        pool=nn.AdaptiveAvgPool2d(pooled_size),
        flatten=nn.Flatten(),
        classifier=nn.Sequential(*classifier),
    )


def append_pooled_head(model, channel_count):
    model.avgpool = nn.AdaptiveAvgPool2d(1)
    model.flatten = nn.Flatten()
    model.fc = nn.Linear(channel_count, 1000)
    return model


def make_conv_block(in_channels, out_channels, kernel_size, *, stride=1, groups=1, activation=nn.ReLU):
    padding = kernel_size // 2
    conv = nn.Conv2d(in_channels, out_channels, kernel_size, stride=stride, padding=padding, groups=groups, bias=False)
    return make_sequential(conv=conv, bn=nn.BatchNorm2d(out_channels, eps=0.001), act=activation())


def lenet5():
    features = [nn.Conv2d(1, 6, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2)]
    classifier = [nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)]
    return make_classifier(features, pooled_size=5, classifier=classifier)


def alexnet(widths=(96, 256, 384, 384, 256), padding=0):
    windows = [(11, 4, padding), (5, 1, 2), (3, 1, 1), (3, 1, 1), (3, 1, 1)]  # (kernel_size, stride, padding)
    features = []
    for index, window in enumerate(windows):
        features += [nn.Conv2d((3, *widths)[index], widths[index], *window), nn.ReLU()]
        if index in (0, 1, 4):
            features.append(nn.MaxPool2d(3, stride=2))
    hidden = [layer for size in (9216, 4096) for layer in (nn.Dropout(), nn.Linear(size, 4096), nn.ReLU())]
    return make_classifier(features, pooled_size=6, classifier=[*hidden, nn.Linear(4096, 1000)])


def vgg(stage_depth):
    """`stage_depth` is the convolution count of each of the last three stages: 3 for VGG-16, and 4 for VGG-19."""
    features = []
    in_channels = 3
    for width, depth in [(64, 2), (128, 2), (256, stage_depth), (512, stage_depth), (512, stage_depth)]:
        for _ in range(depth):
            features += [nn.Conv2d(in_channels, width, 3, padding=1), nn.ReLU()]
            in_channels = width
        features.append(nn.MaxPool2d(2))
    hidden = [layer for size in (25088, 4096) for layer in (nn.Linear(size, 4096), nn.ReLU(), nn.Dropout())]
    return make_classifier(features, pooled_size=7, classifier=[*hidden, nn.Linear(4096, 1000)])


def nin():
    def make_mlp_conv(in_channels, width, out_channels, **window):
        convs = [nn.Conv2d(in_channels, width, **window), nn.Conv2d(width, width, 1), nn.Conv2d(width, out_channels, 1)]
        return [layer for conv in convs for layer in (conv, nn.ReLU())]

    pool = nn.MaxPool2d(3, stride=2, ceil_mode=True)
    features = [
        *make_mlp_conv(3, 96, 96, kernel_size=11, stride=4),
        pool,
        *make_mlp_conv(96, 256, 256, kernel_size=5, padding=2),
        pool,
        *make_mlp_conv(256, 384, 384, kernel_size=3, padding=1),
        pool,
        nn.Dropout(),
        *make_mlp_conv(384, 1024, 1000, kernel_size=3, padding=1),
    ]
    return make_classifier(features, pooled_size=1)


class ResNetBlock(nn.Module):
    def __init__(self, in_channels, width, *, stride, expansion):
        super().__init__()
        out_channels = width * expansion
        # The positional arguments of each convolution.
        if expansion == 1:
            convs = [(in_channels, width, 3, stride, 1), (width, width, 3, 1, 1)]
        else:
            convs = [(in_channels, width, 1), (width, width, 3, stride, 1), (width, out_channels, 1)]
        self.depth = len(convs)
        for number, arguments in enumerate(convs, start=1):
            self.add_module(f"conv{number}", nn.Conv2d(*arguments, bias=False))
            self.add_module(f"bn{number}", nn.BatchNorm2d(arguments[1]))
        projection = [nn.Conv2d(in_channels, out_channels, 1, stride=stride, bias=False), nn.BatchNorm2d(out_channels)]
        changes_shape = in_channels != out_channels or stride != 1
        self.downsample = nn.Sequential(*projection) if changes_shape else nn.Sequential()

    def forward(self, x):
        y = x
        for number in range(1, self.depth + 1):
            y = getattr(self, f"conv{number}")(y if number == 1 else F.relu(y))
            y = getattr(self, f"bn{number}")(y)
        return F.relu(y + self.downsample(x))


def resnet(depths, expansion=1):
    model = make_sequential(
        conv1=nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False),
        bn1=nn.BatchNorm2d(64),
        act=nn.ReLU(),
        pool=nn.MaxPool2d(3, stride=2, padding=1),
    )
    in_channels = 64
    for number, (depth, width) in enumerate(zip(depths, (64, 128, 256, 512), strict=False), start=1):
        later_blocks = [ResNetBlock(width * expansion, width, stride=1, expansion=expansion) for _ in range(depth - 1)]
        first_block = ResNetBlock(in_channels, width, stride=1 if number == 1 else 2, expansion=expansion)
        model.add_module(f"layer{number}", nn.Sequential(first_block, *later_blocks))
        in_channels = width * expansion
    return append_pooled_head(model, in_channels)


class InceptionBlock(nn.Module):
    def __init__(self, in_channels, channel_counts, large_kernel):
        super().__init__()
        out_1x1, reduce_3x3, out_3x3, reduce_5x5, out_5x5, out_pool = channel_counts
        self.branch1 = make_conv_block(in_channels, out_1x1, 1)
        self.branch2 = nn.Sequential(
            make_conv_block(in_channels, reduce_3x3, 1), make_conv_block(reduce_3x3, out_3x3, 3)
        )
        self.branch3 = nn.Sequential(
            make_conv_block(in_channels, reduce_5x5, 1), make_conv_block(reduce_5x5, out_5x5, large_kernel)
        )
        self.branch4 = nn.Sequential(nn.MaxPool2d(3, stride=1, padding=1), make_conv_block(in_channels, out_pool, 1))

    def forward(self, x):
        return torch.cat([branch(x) for branch in self.children()], 1)


def inception_v1(large_kernel=5, last_pool_size=3):
    model = make_sequential(
        conv1=make_conv_block(3, 64, 7, stride=2),
        pool1=nn.MaxPool2d(3, stride=2, ceil_mode=True),
        conv2=make_conv_block(64, 64, 1),
        conv3=make_conv_block(64, 192, 3),
        pool2=nn.MaxPool2d(3, stride=2, ceil_mode=True),
        inception3a=InceptionBlock(192, (64, 96, 128, 16, 32, 32), large_kernel),
        inception3b=InceptionBlock(256, (128, 128, 192, 32, 96, 64), large_kernel),
        pool3=nn.MaxPool2d(3, stride=2, ceil_mode=True),
        inception4a=InceptionBlock(480, (192, 96, 208, 16, 48, 64), large_kernel),
        inception4b=InceptionBlock(512, (160, 112, 224, 24, 64, 64), large_kernel),
        inception4c=InceptionBlock(512, (128, 128, 256, 24, 64, 64), large_kernel),
        inception4d=InceptionBlock(512, (112, 144, 288, 32, 64, 64), large_kernel),
        inception4e=InceptionBlock(528, (256, 160, 320, 32, 128, 128), large_kernel),
        pool4=nn.MaxPool2d(last_pool_size, stride=2, ceil_mode=True),
        inception5a=InceptionBlock(832, (256, 160, 320, 32, 128, 128), large_kernel),
        inception5b=InceptionBlock(832, (384, 192, 384, 48, 128, 128), large_kernel),
    )
    return append_pooled_head(model, 1024)


def calibrate_norms(model):
    """Sets the batch norms' statistics from noise. With the initial ones, a deep network's values underflow."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1
            if not module.weight.any():  # A zero scale would hide a residual branch from the accuracy check.
                nn.init.constant_(module.weight, 0.2)
    with torch.no_grad():
        model.train()(torch.randn(4, 3, 224, 224))
    return model.eval()
