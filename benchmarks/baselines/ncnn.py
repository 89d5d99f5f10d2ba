"""ncnn, with models converted by pnnx. It has no batch axis, so it runs one image at a time."""

import subprocess
from pathlib import Path
from typing import Any

import numpy as np

import pyconv
from benchmarks.baselines.onnx_export import export_temporary_file
from benchmarks.cases.base import Case
from benchmarks.cases.layers import Conv
from pyconv._benchmark.calls import Array, Call, import_optional

_DISABLED_OPTIONS = (
    "use_vulkan_compute",
    "use_bf16_storage",
    "use_fp16_packed",
    "use_fp16_storage",
    "use_fp16_arithmetic",
)


def make_call(case: Case) -> Call:
    ncnn = import_optional("ncnn")
    converter = Path(import_optional("pnnx").__file__).with_name("pnnx")
    net = ncnn.Net()
    net.opt.num_threads = pyconv.get_num_threads()
    for option in _DISABLED_OPTIONS:
        setattr(net.opt, option, False)
    with export_temporary_file(case) as path:
        subprocess.run([converter, path.name, "fp16=0"], cwd=path.parent, check=True, capture_output=True)
        if isinstance(case, Conv) and case.rank == 2:
            _add_shape_hints(path.with_suffix(".ncnn.param"), case)
        net.load_param(str(path.with_suffix(".ncnn.param")))
        net.load_model(str(path.with_suffix(".ncnn.bin")))

    def infer_image(image: Array) -> Any:
        extractor = net.create_extractor()
        extractor.input("in0", ncnn.Mat(image))
        return extractor.extract("out0")[1]

    x = case.make_inputs()[0]
    return Call(
        run=lambda: [infer_image(image) for image in x],
        to_arrays=lambda outputs: [np.stack([np.array(y) for y in outputs])],
    )


def _add_shape_hints(param_path: Path, case: Conv) -> None:
    """ncnn selects its best Winograd tile size only if the model states its shapes."""
    lines = param_path.read_text().splitlines()
    for line_index, (_, channel_count, height, width) in ((2, case.shape), (3, case.output_shape)):
        lines[line_index] += f" -23330=4,3,{width},{height},{channel_count}"
    param_path.write_text("\n".join(lines) + "\n")
