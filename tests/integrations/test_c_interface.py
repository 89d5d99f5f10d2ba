"""Other extensions use pyconv.h through the function table. tests/c checks the functions themselves."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import pyconv

from support.c_extensions import INCLUDE_DIRECTORY, build_extension, load_extension, run_compiler
from support.paths import REPOSITORY_ROOT

EXAMPLE_DIRECTORY = REPOSITORY_ROOT / "examples" / "c_interface"
IMAGE = np.random.default_rng(0).standard_normal((300, 200))
PRECISION_MODULE_SOURCE = """
#include "pyconv_import.h"

static PyObject *create_plan(PyObject *Py_UNUSED(module), PyObject *argument) {
    const pyconv_window window = {.kernel = 1, .stride = 1, .dilation = 1};
    const pyconv_conv_options options = {.windows = {window, window, window}, .groups = 1, .type = PYCONV_FLOAT32};
    float value = 1;
    const pyconv_tensor tensor = {.data = &value, .type = PYCONV_FLOAT32, .shape = {1, 1, 1, 1, 1}};
    pyconv_conv *plan = NULL;
    const pyconv_precision precision = (pyconv_precision)PyLong_AsLong(argument);
    const pyconv_status status = pyconv_conv_create_with_precision(&options, precision, &tensor, &tensor, &plan);
    if (status == PYCONV_OK)
        pyconv_conv_destroy(plan);
    return PyUnicode_FromString(status == PYCONV_OK ? "ok" : status == PYCONV_INVALID ? "invalid" : "other");
}

static PyMethodDef methods[] = {{"create_plan", create_plan, METH_O, NULL}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "precision", .m_methods = methods};

PyMODINIT_FUNC PyInit_precision(void) { return pyconv_import() ? NULL : PyModule_Create(&definition); }
"""


@pytest.fixture(scope="module")
def built_examples(tmp_path_factory):
    pytest.importorskip("Cython")
    directory = shutil.copytree(EXAMPLE_DIRECTORY, tmp_path_factory.mktemp("extensions"), dirs_exist_ok=True)
    command = [sys.executable, "setup.py", "--quiet", "build_ext", "--inplace"]
    subprocess.run(command, cwd=directory, env={**os.environ, "CFLAGS": "-O0"}, check=True)
    return directory


def check_box_sum(box_sum):
    image = IMAGE.astype(np.float32)[::-1, ::2]
    out = np.empty((300, 100), np.float32)
    box_sum(image, out)
    np.testing.assert_allclose(out, sliding_window_view(np.pad(image, 1), (3, 3)).sum((2, 3)), atol=1e-5)


def test_extension_in_c(built_examples):
    box_sum = load_extension(built_examples, "box_sum").box_sum
    check_box_sum(box_sum)
    out = np.full((3, 3), 7, np.float32)
    with pytest.raises(ValueError, match="inconsistent shapes"):
        box_sum(np.ones((4, 4), np.float32), out)
    assert (out == 7).all()


def test_extension_in_cython(built_examples):
    module = load_extension(built_examples, "correlate")
    kernel = IMAGE[:5, :4]
    expected = np.einsum("ijkl,kl", sliding_window_view(IMAGE, kernel.shape), kernel)
    np.testing.assert_allclose(module.correlate(IMAGE, kernel), expected, atol=1e-11)
    with pytest.raises(ValueError, match="inconsistent shapes"):
        module.correlate(kernel, IMAGE)
    assert module.thread_count() == pyconv.get_num_threads()
    with pyconv.threads(7):
        assert module.thread_count() == 7


def test_conv_create_with_precision_rejects_invalid_precision(tmp_path):
    source = tmp_path / "precision.c"
    source.write_text(PRECISION_MODULE_SOURCE)
    build_extension(tmp_path, "precision", [source])
    create_plan = load_extension(tmp_path, "precision").create_plan
    assert [create_plan(precision) for precision in (0, 1, 2, -1)] == ["ok", "ok", "invalid", "invalid"]


def test_source_files_share_one_import(tmp_path):
    import_source = tmp_path / "first.c"
    module_source = tmp_path / "second.c"
    import_source.write_text('#include "pyconv_import.h"\nint import_table(void) { return pyconv_import(); }\n')
    text = (EXAMPLE_DIRECTORY / "box_sum.c").read_text("utf-8").replace("pyconv_import()", "import_table()")
    module_source.write_text(f"int import_table(void);\n{text}", "utf-8")
    build_extension(tmp_path, "box_sum", [import_source, module_source])
    check_box_sum(load_extension(tmp_path, "box_sum").box_sum)


@pytest.mark.parametrize(("version_part", "increment"), [("MAJOR", 1), ("MAJOR", -1), ("MINOR", 1)])
def test_incompatible_version_raises_import_error(tmp_path, version_part, increment):
    header = shutil.copytree(INCLUDE_DIRECTORY, tmp_path / "include") / "pyconv.h"
    version_pattern = rf"(?<=API_{version_part} )\d+"
    header.write_text(re.sub(version_pattern, lambda match: str(int(match[0]) + increment), header.read_text()))
    build_extension(tmp_path, "box_sum", [EXAMPLE_DIRECTORY / "box_sum.c"], include_directory=header.parent)
    with pytest.raises(ImportError, match=r"built for pyconv's C interface .* rebuild it"):
        load_extension(tmp_path, "box_sum")


@pytest.mark.parametrize(
    ("compiler_variable", "flags"), [("CC", ["-xc", "-std=c99"]), ("CXX", ["-xc++", "-std=c++11"])]
)
def test_header_compiles_as_c99_and_cpp11(compiler_variable, flags):
    run_compiler(*flags, "-fsyntax-only", INCLUDE_DIRECTORY / "pyconv.h", compiler_variable=compiler_variable)


def test_import_header_compiles_as_cpp(tmp_path):
    source = tmp_path / "user.cpp"
    source.write_text('#include "pyconv_import.h"\nbool is_ready() { return !pyconv_import() && pyconv_get_isa(); }\n')
    run_compiler("-fsyntax-only", source, compiler_variable="CXX")


def test_function_table_and_pxd_cover_header():
    header = (INCLUDE_DIRECTORY / "pyconv.h").read_text()
    import_header = (INCLUDE_DIRECTORY / "pyconv_import.h").read_text()
    functions = set(re.findall(r"^(?!typedef)\w.*\bpyconv_(\w+)\(", header, re.MULTILINE))
    assert set(re.findall(r"\bX\((\w+)\)", import_header)) == functions
    assert set(re.findall(r"#define pyconv_(\w+) \(pyconv_table->\1\)", import_header)) == {
        *functions,
        "current_runtime",
    }
    names = set(re.findall(r"\b(?:pyconv|PYCONV)_\w+", header)) - {"PYCONV_H"}
    assert names <= set(re.findall(r"\w+", (INCLUDE_DIRECTORY.parent / "capi.pxd").read_text()))
