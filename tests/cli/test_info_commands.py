"""The command's entry points, `info` and `explain`."""

import subprocess
import sys

import pytest

import pyconv
from pyconv.cli import main


def test_info_with_python_m():
    lines = subprocess.check_output([sys.executable, "-m", "pyconv", "info"], text=True).splitlines()
    info = pyconv.info()
    assert {f"version: {info['version']}", f"isa: {info['isa']}", f"isas: {', '.join(info['isas'])}"} <= set(lines)
    assert any(line.startswith("threads: ") for line in lines)


def test_version_with_python_m():
    output = subprocess.check_output([sys.executable, "-m", "pyconv", "--version"], text=True)
    assert output == f"pyconv {pyconv.__version__}\n"


def test_help_imports_no_extra():
    code = (
        "import sys; sys.modules.update(dict.fromkeys('PIL tifffile imagecodecs onnx torch scipy dask'.split()))\n"
        "from pyconv.cli import main; main(['--help'])"
    )
    text = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert all(command in text for command in ("info", "explain", "filter"))


@pytest.mark.parametrize(
    ("command", "args", "options"),
    [
        ("1,192,28,28 32,192,5,5 --padding same", ((1, 192, 28, 28), (32, 192, 5, 5)), {"padding": "same"}),
        ("1,256,12,16 256,256,1,1 --precision high", ((1, 256, 12, 16), (256, 256, 1, 1)), {"precision": "high"}),
        ("6x6 3x3", ((6, 6), (3, 3)), {}),
        ("(100,) 5 --padding 2:0", ((100,), (5,)), {"padding": [(2, 0)]}),
        (
            "1,20,30,8 3,3,4,6 --layout nhwc --groups 2 --stride 2,1 --dilation 2 --padding 0:1,2:3 --algorithm im2col",
            ((1, 20, 30, 8), (3, 3, 4, 6), (2, 1), [(0, 1), (2, 3)], 2, 2),
            {"layout": "NHWC", "algorithm": "im2col"},
        ),
        (
            "1,64,56,56 64,64,3,3 --padding 1 --padding-mode reflect --dtype float64 --prepared",
            ((1, 64, 56, 56), (64, 64, 3, 3), 1, 1),
            {"padding_mode": "reflect", "dtype": "float64", "prepared": True},
        ),
    ],
)
def test_explain(command, args, options, capsys):
    assert main(["explain", *command.split()]) == 0
    assert capsys.readouterr().out == f"{pyconv.explain(*args, **options)}\n"


def test_explain_reports_shape_mismatch_in_one_line():
    command = [sys.executable, "-m", "pyconv", "explain", "1,224,224,3", "64,3,3,3"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert line.startswith("pyconv: error: ")
    assert "channels" in line


@pytest.mark.parametrize(
    "command", ["", "explain 1,a 3", "summary lenet5 --shape=1,-1", "filter a.png b.png", "filter a.png b.png -f blur"]
)
def test_usage_errors(command, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(command.split())
    assert "usage: pyconv" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["explain 6 3", "summary lenet5", "classify a.png", "bench"])
def test_invalid_precision_is_usage_error(command, capsys):
    with pytest.raises(SystemExit, match="2"):
        main([*command.split(), "--precision", "medium"])
    assert "--precision: invalid choice: 'medium'" in capsys.readouterr().err
