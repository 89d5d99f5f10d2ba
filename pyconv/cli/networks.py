"""`pyconv classify` and `pyconv summary`."""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

import pyconv
from pyconv._extras import needs_extra
from pyconv.cli._arguments import Subparsers, add_precision_argument, parse_shape
from pyconv.cli._images import read_image
from pyconv.cli._pixels import Image
from pyconv.typing import Array, Precision

if TYPE_CHECKING:  # At run time, `pyconv` imports these on first access.
    import pyconv.models
    import pyconv.nn
    import pyconv.onnx

_PRETRAINED_WEIGHTS = {
    "resnet18": "hf:timm/resnet18.a1_in1k",
    "resnet50": "hf:timm/resnet50.a1_in1k",
    "resnet152": "hf:timm/resnet152.a1_in1k",
    "vgg16": "hf:timm/vgg16.tv_in1k",
    "vgg19": "hf:timm/vgg19.tv_in1k",
}
_LABELS_REPOSITORY = "microsoft/resnet-50"
_TOP_K = 5
_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_STD = (0.229, 0.224, 0.225)
_IMAGENET_SIZE = 224
_CROP_FRACTION = 0.875
_IMAGENET_SHAPE = (1, 3, _IMAGENET_SIZE, _IMAGENET_SIZE)
_OTHER_INPUT_SHAPES = {"lenet5": (1, 1, 32, 32), "alexnet": (1, 3, 227, 227)}
_ZIP_MAGIC = b"PK"


def register(subparsers: Subparsers) -> None:
    classify = subparsers.add_parser(
        "classify",
        help="classify a photo with a trained network",
        description="Prints a photo's five most likely ImageNet labels. The first run downloads the weights.",
    )
    classify.add_argument("photo", metavar="PHOTO", type=Path)
    classify.add_argument("--model", default="resnet18", choices=_PRETRAINED_WEIGHTS, help="default: %(default)s")
    classify.add_argument("--weights", help="a .safetensors file or hf:OWNER/NAME; default: timm's, from the hub")
    add_precision_argument(classify)
    classify.set_defaults(run=_run_classify)

    summary = subparsers.add_parser(
        "summary",
        help="list a network's layers",
        description="Prints each layer's output shape, parameter count and multiplication count.",
    )
    summary.add_argument("model", metavar="MODEL_OR_FILE", help="a name such as resnet50, a .onnx or a saved .npz")
    summary.add_argument(
        "--shape",
        type=parse_shape,
        action="append",
        default=[],
        help="an input's shape, such as 1,3,224,224; once per input",
    )
    summary.add_argument(
        "--profile",
        action="store_true",
        help="run the network on random inputs, and list the time of each step instead",
    )
    add_precision_argument(summary)
    summary.set_defaults(run=_run_summary)


def _run_summary(args: argparse.Namespace) -> None:
    shapes = args.shape
    if args.model in pyconv.models.__all__:
        network = getattr(pyconv.models, args.model)(precision=args.precision)
        shapes = shapes or [_OTHER_INPUT_SHAPES.get(args.model, _IMAGENET_SHAPE)]
    elif Path(args.model).is_file():
        network = _load_network(Path(args.model), args.precision)
    else:
        raise ValueError(f"{args.model!r} is neither a file nor one of {', '.join(pyconv.models.__all__)}")
    dynamic_inputs = [spec.name for spec in network.graph.inputs if spec.default_shape is None]
    if dynamic_inputs and not shapes:
        raise ValueError(f"input {dynamic_inputs[0]!r} has no fixed size; pass one, as in --shape 1,3,224,224")
    print(network.profile(*_make_random_inputs(network, shapes)) if args.profile else network.summary(*shapes))


def _make_random_inputs(network: pyconv.nn.Network, shapes: list[tuple[int, ...]]) -> list[Array]:
    """Floats are from 0 to 1. Integers are 0, which is a valid index."""
    specs = network.graph.inputs
    if shapes and len(shapes) != len(specs):
        raise ValueError(f"expected one --shape for each of {[spec.name for spec in specs]}, but got {len(shapes)}")
    rng = np.random.default_rng(0)
    return [
        np.asarray(rng.random(shapes[index] if shapes else spec.default_shape), spec.dtype)
        for index, spec in enumerate(specs)
    ]


def _load_network(path: Path, precision: Precision) -> pyconv.nn.Network:
    """Detects the format from the content, because a saved network may have any name."""
    with path.open("rb") as file:
        is_saved_network = file.read(len(_ZIP_MAGIC)) == _ZIP_MAGIC
    load = pyconv.nn.load if is_saved_network else pyconv.onnx.load
    return load(path, precision=precision)


def _run_classify(args: argparse.Namespace) -> None:
    weights = args.weights or _PRETRAINED_WEIGHTS[args.model]
    with needs_extra("hub", "images"):  # So that one command installs both.
        x = _preprocess_photo(read_image(args.photo))
        network = getattr(pyconv.models, args.model)(weights, precision=args.precision)
        config_path = Path(pyconv.nn.download(_LABELS_REPOSITORY, "config.json"))
    labels = json.loads(config_path.read_bytes())["id2label"]
    logits = network(x)[0]
    probabilities = np.exp(logits - logits.max())
    probabilities /= probabilities.sum()
    for index in np.argsort(-logits)[:_TOP_K]:
        print(f"{probabilities[index]:6.1%}  {labels[str(index)]}")


def _preprocess_photo(photo: Image) -> Array:
    """Applies ImageNet's preprocessing: center crop, resize and normalization. Returns an NCHW batch of one."""
    import PIL.Image

    pixels = photo.pixels[..., None] if photo.pixels.ndim == 2 else photo.pixels
    if pixels.ndim != 3 or pixels.shape[2] > 4 or not pixels.size or photo.page_axis_count:
        raise ValueError(
            f"PHOTO has shape {photo.pixels.shape}, expected (height, width) or (height, width, 1 to 4 channels)"
        )
    if photo.color_count and pixels.shape[2] != photo.color_count + photo.has_alpha:
        raise ValueError("PHOTO has channels that are neither color nor alpha")
    dtype_maximum = np.iinfo(pixels.dtype).max if pixels.dtype.kind in "iu" and pixels.itemsize <= 2 else 1
    white_level = photo.white_level or dtype_maximum
    if pixels.dtype.kind not in "biuf" or not 0 <= pixels.min() <= pixels.max() <= white_level:
        raise ValueError(f"PHOTO has dtype {pixels.dtype}, so it must have real values from 0 to {white_level}")
    values = pixels.astype(np.float32) / white_level
    if values.shape[2] in (2, 4):  # Composite over white before resizing, which would mix in transparent colors.
        values = 1 + (values[..., :-1] - 1) * values[..., -1:]
    height, width, channel_count = values.shape
    crop_size = min(height, width) * _CROP_FRACTION
    crop_box = ((width - crop_size) / 2, (height - crop_size) / 2, (width + crop_size) / 2, (height + crop_size) / 2)
    planes = []
    for channel in range(channel_count):
        plane = PIL.Image.fromarray(values[..., channel])
        plane = plane.resize((_IMAGENET_SIZE, _IMAGENET_SIZE), PIL.Image.Resampling.BICUBIC, crop_box)
        planes.append(np.asarray(plane))
    x = np.clip(np.stack(planes, axis=-1), 0, 1)
    return np.expand_dims(np.moveaxis((x - _IMAGENET_MEAN) / _IMAGENET_STD, -1, 0), 0)
