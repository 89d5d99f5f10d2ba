"""The benchmark commands time the right work and detect wrong results. No test depends on a measured time."""

import os
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest

import pyconv
from benchmarks import auto_choice, precision, results, roofline, test_speed
from benchmarks.cases import random_cases, suite
from benchmarks.cases.base import check_results, compute_reference
from benchmarks.cases.filters import SCIPY_MODES, Filter
from benchmarks.cases.gradients import Gradient
from benchmarks.cases.integer_images import IntegerFilter, IntegerPipeline
from benchmarks.cases.jax_gradients import JaxGradient, StackLayer
from benchmarks.cases.layers import Conv, Pool
from benchmarks.cases.layouts import VIEWS
from benchmarks.cases.long_kernels import LongKernel
from benchmarks.cases.networks import Network
from benchmarks.cases.patterns import PATTERNS, apply_pattern
from benchmarks.implementations import IMPLEMENTATIONS, make_checked_calls
from pyconv._benchmark import timing
from pyconv._benchmark.calls import Call, WrongResultError
from pyconv._diagnostics import list_methods

from support.paths import REPOSITORY_ROOT
from support.precision import INT16_ISAS

BASELINE_MODULES = ["torch", "jax", "cv2", "scipy", "onnx", "onnxruntime", "openvino", "ncnn", "MNN", "ai_edge_litert"]
LAYER = Conv((2, 4, 9, 8), 6, (3, 3), stride=2, padding=2, dilation=2, groups=2)
JAX_STACK = JaxGradient((2, 7, 6, 4), (StackLayer(4, 3, stride=2, groups=4), StackLayer(5, 1)))


@pytest.fixture(autouse=True)
def restore_thread_count():
    thread_count = pyconv.get_num_threads()
    yield
    timing.set_thread_count(thread_count)


@pytest.fixture
def run_module(tmp_path):
    def run_subprocess(*arguments, hidden_modules=()):
        """Runs `python -m` in the checkout, as if `hidden_modules` were not installed. Returns its stdout."""
        for name in hidden_modules:
            (tmp_path / f"{name}.py").write_text("raise ModuleNotFoundError(name=__name__)")
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (tmp_path, REPOSITORY_ROOT)))}
        command = [sys.executable, "-m", *arguments]
        process = subprocess.run(command, cwd=REPOSITORY_ROOT, env=environment, capture_output=True, text=True)
        assert process.returncode == 0, process.stdout + process.stderr
        return process.stdout

    return run_subprocess


@pytest.fixture
def sweep(monkeypatch):
    pytest.importorskip("tqdm")
    from benchmarks import sweep

    monkeypatch.setattr(sweep, "SHORT_ROUND_SECONDS", 0)
    monkeypatch.setattr(sweep, "LONG_ROUND_SECONDS", 0)
    return sweep


@pytest.fixture
def jax_backend(monkeypatch):
    pytest.importorskip("jax")
    monkeypatch.setenv("PJRT_NPROC", "1")  # The case overwrites it, and monkeypatch restores the original.
    return pyconv.jax


@pytest.mark.parametrize(
    "case",
    [
        *(replace(LAYER, padding_mode=mode) for mode in SCIPY_MODES),
        *(replace(LAYER, view=view, channels_last=True) for view in VIEWS),
        Conv((1, 3, 20), 2, (4,), dtype="uint8"),
        Conv((1, 2, 5, 6, 7), 3, (2, 3, 1), dtype="float64"),
        *(
            Pool((2, 3, 9, 8), operation, 3, stride=2, padding=1, dtype=dtype)
            for operation in ("max", "avg")
            for dtype in ("float32", "uint8")
        ),
        *(Filter((20, 17), "correlate", 4, padding_mode=mode) for mode in SCIPY_MODES),
        Filter((20, 17), "sobel", channel_count=3, dtype="uint8"),
        Filter((9, 10, 11), "gaussian", 1),
        Filter((20, 17), "gaussian", 1, orders=(1, 2), stride=2, channel_count=3),
    ],
    ids=str,
)
def test_libraries_compute_same_result(case):
    calls = make_checked_calls(case, ["pyconv", "pyconv prepared", "NumPy", "PyTorch", "OpenCV", "SciPy"])
    assert {"pyconv", "NumPy"} <= set(calls)


