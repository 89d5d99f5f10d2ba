"""The suite's cases, and the baselines for each. They sample what users run: never tune to one."""

from dataclasses import dataclass

from benchmarks.cases.base import Case
from benchmarks.cases.drop_ins import DropIn
from benchmarks.cases.filters import Filter
from benchmarks.cases.gradients import Gradient
from benchmarks.cases.integer_images import IntegerFilter, IntegerPipeline
from benchmarks.cases.jax_gradients import JaxGradient, StackLayer
from benchmarks.cases.layers import Conv, Dense, Pool, Textbook, Transposed
from benchmarks.cases.long_kernels import LongKernel
from benchmarks.cases.networks import Network, TrainingStep
from benchmarks.cases.scikit_image import FUNCTIONS, ScikitImage

HD = (1080, 1920)
HD_RGB = (*HD, 3)
IMAGENET = (1, 3, 224, 224)

CONVOLUTIONS = {
    "LeNet first": Conv((64, 1, 32, 32), 6, (5, 5)),
    "LeNet second": Conv((64, 6, 14, 14), 16, (5, 5)),
    "AlexNet 11x11/4": Conv((1, 3, 227, 227), 96, (11, 11), stride=4),
    "AlexNet 5x5": Conv((1, 96, 27, 27), 256, (5, 5), padding=2),
    "VGG first": Conv(IMAGENET, 64, (3, 3), padding=1),
    "VGG 3x3 at 224": Conv((1, 64, 224, 224), 64, (3, 3), padding=1),
    "VGG 3x3 at 56": Conv((1, 256, 56, 56), 256, (3, 3), padding=1),
    "VGG 3x3 at 14": Conv((1, 512, 14, 14), 512, (3, 3), padding=1),
    "ResNet 7x7/2": Conv(IMAGENET, 64, (7, 7), stride=2, padding=3),
    "ResNet 3x3 at 56": Conv((1, 64, 56, 56), 64, (3, 3), padding=1),
    "ResNet 3x3 at 28, batch 8": Conv((8, 128, 28, 28), 128, (3, 3), padding=1),
    "ResNet 3x3 at 7": Conv((1, 512, 7, 7), 512, (3, 3), padding=1),
    "ResNet 3x3/2": Conv((1, 64, 56, 56), 128, (3, 3), stride=2, padding=1),
    "1x1 expand": Conv((1, 64, 56, 56), 256, (1, 1)),
    "1x1 reduce": Conv((1, 1024, 14, 14), 256, (1, 1)),
    "Inception 5x5": Conv((1, 192, 28, 28), 32, (5, 5), padding=2),
    "Inception 1x7": Conv((1, 128, 17, 23), 192, (1, 7)),
    "depthwise 3x3": Conv((1, 32, 112, 112), 32, (3, 3), padding=1, groups=32),
    "depthwise 3x3/2": Conv((1, 144, 56, 56), 144, (3, 3), stride=2, padding=1, groups=144),
    "depthwise 7x7": Conv((1, 96, 56, 56), 96, (7, 7), padding=3, groups=96),
    "grouped": Conv((1, 128, 56, 56), 128, (3, 3), padding=1, groups=32),
    "dilated": Conv((1, 128, 64, 64), 128, (3, 3), padding=2, dilation=2),
    "edge bank on 720p": Conv((1, 1, 720, 1280), 2, (3, 3), padding=1),
    "to RGB": Conv((1, 32, 256, 256), 3, (3, 3), padding=1),
    "float64": Conv((1, 64, 56, 56), 64, (3, 3), padding=1, dtype="float64"),
    "audio 1-D": Conv((1, 128, 4000), 128, (7,), padding=3),
    "volume 3-D": Conv((1, 32, 24, 48, 48), 32, (3, 3, 3), padding=1),
}
TEXTBOOK = {"6x6 with 3x3": Textbook((1, 1, 6, 6), 1, (3, 3))}
DENSE = {
    "one row, 4096 to 1000": Dense((1, 4096), 1000),
    "64 rows, 400 to 120": Dense((64, 400), 120),
    "256 rows, 1024 to 1024": Dense((256, 1024), 1024),
}
POOLS = {
    "max 2/2": Pool((1, 64, 224, 224), "max", 2, stride=2),
    "max 3/2": Pool((1, 64, 112, 112), "max", 3, stride=2, padding=1),
    "max 3/1": Pool((1, 192, 28, 28), "max", 3, padding=1),
    "max 13/1": Pool((1, 256, 20, 20), "max", 13, padding=6),
    "max 2/2 on RGB 1080p": Pool((1, 3, *HD), "max", 2, stride=2),
    "average 2/2": Pool((64, 6, 28, 28), "avg", 2, stride=2),
    "average 3/1": Pool((1, 256, 35, 35), "avg", 3, padding=1),
    "average 7/1": Pool((1, 2048, 7, 7), "avg", 7),
}
CONV_GRADIENTS = {
    "LeNet first": Gradient(CONVOLUTIONS["LeNet first"]),
    "LeNet second": Gradient(CONVOLUTIONS["LeNet second"]),
    "3x3 at 32": Gradient(Conv((16, 64, 32, 32), 64, (3, 3), padding=1)),
    "3x3 at 8": Gradient(Conv((32, 256, 8, 8), 256, (3, 3), padding=1)),
    "3x3/2": Gradient(Conv((16, 64, 32, 32), 128, (3, 3), stride=2, padding=1)),
    "5x5": Gradient(Conv((4, 96, 27, 27), 256, (5, 5), padding=2)),
    "1x1": Gradient(Conv((16, 256, 14, 14), 1024, (1, 1))),
    "depthwise 3x3": Gradient(Conv((8, 144, 56, 56), 144, (3, 3), padding=1, groups=144)),
    "depthwise 7x7": Gradient(Conv((4, 192, 28, 28), 192, (7, 7), padding=3, groups=192)),
}
POOL_GRADIENTS = {
    "max 2/2": Gradient(Pool((32, 64, 32, 32), "max", 2, stride=2)),
    "max 3/2": Gradient(Pool((4, 64, 112, 112), "max", 3, stride=2, padding=1)),
    "max 3/1": Gradient(Pool((4, 192, 28, 28), "max", 3, padding=1)),
    "average 2/2": Gradient(POOLS["average 2/2"]),
    "average 3/1": Gradient(Pool((4, 256, 35, 35), "avg", 3, padding=1)),
    "adaptive average to 7": Gradient(Pool((8, 512, 14, 14), "adaptive_avg", 7)),
}
TRANSPOSED = {
    "U-Net 2x2/2": Transposed((1, 128, 64, 64), 64, (2, 2), stride=2),
    "U-Net 2x2/2, deep": Transposed((4, 512, 16, 16), 256, (2, 2), stride=2),
    "DCGAN 4x4/2": Transposed((8, 256, 16, 16), 128, (4, 4), stride=2, padding=1),
    "4x4/2 to RGB": Transposed((8, 64, 64, 64), 3, (4, 4), stride=2, padding=1),
    "3x3/2": Transposed((1, 128, 56, 56), 64, (3, 3), stride=2, padding=1),
    "vocoder 16/8": Transposed((1, 256, 800), 128, (16,), stride=8, padding=4),
}
FILTERS = {
    **{f"{size}x{size}": Filter(HD, "correlate", size) for size in (3, 5, 9, 15, 31, 63)},
    "3x3 on 256x256": Filter((256, 256), "correlate", 3),
    "7x7 float64": Filter(HD, "correlate", 7, dtype="float64"),
    "5x5 RGB uint8 to float32": Filter(HD, "correlate", 5, channel_count=3, dtype="uint8"),
    "Sobel": Filter(HD, "sobel"),
    "Sobel uint8 to float32": Filter(HD, "sobel", dtype="uint8"),
    "Gaussian 2": Filter(HD, "gaussian", 2),
    "Gaussian 8": Filter(HD, "gaussian", 8),
    "box 15": Filter(HD, "box", 15),
    "box 101": Filter(HD, "box", 101),
    "Laplace": Filter(HD, "laplace"),
}
INTEGER_FILTERS = {
    "Gaussian 2 RGB uint8": IntegerFilter(HD_RGB, "gaussian", 2, is_photo=True),
    "Gaussian 2 uint16": IntegerFilter(HD, "gaussian", 2, dtype="uint16", is_photo=True),
    "box 5 uint8": IntegerFilter(HD, "box", 5, is_photo=True),
    "box 101 uint8": IntegerFilter(HD, "box", 101, is_photo=True),
    "maximum 5 uint8": IntegerFilter(HD, "maximum", 5, is_photo=True),
    "maximum 101 uint8": IntegerFilter(HD, "maximum", 101, is_photo=True),
    "Sobel uint8 to int16": IntegerFilter(HD, "sobel", is_photo=True),
    "pyramid RGB uint8": IntegerFilter(HD_RGB, "pyramid", is_photo=True),
}
INTEGER_PIPELINES = {
    "grayscale 1080p": IntegerPipeline(HD, sigma=1.5, dilation_size=5, is_photo=True),
    "RGB 1080p": IntegerPipeline(HD_RGB, sigma=1.5, dilation_size=5, is_photo=True),
}
DROP_INS = {
    name: DropIn(HD, name)
    for name in (
        "signal.convolve2d",
        "signal.correlate2d",
        "ndimage.convolve",
        "ndimage.correlate",
        "ndimage.sobel",
        "ndimage.prewitt",
        "ndimage.gaussian_filter",
        "ndimage.gaussian_laplace",
        "ndimage.laplace",
        "ndimage.uniform_filter",
        "ndimage.maximum_filter",
    )
}
LONG_KERNELS_ON_DATA = {
    "1.5 s of modelled reverb on 10 s of synthesized notes": LongKernel("reverb"),
    "1,023-tap lowpass on the same notes": LongKernel("audio lowpass"),
    "1,023-tap lowpass on a recorded membrane potential": LongKernel("membrane lowpass"),
    "127x127 Airy pattern on the Hubble Deep Field": LongKernel("telescope"),
    "63x63 disk on a retina photo": LongKernel("defocus"),
}
SCIKIT_IMAGE = {name: ScikitImage(name) for name in FUNCTIONS}
LONG_KERNELS_ON_NOISE = {
    "1,023 taps on 480,000 samples": DropIn((480_000,), "signal.oaconvolve", 1023),
    "255 complex taps": DropIn((480_000,), "signal.oaconvolve", 255, dtype="complex64", kernel_dtype="complex64"),
    "4,095 taps on 32 rows": DropIn((32, 48_000), "signal.fftconvolve", 4095, axis=1),
    "two signals of 100,000": DropIn((100_000,), "signal.fftconvolve", 100_000, dtype="float64"),
    "127x127 on 1080p": DropIn(HD, "signal.fftconvolve", 127, output_size="same"),
    "two images of 512x512": DropIn((512, 512), "signal.fftconvolve", 512, output_size="same", dtype="float64"),
    "31x31x31 on a volume": DropIn((96, 128, 128), "signal.fftconvolve", 31, output_size="same"),
    "44.1 to 48 kHz": DropIn((441_000,), "signal.upfirdn", 3201, rates=(160, 147)),
}
NETWORKS = {
    "LeNet-5, batch 64": Network("lenet5", (64, 1, 32, 32)),
    "AlexNet": Network("alexnet", (1, 3, 227, 227)),
    "VGG-16": Network("vgg16", IMAGENET),
    "Inception v1": Network("inception_v1", IMAGENET),
    "ResNet-50": Network("resnet50", IMAGENET),
    "ResNet-18": Network("resnet18", IMAGENET),
    "ResNet-18, trained, on a photo": Network("resnet18", IMAGENET, repository="timm/resnet18.a1_in1k"),
}
CURRENT_CLASSIFIERS = {
    "MobileNetV3": Network("timm/mobilenetv3_large_100", IMAGENET),
    "EfficientNet-B0": Network("timm/efficientnet_b0", IMAGENET),
    "EfficientNetV2-T": Network("timm/efficientnetv2_rw_t", IMAGENET),
    "GhostNet": Network("timm/ghostnet_100", IMAGENET),
    "RegNetY-800MF": Network("timm/regnety_008", IMAGENET),
    "ConvNeXt-Pico": Network("timm/convnext_pico", IMAGENET),
    "DenseNet-121": Network("timm/densenet121", IMAGENET),
}
CURRENT_NETWORKS = {
    **CURRENT_CLASSIFIERS,
    "YOLO-style detector at 640": Network("detector", (1, 3, 640, 640)),
    "U-Net at 256": Network("unet", (1, 3, 256, 256)),
}
EAGER_NETWORKS = {
    **CURRENT_CLASSIFIERS,
    "MobileNetV2": Network("timm/mobilenetv2_100", IMAGENET),
    "MobileNetV3-Small": Network("timm/mobilenetv3_small_100", IMAGENET),
    "ResNet-50, timm": Network("timm/resnet50", IMAGENET),
}
TRAINING_STEPS = {
    "LeNet-5, batch 64": TrainingStep("lenet5", (64, 1, 32, 32)),
    "ResNet-18 at 112, batch 8": TrainingStep("resnet18", (8, 3, 112, 112)),
    "MobileNetV2 at 128, batch 8": TrainingStep("timm/mobilenetv2_100", (8, 3, 128, 128)),
}
JAX_GRADIENTS = {
    "3x3 and 3x3/2": JaxGradient(
        (8, 48, 48, 3),
        (StackLayer(32, 3), StackLayer(64, 3, stride=2), StackLayer(64, 3), StackLayer(128, 3, stride=2)),
    ),
    "two bottlenecks": JaxGradient((8, 14, 14, 384), 2 * (StackLayer(96, 1), StackLayer(96, 3), StackLayer(384, 1))),
    "depthwise-separable": JaxGradient(
        (4, 40, 40, 48),
        (StackLayer(48, 3, groups=48), StackLayer(96, 1), StackLayer(96, 3, stride=2, groups=96), StackLayer(192, 1)),
    ),
}


