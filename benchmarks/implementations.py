"""Every implementation that can be timed on a case, by the name that the reports give it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from operator import methodcaller
from typing import Any

import pyconv
from benchmarks.baselines import mnn, ncnn, onnxruntime, openvino, xnnpack
from benchmarks.baselines.onnx_export import export_temporary_file
from benchmarks.cases.base import Case, check_results
from benchmarks.cases.xla import import_jax
from pyconv._benchmark.calls import Array, Call, UnsupportedError, WrongResultError, import_torch

type CallFactory = Callable[[Case], Call]


def _make_torch_backend_call(case: Case) -> Call:
    """Returns PyTorch's own call, with the pyconv backend enabled."""
    import_torch()
    with pyconv.torch.enabled():  # A gradient's untimed forward pass runs here.
        call = case.make_call("torch")
    initial_fallbacks = pyconv.torch.stats()["fallback"]

    def to_arrays(result: Any) -> list[Array]:
        if new_fallbacks := pyconv.torch.stats()["fallback"] - initial_fallbacks:
            raise WrongResultError(f"the backend fell back to PyTorch: {dict(new_fallbacks)}")
        return call.to_arrays(result)

    @contextmanager
    def enable_backend() -> Iterator[None]:
        with pyconv.torch.enabled(), call.context():
            yield

    return Call(call.run, to_arrays, context=enable_backend)


def _make_jax_backend_call(case: Case) -> Call:
    """Returns XLA's own call, compiled with the pyconv backend enabled."""
    import_jax()
    pyconv.jax.reset_stats()
    with pyconv.jax.enabled():
        call = case.make_call("xla")

    def to_arrays(result: Any) -> list[Array]:
        stats = pyconv.jax.stats()
        reasons = {reason for _, reason in stats["fallback"]}
        if reasons - {"elementwise product"} or not (stats["handled"] or reasons):  # XLA is the faster on those.
            raise WrongResultError(f"pyconv.jax.stats() is {stats}, expected handled calls and no fallback")
        return call.to_arrays(result)

    return Call(call.run, to_arrays, call.context)


def _make_pyconv_onnx_call(case: Case) -> Call:
    with export_temporary_file(case) as path:
        return Call(partial(pyconv.onnx.load(path), case.make_inputs()[0]))


def _wrap_channels_last(factory: CallFactory) -> CallFactory:
    return lambda case: factory(case.to_channels_last())


IMPLEMENTATIONS: dict[str, CallFactory] = {
    "pyconv": methodcaller("make_call", "pyconv"),
    "pyconv prepared": methodcaller("make_call", "prepared"),
    "pyconv high": methodcaller("make_call", "high_precision"),
    "pyconv in PyTorch": _make_torch_backend_call,
    "pyconv in JAX": _make_jax_backend_call,
    "pyconv frozen": methodcaller("make_call", "frozen"),
    "pyconv ONNX": _make_pyconv_onnx_call,
    "NumPy": methodcaller("make_call", "numpy"),
    "PyTorch": methodcaller("make_call", "torch"),
    "XLA": methodcaller("make_call", "xla"),
    "OpenCV": methodcaller("make_call", "opencv"),
    "SciPy": methodcaller("make_call", "scipy"),
    "SciPy oaconvolve": methodcaller("make_call", "overlap_add"),
    "ONNX Runtime": onnxruntime.make_call,
    "OpenVINO": openvino.make_call,
    "ncnn": ncnn.make_call,
    "MNN": mnn.make_call,
    "XNNPACK": xnnpack.make_call,
}
IMPLEMENTATIONS |= {
    f"{name} NHWC": _wrap_channels_last(IMPLEMENTATIONS[name])
    for name in ("pyconv", "pyconv prepared", "pyconv in PyTorch", "PyTorch")
}


def make_checked_calls(case: Case, names: Iterable[str]) -> dict[str, Call]:
    """Returns the calls of the named implementations that support `case`, each run once and checked."""
    calls = {}
    for name in names:
        try:
            calls[name] = IMPLEMENTATIONS[name](case)
        except UnsupportedError:
            continue
        check_results(case, name, calls[name].compute_arrays())
    return calls