@pytest.mark.parametrize(
    "corrupt",
    [lambda y: y * 1.0001, lambda y: y[:1], lambda y: np.where(y == y.max(), np.nan, y)],
    ids=["scale", "shape", "nan"],
)
def test_check_results_detects_wrong_result(corrupt):
    (y,) = LAYER.make_call("numpy").compute_arrays()
    assert 0 < check_results(LAYER, "pyconv", [y]) < 1e-6
    with pytest.raises(WrongResultError):
        check_results(LAYER, "pyconv", [corrupt(y)])


@pytest.mark.parametrize(
    ("case", "dtype", "max_error"),
    [
        (IntegerFilter((21, 30, 3), "gaussian", 1.5), "uint8", 0.75),
        (IntegerFilter((21, 30), "gaussian", 2, dtype="uint16"), "uint16", 0.75),
        *((IntegerFilter((21, 30), operation, 5), "uint8", 0.75) for operation in ("box", "maximum", "pyramid")),
        (IntegerFilter((21, 30, 3), "correlate", 4, dtype="int16"), "int16", 0.75),
        (IntegerFilter((21, 30), "sobel"), "int16", 0.75),
        (IntegerPipeline((21, 30, 3), sigma=1.5, dilation_size=5), "int16", 6),
    ],
    ids=str,
)
def test_integer_cases_share_dtype_and_have_absolute_tolerance(case, dtype, max_error):
    pytest.importorskip("cv2")
    calls = make_checked_calls(case, ["pyconv", "OpenCV"])
    assert [call.run().dtype for call in calls.values()] == [dtype, dtype]
    (reference,) = compute_reference(case)
    assert reference.dtype == np.float64
    assert check_results(case, "pyconv", [reference + max_error - 0.01]) == pytest.approx(case.tolerance, rel=0.02)
    with pytest.raises(WrongResultError):
        check_results(case, "pyconv", [reference + max_error + 0.01])


@pytest.mark.parametrize("view", VIEWS)
def test_views_change_strides_but_not_values(view):
    x = replace(LAYER, view=view, channels_last=True).make_inputs()[0]
    np.testing.assert_array_equal(x, LAYER.make_inputs()[0])
    assert x.strides[1] == x.itemsize
    assert np.moveaxis(x, 1, -1).flags.c_contiguous == (view == "contiguous")


def test_patterns_have_their_properties():
    dense = np.random.default_rng(0).standard_normal((2, 60, 90), "float32")
    arrays = {pattern: apply_pattern(dense, pattern, range(1, 3)) for pattern in PATTERNS}
    assert {(array.shape, array.dtype) for array in arrays.values()} == {(dense.shape, dense.dtype)}
    assert set(np.unique(arrays["mask"])) == {0, 1}
    assert (arrays["sparse"] == 0).mean() == pytest.approx(0.5, abs=0.02)
    assert not arrays["silence"][..., 12:30].any()
    ratios = (arrays["outliers"] / dense)[arrays["outliers"] != dense]
    assert len(ratios) == 11
    assert 1e4 <= ratios.min() < ratios.max() <= 1e8
    assert np.isnan(arrays["nan"][:, 27:33, 40:50]).all()
    assert np.isnan(arrays["nan"]).mean() < 0.1


def test_check_results_requires_nan_at_same_indices():
    case = Filter((20, 17), "correlate", pattern="nan")
    (y,) = case.make_call("pyconv").compute_arrays()
    check_results(case, "pyconv", [y])
    with pytest.raises(WrongResultError):
        check_results(case, "pyconv", [np.nan_to_num(y)])