@dataclass(frozen=True)
class Feature:
    """One table of the report. `subject` and `baselines` are keys of `IMPLEMENTATIONS`."""

    title: str
    cases: dict[str, Case]
    subject: str
    baselines: tuple[str, ...]  # The speed-up on each case is over the fastest of these.


def _compare_with_fastest(
    title: str, cases: dict[str, Case], subject: str, baselines: tuple[str, ...], nhwc_only: tuple[str, ...] = ()
) -> list[Feature]:
    """Returns a feature for each layout. Against pyconv in NHWC, every baseline may use its fastest layout."""
    return [
        Feature(f"{title}, NCHW", cases, subject, baselines),
        Feature(f"{title}, NHWC", cases, f"{subject} NHWC", (*baselines, "PyTorch NHWC", *nhwc_only)),
    ]


def _compare_with_torch(title: str, cases: dict[str, Case], subject: str) -> list[Feature]:
    """Returns a feature for each layout, against PyTorch in the same layout."""
    return [
        Feature(f"{title}, NCHW", cases, subject, ("PyTorch",)),
        Feature(f"{title}, NHWC", cases, f"{subject} NHWC", ("PyTorch NHWC",)),
    ]


_ENGINES = ("PyTorch", "ONNX Runtime", "OpenVINO", "ncnn", "MNN")

