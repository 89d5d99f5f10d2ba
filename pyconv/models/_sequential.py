"""Networks without branches. `Identity` replaces each dropout of PyTorch's definitions, to keep the weight names."""

from collections.abc import Sequence

from pyconv import nn
from pyconv._planning.validation import parse_precision
from pyconv.models._common import RGB_INPUT_SHAPE
from pyconv.typing import Array, Precision

# timm's names for VGG's dense layers, and torchvision's.
_TIMM_VGG_NAMES = {"pre_logits.fc1": "classifier.0", "pre_logits.fc2": "classifier.3", "head.fc": "classifier.6"}


def lenet5(
    weights: nn.WeightSource = None, *, classes: int = 10, seed: int = 0, precision: Precision = "highest"
) -> nn.Network:
    """LeNet-5 (LeCun et al., 1998) with ReLU and max pooling, for 32×32 grayscale images.

    Args:
        weights: None for random weights, a .safetensors path, "hf:owner/name", or a mapping from names to arrays.
        classes: The number of output logits.
        seed: The seed of random weights.
        precision: "highest", or "high" to allow float32 about TF32's accuracy where that is faster.

    Example:
        >>> pyconv.models.lenet5(classes=5)(np.zeros((1, 1, 32, 32))).shape
        (1, 5)
    """
    parse_precision(precision)
    model = nn.Sequential(
        features=nn.Sequential(*_make_conv_relu(1, 6, 5), nn.MaxPool2d(2), *_make_conv_relu(6, 16, 5), nn.MaxPool2d(2)),
        flatten=nn.Flatten(),
        classifier=nn.Sequential(*_make_dense_relu(400, 120), *_make_dense_relu(120, 84), nn.Dense(84, classes)),
    )
    return nn.build(model, weights, input_shape=(None, 1, 32, 32), seed=seed, precision=precision)


def alexnet(
    weights: nn.WeightSource = None, *, classes: int = 1000, seed: int = 0, precision: Precision = "highest"
) -> nn.Network:
    """AlexNet (Krizhevsky et al., 2012) without groups or local response normalization, for 227×227 RGB images.

    Weights with 64 filters in the first layer select torchvision's narrower variant, for 224×224 images.

    Args:
        weights: None for random weights, a .safetensors path, "hf:owner/name", or a mapping from names to arrays.
        classes: The number of output logits.
        seed: The seed of random weights.
        precision: "highest", or "high" to allow float32 about TF32's accuracy where that is faster.

    Example:
        >>> pyconv.models.alexnet(classes=5)(np.zeros((1, 3, 227, 227))).shape
        (1, 5)
    """
    parse_precision(precision)
    source = nn.Weights(weights, seed)
    is_torchvision = source.get_shape("features.0.weight") == (64, 3, 11, 11)
    widths = (64, 192, 384, 256, 256) if is_torchvision else (96, 256, 384, 384, 256)
    pool = nn.MaxPool2d(3, stride=2)
    features = [
        *_make_conv_relu(3, widths[0], 11, stride=4, padding=2 if is_torchvision else 0),
        pool,
        *_make_conv_relu(widths[0], widths[1], 5, padding=2),
        pool,
        *_make_conv_relu(widths[1], widths[2], 3, padding=1),
        *_make_conv_relu(widths[2], widths[3], 3, padding=1),
        *_make_conv_relu(widths[3], widths[4], 3, padding=1),
        pool,
    ]
    classifier = [
        nn.Identity(),
        *_make_dense_relu(256 * 6 * 6, 4096),
        nn.Identity(),
        *_make_dense_relu(4096, 4096),
        nn.Dense(4096, classes),
    ]
    return _build_classifier(source, features=features, pooled_size=6, classifier=classifier, precision=precision)


def vgg16(
    weights: nn.WeightSource = None, *, classes: int = 1000, seed: int = 0, precision: Precision = "highest"
) -> nn.Network:
    """VGG-16 (Simonyan and Zisserman, 2014) for RGB images, typically 224×224.

    Trained weights: "hf:timm/vgg16.tv_in1k".

    Args:
        weights: None for random weights, a .safetensors path, "hf:owner/name", or a mapping from names to arrays.
        classes: The number of output logits.
        seed: The seed of random weights.
        precision: "highest", or "high" to allow float32 about TF32's accuracy where that is faster.

    Example:
        >>> pyconv.models.vgg16(classes=5)(np.zeros((1, 3, 224, 224))).shape
        (1, 5)
    """
    parse_precision(precision)
    return _build_vgg(nn.Weights(weights, seed), depths=(2, 2, 3, 3, 3), class_count=classes, precision=precision)