def test_time_interleaved_waits_for_idle_threads(monkeypatch):
    pyconv.set_num_threads(2)
    cpu_times = iter([0, 0.01, 0.01, 0.02, 0.02, 0.02])  # Busy during two polls, and idle during the third.
    monkeypatch.setattr(timing.time, "process_time", lambda: next(cpu_times))
    unread_times = []
    timing.time_interleaved({"call": Call(lambda: unread_times.extend(cpu_times))}, round_seconds=0, round_count=1)
    assert unread_times == []


@pytest.mark.parametrize("hidden_modules", [[], [*BASELINE_MODULES, "threadpoolctl"]], ids=["baselines", "NumPy only"])
def test_bench_command_prints_nine_rows(run_module, hidden_modules):
    output = run_module("pyconv", "bench", hidden_modules=hidden_modules)
    rows = [line for line in output.splitlines() if line.endswith("x")]
    assert len(rows) == 9
    if hidden_modules:
        assert all(row.split()[-4:-1] == ["-"] * 3 for row in rows)


@pytest.mark.parametrize("hidden_modules", [[], BASELINE_MODULES], ids=["baselines", "NumPy only"])
def test_suite_writes_timings_table_and_chart(run_module, tmp_path, hidden_modules):
    read_image = pytest.importorskip("matplotlib.image").imread
    selection = "Textbook or Conv-1x1_reduce or Gradient-average_2/2 or Network-LeNet-5"
    options = ["-k", selection, f"--report-dir={tmp_path}", "-p", "no:cacheprovider"]
    run_module("pytest", "benchmarks", *options, hidden_modules=hidden_modules)
    table = (tmp_path / "benchmarks-1-thread.md").read_text(encoding="utf-8")
    for text in ("## Prepared convolution, NHWC", "## Textbook call", "## Pooling gradients", "## Networks", "of FMA"):
        assert text in table
    assert "## Image filters" not in table
    assert read_image(tmp_path / "benchmarks-1-thread.png").std() > 0
    saved = results.load_results(tmp_path / "benchmarks-1-thread.json")
    measurement = saved.get_measurement(suite.CONVOLUTIONS["1x1 reduce"])
    assert {"pyconv", "pyconv prepared NHWC", "NumPy"} <= set(measurement.seconds) == set(measurement.errors)
    if hidden_modules:
        assert saved.get_measurement(suite.NETWORKS["LeNet-5, batch 64"]).errors["pyconv"] is None
        assert "(no reference)" in table


def test_suite_times_correct_calls_of_each_case_together(monkeypatch):
    timed_names = []

    def time_interleaved(calls, *_):
        timed_names.append(list(calls))
        return dict.fromkeys(calls, 1)

    monkeypatch.setattr(test_speed, "time_interleaved", time_interleaved)
    monkeypatch.setattr(roofline, "estimate_min_seconds", lambda *_: (1, "FMA"))
    monkeypatch.setitem(IMPLEMENTATIONS, "wrong", lambda case: Call(lambda: compute_reference(case)[0] + 1))
    timer = test_speed.CaseTimer({}, is_enabled=True)
    timer.add_call(LAYER, "pyconv")
    with pytest.raises(WrongResultError):
        timer.add_call(LAYER, "wrong")
    timer.add_call(LAYER, "NumPy")
    timer.add_call(LAYER.to_channels_last(), "pyconv")
    timer.flush_calls()
    assert timed_names == [["pyconv", "NumPy"], ["pyconv"]]
    assert list(timer.measurements) == [str(LAYER), str(LAYER.to_channels_last())]


@pytest.mark.parametrize(("byte_count", "expected"), [(1000, (0.003, "FMA")), (12_000_000, (0.006, "memory"))])
def test_roofline_uses_tighter_limit(monkeypatch, byte_count, expected):
    pyconv.set_num_threads(2)
    monkeypatch.setattr(roofline, "measure_peak_flops", lambda dtype: 1e9)
    monkeypatch.setattr(roofline, "measure_bandwidth", lambda byte_count: 1e9)
    assert roofline.estimate_min_seconds(6_000_000, "float32", byte_count) == pytest.approx(expected)