FEATURES = [
    *_compare_with_fastest(
        "Prepared convolution", CONVOLUTIONS, "pyconv prepared", ("NumPy", *_ENGINES), nhwc_only=("XNNPACK",)
    ),
    *_compare_with_torch("Unprepared convolution", CONVOLUTIONS, "pyconv"),
    Feature("Textbook call", TEXTBOOK, "pyconv", ("NumPy", "PyTorch")),
    Feature("Prepared dense", DENSE, "pyconv prepared", ("NumPy", "PyTorch")),
    Feature("Unprepared dense", DENSE, "pyconv", ("NumPy", "PyTorch")),
    *_compare_with_fastest("Pooling", POOLS, "pyconv", ("NumPy", *_ENGINES)),
    *_compare_with_fastest("Convolution gradients", CONV_GRADIENTS, "pyconv", ("PyTorch",)),
    *_compare_with_torch("Pooling gradients", POOL_GRADIENTS, "pyconv"),
    *_compare_with_torch("Prepared transposed convolution", TRANSPOSED, "pyconv prepared"),
    *_compare_with_torch("Transposed convolution", TRANSPOSED, "pyconv"),
    Feature("Image filters, float results", FILTERS, "pyconv", ("NumPy", "OpenCV", "SciPy")),
    Feature("Image filters on a photo, integer results", INTEGER_FILTERS, "pyconv", ("OpenCV",)),
    Feature("Blur, Sobel and dilate on a uint8 photo", INTEGER_PIPELINES, "pyconv", ("OpenCV",)),
    Feature("SciPy drop-in", DROP_INS, "pyconv", ("SciPy",)),
    Feature("Long kernels on noise", LONG_KERNELS_ON_NOISE, "pyconv", ("SciPy",)),
    Feature("Long kernels on recorded or modelled data", LONG_KERNELS_ON_DATA, "pyconv", ("SciPy", "SciPy oaconvolve")),
    Feature("Unmodified scikit-image", SCIKIT_IMAGE, "pyconv", ("SciPy",)),
    Feature("Networks", NETWORKS, "pyconv", (*_ENGINES, "PyTorch NHWC")),
    Feature("Current networks", CURRENT_NETWORKS, "pyconv", (*_ENGINES, "PyTorch NHWC")),
    Feature('Networks, precision="high"', NETWORKS, "pyconv high", (*_ENGINES, "PyTorch NHWC")),
    Feature('Current networks, precision="high"', CURRENT_NETWORKS, "pyconv high", (*_ENGINES, "PyTorch NHWC")),
    *_compare_with_torch("PyTorch backend, layers", CONVOLUTIONS, "pyconv in PyTorch"),
    *_compare_with_torch("PyTorch backend, inference", EAGER_NETWORKS, "pyconv in PyTorch"),
    *_compare_with_torch("PyTorch backend, training", TRAINING_STEPS, "pyconv in PyTorch"),
    Feature("JAX backend, training", JAX_GRADIENTS, "pyconv in JAX", ("XLA",)),
]