def vgg19(
    weights: nn.WeightSource = None, *, classes: int = 1000, seed: int = 0, precision: Precision = "highest"
) -> nn.Network:
    """VGG-19 (Simonyan and Zisserman, 2014) for RGB images, typically 224×224.

    Trained weights: "hf:timm/vgg19.tv_in1k".

    Args:
        weights: None for random weights, a .safetensors path, "hf:owner/name", or a mapping from names to arrays.
        classes: The number of output logits.
        seed: The seed of random weights.
        precision: "highest", or "high" to allow float32 about TF32's accuracy where that is faster.

    Example:
        >>> pyconv.models.vgg19(classes=5)(np.zeros((1, 3, 224, 224))).shape
        (1, 5)
    """
    parse_precision(precision)
    return _build_vgg(nn.Weights(weights, seed), depths=(2, 2, 4, 4, 4), class_count=classes, precision=precision)


def nin(
    weights: nn.WeightSource = None, *, classes: int = 1000, seed: int = 0, precision: Precision = "highest"
) -> nn.Network:
    """Network in Network (Lin et al., 2013) for RGB images, typically 224×224.

    Args:
        weights: None for random weights, a .safetensors path, "hf:owner/name", or a mapping from names to arrays.
        classes: The number of output logits.
        seed: The seed of random weights.
        precision: "highest", or "high" to allow float32 about TF32's accuracy where that is faster.

    Example:
        >>> pyconv.models.nin(classes=5)(np.zeros((1, 3, 224, 224))).shape
        (1, 5)
    """
    parse_precision(precision)

    def make_pointwise_pair(width: int, out_channels: int) -> list[nn.Layer]:
        return [*_make_conv_relu(width, width, 1), *_make_conv_relu(width, out_channels, 1)]

    pool = nn.MaxPool2d(3, stride=2, ceil_mode=True)
    features = [
        *_make_conv_relu(3, 96, 11, stride=4),
        *make_pointwise_pair(96, 96),
        pool,
        *_make_conv_relu(96, 256, 5, padding=2),
        *make_pointwise_pair(256, 256),
        pool,
        *_make_conv_relu(256, 384, 3, padding=1),
        *make_pointwise_pair(384, 384),
        pool,
        nn.Identity(),
        *_make_conv_relu(384, 1024, 3, padding=1),
        *make_pointwise_pair(1024, classes),
    ]
    return _build_classifier(
        nn.Weights(weights, seed), features=features, pooled_size=1, classifier=[], precision=precision
    )


def _build_vgg(weights: nn.Weights, *, depths: Sequence[int], class_count: int, precision: Precision) -> nn.Network:
    _rename_timm_head(weights.arrays)
    features: list[nn.Layer] = []
    in_channels = 3
    for out_channels, depth in zip((64, 128, 256, 512, 512), depths, strict=True):
        for _ in range(depth):
            features += _make_conv_relu(in_channels, out_channels, 3, padding=1)
            in_channels = out_channels
        features.append(nn.MaxPool2d(2))
    classifier = [
        *_make_dense_relu(512 * 7 * 7, 4096),
        nn.Identity(),
        *_make_dense_relu(4096, 4096),
        nn.Identity(),
        nn.Dense(4096, class_count),
    ]
    return _build_classifier(weights, features=features, pooled_size=7, classifier=classifier, precision=precision)


def _rename_timm_head(arrays: dict[str, Array]) -> None:
    """Converts timm's dense layers, of which the first two are stored as convolutions, to torchvision's."""
    for timm_name, name in _TIMM_VGG_NAMES.items():
        for suffix in ("weight", "bias"):
            if (array := arrays.pop(f"{timm_name}.{suffix}", None)) is not None:
                arrays[f"{name}.{suffix}"] = array.reshape(len(array), -1) if array.ndim == 4 else array


def _make_conv_relu(
    in_channels: int, out_channels: int, kernel_size: int, *, stride: int = 1, padding: int = 0
) -> list[nn.Layer]:
    return [nn.Conv2d(in_channels, out_channels, kernel_size, stride=stride, padding=padding), nn.ReLU()]


def _make_dense_relu(in_features: int, out_features: int) -> list[nn.Layer]:
    return [nn.Dense(in_features, out_features), nn.ReLU()]


def _build_classifier(
    weights: nn.Weights, *, features: list[nn.Layer], pooled_size: int, classifier: list[nn.Layer], precision: Precision
) -> nn.Network:
    """As in torchvision, adaptive pooling before the classifier supports other image sizes."""
    model = nn.Sequential(
        features=nn.Sequential(*features),
        avgpool=nn.AdaptiveAvgPool2d(pooled_size),
        flatten=nn.Flatten(),
        classifier=nn.Sequential(*classifier),
    )
    return nn.build(model, weights, input_shape=RGB_INPUT_SHAPE, precision=precision)