def test_report_from_json_uses_fastest_baseline(tmp_path):
    pytest.importorskip("matplotlib")
    from benchmarks import chart, report

    seconds = {"pyconv": 0.02, "pyconv high": 0.01, "PyTorch": 0.1, "MNN": 0.06}
    errors = {"pyconv": 4e-7, "pyconv high": 2e-4, "PyTorch": 0.0, "MNN": 1e-3}
    measurement = results.Measurement(seconds, errors, roofline_seconds=0.005, roofline_limit="FMA")
    saved = results.Results("CPU", 1e9, {}, {str(suite.NETWORKS["ResNet-50"]): measurement})
    results.save_results(saved, tmp_path / "run.json")
    report.main([str(tmp_path / "run.json")])
    lines = (tmp_path / "run.md").read_text(encoding="utf-8").splitlines()
    rows = [[cell.strip() for cell in line.split("|")[2:-1]] for line in lines if line.startswith("| ResNet-50")]
    assert rows == [
        ["20.0 ms (4e-7)", "100 ms (0)", "60.0 ms (1e-3)", "3.00×", "25% of FMA"],
        ["10.0 ms (2e-4)", "100 ms (0)", "60.0 ms (1e-3)", "6.00×", "50% of FMA"],
    ]
    assert chart.list_bars(saved) == [("ResNet-50 inference", "MNN", 0.02, 0.06, 0.01)]
    assert (tmp_path / "run.png").is_file()


def test_suite_runs_every_highlight():
    benchmarks = suite.list_benchmarks()
    assert all((highlight.case, name) in benchmarks for highlight in suite.HIGHLIGHTS for name in highlight.subjects)


def test_reverb_has_silence_and_high_dynamic_range():
    pytest.importorskip("scipy")
    case = LongKernel("reverb")
    audio, response = case.make_inputs()
    assert (audio == 0).mean() > 0.3
    assert abs(response[:1000]).max() > 500 * abs(response[-1000:]).max()
    assert len(make_checked_calls(case, ["pyconv", "SciPy", "SciPy oaconvolve"])) == 3


@pytest.mark.parametrize("name", ["detector", "unet"])
def test_dense_prediction_network_matches_torch(name):
    pytest.importorskip("torch")
    pytest.importorskip("onnx")
    assert len(make_checked_calls(Network(name, (1, 3, 64, 96)), ["pyconv", "pyconv high", "PyTorch"])) == 3


def test_mnn_does_not_import_converter_wrapper():
    pytest.importorskip("onnx")
    pytest.importorskip("MNN")
    assert "MNN" in make_checked_calls(LAYER, ["MNN"])
    assert "MNN.tools" not in sys.modules


def test_network_counts_flops_and_model_bytes():
    multiplications_per_image = 6 * 25 * 28**2 + 16 * 6 * 25 * 10**2 + 400 * 120 + 120 * 84 + 84 * 10
    case = Network("lenet5", (2, 1, 32, 32))
    assert case.flop_count == 2 * 2 * multiplications_per_image
    assert case.model_bytes == 4 * 61_706


def test_timm_network_counts_flops_and_model_bytes():
    pytest.importorskip("timm")
    case = suite.EAGER_NETWORKS["MobileNetV2"]
    assert case.flop_count == pytest.approx(2 * 300e6, rel=0.01)
    assert case.model_bytes == 4 * 3_504_872


def test_torch_backend_call_keeps_inference_mode():
    torch = pytest.importorskip("torch")
    with IMPLEMENTATIONS["pyconv in PyTorch"](Network("lenet5", (2, 1, 32, 32))).context():
        assert torch.is_inference_mode_enabled()
        assert pyconv.torch.is_enabled()


def test_jax_gradient_counts_flops():
    pixel_count = 2 * 4 * 3
    assert JAX_STACK.flop_count == 2 * pixel_count * (2 * 4 * 9 + 3 * 4 * 5)