@dataclass(frozen=True)
class Highlight:
    """One row of the chart: the fastest of `subjects` against the fastest of all baselines that run `case`."""

    title: str
    case: Case
    subjects: tuple[str, ...] = ("pyconv",)


HIGHLIGHTS = [
    Highlight("ResNet-50 inference", NETWORKS["ResNet-50"]),
    Highlight("MobileNetV3 inference", CURRENT_NETWORKS["MobileNetV3"]),
    Highlight("YOLO-style detector, 640×640", CURRENT_NETWORKS["YOLO-style detector at 640"]),
    Highlight("One 1×1 convolution layer", CONVOLUTIONS["1x1 reduce"], ("pyconv prepared", "pyconv prepared NHWC")),
    Highlight(
        "PyTorch training step, ResNet-18",
        TRAINING_STEPS["ResNet-18 at 112, batch 8"],
        ("pyconv in PyTorch", "pyconv in PyTorch NHWC"),
    ),
    Highlight("JAX gradients, four 3×3 layers", JAX_GRADIENTS["3x3 and 3x3/2"], ("pyconv in JAX",)),
    Highlight("Gaussian blur, 1080p uint8 photo", INTEGER_FILTERS["Gaussian 2 RGB uint8"]),
    Highlight("Convolution reverb, 10 s of audio", LongKernel("reverb")),
    Highlight("scikit-image, Canny edges", SCIKIT_IMAGE["canny"]),
]


def list_benchmarks() -> dict[tuple[Case, str], str]:
    """Maps each pair of a case and an implementation to the case's title.

    The pairs of one case are adjacent, so that they share its reference result and can be timed in turns.
    """
    titles_by_case: dict[Case, dict[str, str]] = {}
    for feature in FEATURES:
        for title, case in feature.cases.items():
            titles_by_case.setdefault(case, {}).update(dict.fromkeys((feature.subject, *feature.baselines), title))
    return {(case, name): title for case, titles in titles_by_case.items() for name, title in titles.items()}