def test_jax_calls_keep_their_kernels(jax_backend):
    calls = make_checked_calls(JAX_STACK, ["XLA", "pyconv in JAX"])
    assert [gradient.dtype for gradient in compute_reference(JAX_STACK)] == ["float64"] * 2
    jax_backend.reset_stats()
    calls["XLA"].compute_arrays()
    assert not jax_backend.stats()["handled"]
    calls["pyconv in JAX"].compute_arrays()
    assert jax_backend.stats()["handled"] == {"forward": 2, "grad_input": 1, "grad_weight": 2}


def test_jax_backend_call_detects_fallback(jax_backend, monkeypatch):
    inputs = [array.astype("float16") for array in JAX_STACK.make_inputs()]
    monkeypatch.setattr(JaxGradient, "make_inputs", lambda self: inputs)
    with pytest.raises(WrongResultError, match="float16"):
        IMPLEMENTATIONS["pyconv in JAX"](JAX_STACK).compute_arrays()


def test_jax_backend_call_detects_disabled_backend(jax_backend, monkeypatch):
    monkeypatch.setattr(jax_backend, "enabled", nullcontext)
    with pytest.raises(WrongResultError, match="expected handled calls"):
        make_checked_calls(JAX_STACK, ["pyconv in JAX"])


def test_sweep_cases_are_reproducible_and_cover_every_option(sweep):
    cases = [sweep.draw_comparison(0, index).case for index in range(len(sweep.SCHEDULE))]
    assert {case.pattern for case in cases} == set(PATTERNS)
    assert [eval(str(case), vars(random_cases)) for case in cases] == cases
    assert sweep.draw_comparison(0, 137).case == cases[137] != sweep.draw_comparison(1, 137).case
    layers = [case for case in cases if isinstance(case, Conv)]
    assert {layer.padding_mode for layer in layers} == set(SCIPY_MODES)
    assert {layer.view for layer in layers} == set(VIEWS)
    assert {layer.dtype for layer in layers} == {"float32", "float64", "uint8", "int16"}
    assert len({(layer.rank, layer.channels_last) for layer in layers}) == 6
    assert min(layer.flop_count for layer in layers) < 1e4 < 1e9 < max(layer.flop_count for layer in layers)


def test_sweep_draws_every_drop_in_and_input_kind():
    cases = [random_cases.draw_case(random_cases.draw_drop_in, 0, index) for index in range(500)]
    modules = {"ndimage": pyconv.scipy.ndimage, "signal": pyconv.scipy.signal}
    expected_names = {f"{prefix}.{name}" for prefix, module in modules.items() for name in module.__all__}
    assert {case.function_name for case in cases} == expected_names
    assert {np.dtype(case.dtype).kind for case in cases} == set("biufc")
    assert {len(case.shape) for case in cases} == {1, 2, 3}
    assert any(case.pattern == "mask" for case in cases)
    assert min(np.prod(case.shape) for case in cases) < 10


def test_sweep_runs_every_interface(sweep, jax_backend, monkeypatch, capsys):
    for name in ("torch", "cv2", "scipy", "onnx", "onnxscript", "onnxruntime"):
        pytest.importorskip(name)
    monkeypatch.setattr(sweep, "SCHEDULE", [*sweep.INTERFACES])
    monkeypatch.setattr(sweep, "MIN_SPEED_UP", 0)
    monkeypatch.setattr(random_cases, "MAX_FLOP_COUNT", 1e7)
    assert sweep.main(["--worst", "1"]) == 0
    titles = [row.split()[0] for row in capsys.readouterr().out.split("geometric mean")[1].splitlines()[1:]]
    assert [title for title in titles if title not in PATTERNS] == [*sweep.INTERFACES, "all"]


def test_sweep_repeats_worst_cases_and_all_under_threshold(sweep, monkeypatch):
    comparisons = [sweep.Comparison(index, "functions", LAYER, seconds=[1, 0.5 + index / 4]) for index in range(5)]
    repeated_indices = []

    def measure_seconds(self, round_seconds, round_count):
        repeated_indices.append(self.index)
        self.seconds = [1, 2]

    monkeypatch.setattr(sweep.Comparison, "measure_seconds", measure_seconds)
    comparisons[4].seconds = [1, 3]
    sweep.repeat_worst_cases(comparisons, 1)
    assert repeated_indices == [0, 1, 2, 3]


def test_sweep_reports_wrong_result(sweep, monkeypatch, capsys):
    monkeypatch.setitem(IMPLEMENTATIONS, "pyconv", lambda case: Call(lambda: compute_reference(case)[0] * 1.01))
    assert sweep.main(["--case", "0"]) == 1
    assert f"ERROR in case 0, functions: {sweep.draw_comparison(0, 0).case}" in capsys.readouterr().out


@pytest.mark.parametrize("operation", ["forward", "grad_input", "grad_weight"])
@pytest.mark.parametrize(("auto_seconds", "hit_count"), [(1.05, 3), (1.2, 0)])
def test_auto_choice_counts_hits_and_lists_misses(monkeypatch, capsys, operation, auto_seconds, hit_count):
    def fake_time_interleaved(calls, *_, **__):
        first_method = list(calls)[1]
        return {name: {"auto": auto_seconds, first_method: 1}.get(name, 2) for name in calls}

    monkeypatch.setattr(timing, "time_interleaved", fake_time_interleaved)
    auto_choice.main(["--count", "3", "--operation", operation])
    output = capsys.readouterr().out
    assert f"on {hit_count} of 3" in output
    assert output.count("Conv(") == 3 - hit_count
    miss_rows = [line for line in output.splitlines() if "Conv(" in line]
    assert all(set(row.split()) & set(list_methods(operation)) for row in miss_rows)


@pytest.mark.skipif(pyconv.info()["isa"] not in INT16_ISAS, reason="no layer selects an int16 method")
def test_precision_reports_speedup_of_int16_layers(monkeypatch, capsys):
    monkeypatch.setattr(timing, "time_interleaved", lambda *_, **__: {"highest": 3, "high": 2})
    precision.main(["--count", "3"])
    assert capsys.readouterr().out.count("6 layers, geometric mean 1.50x, worst 1.50x") == 4


@pytest.mark.parametrize(
    ("case", "library", "operation"),
    [
        (LAYER, "pyconv", "forward"),
        (LAYER, "prepared", "forward"),
        (Gradient(LAYER, wrt=("x",)), "pyconv", "grad_input"),
        (Gradient(LAYER, wrt=("weight",)), "pyconv", "grad_weight"),
    ],
)
def test_auto_choice_runs_each_forced_method(case, library, operation):
    calls = auto_choice.make_calls_by_method(case, library, operation)
    assert auto_choice.record_method(calls.pop("auto"), operation) in calls
    assert [auto_choice.record_method(call, operation) for call in calls.values()] == list(calls)


def test_scaling_needs_only_numpy_and_measures_peak_memory(run_module):
    hidden_modules = [*BASELINE_MODULES, "threadpoolctl", "matplotlib", "tqdm"]
    arguments = ["pixels", "--only", "3x3", "--megapixels", "2"]
    output = run_module("benchmarks.scaling", *arguments, hidden_modules=hidden_modules)
    peak_mebibytes = float(output.splitlines()[-1].split("MiB")[1])
    assert peak_mebibytes == pytest.approx(2 * 4 * 4000 * 5000 / 2**20, rel=0.1)  # The image and the result.

    arguments = ["threads", "--only", "ResNet-18", "--threads", "3"]
    output = run_module("benchmarks.scaling", *arguments, hidden_modules=hidden_modules)
    assert output.splitlines()[-2].split() == ["1", "thread", "2", "threads", "3", "threads"]
    assert output.splitlines()[-1].count("x") == 2
