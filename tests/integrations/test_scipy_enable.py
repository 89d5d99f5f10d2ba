"""`pyconv.scipy.enable`, the fallback to SciPy, the call counts, and the names that are forwarded to SciPy."""

import copy
import functools
import importlib.util
import inspect
import pickle
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pyconv.scipy
from pyconv.scipy import ndimage, signal

from support.subprocesses import run_python

scipy = pytest.importorskip("scipy")

DROP_IN_NAMES = [
    *(("ndimage", name) for name in ndimage.__all__),
    *(("signal", name) for name in signal.__all__),
]
IMAGE = np.arange(20.0).reshape(4, 5) ** 2
CROSS = np.array([[0, 1, 0], [1, 1, 1], [0, 1, 0]], bool)  # Not a rectangle, so it falls back.


@pytest.fixture(autouse=True)
def reset_backend():
    pyconv.scipy.reset_stats()
    yield
    pyconv.scipy.disable()


@pytest.fixture
def library(monkeypatch):
    """An empty module that counts as loaded."""
    module = types.ModuleType("example_library")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    return module


def get_scipy_function(submodule, name):
    return getattr(getattr(scipy, submodule), name)


def reaches_pyconv(function, *args):
    pyconv.scipy.reset_stats()
    function(*args)
    return bool(pyconv.scipy.stats()["handled"])


def test_enable_is_idempotent_and_disable_restores_originals():
    originals = [get_scipy_function(*path) for path in DROP_IN_NAMES]
    pyconv.scipy.enable()
    pyconv.scipy.enable()
    assert pyconv.scipy.is_enabled()
    for path, original in zip(DROP_IN_NAMES, originals, strict=True):
        assert get_scipy_function(*path).__wrapped__ is original
    pyconv.scipy.disable()
    assert not pyconv.scipy.is_enabled()
    for path, original in zip(DROP_IN_NAMES, originals, strict=True):
        assert get_scipy_function(*path) is original


def test_enabled_nests_and_restores_state_after_exception():
    with pyconv.scipy.enabled():
        with pytest.raises(ZeroDivisionError), pyconv.scipy.enabled():
            raise ZeroDivisionError
        assert reaches_pyconv(scipy.ndimage.sobel, IMAGE)
    with pytest.raises(ZeroDivisionError), pyconv.scipy.enabled():
        raise ZeroDivisionError
    assert not reaches_pyconv(scipy.ndimage.sobel, IMAGE)


def test_stats_counts_calls_of_all_threads_by_function():
    with pyconv.scipy.enabled(), ThreadPoolExecutor(4) as pool:
        list(pool.map(scipy.ndimage.sobel, [IMAGE] * 100))
    snapshot = pyconv.scipy.stats()
    signal.convolve2d(IMAGE, IMAGE)
    assert snapshot == {"handled": {"ndimage.sobel": 100}, "fallback": {}}
    assert pyconv.scipy.stats()["handled"]["signal.convolve2d"] == 1


def test_enable_rebinds_names_imported_earlier(library):
    library.sobel = original = scipy.ndimage.sobel
    library.convolve = scipy.signal.convolve
    library.prewitt = unrelated = object()
    with pyconv.scipy.enabled():
        library.sobel(IMAGE)
        library.convolve(IMAGE, IMAGE)
        assert library.prewitt is unrelated
    assert set(pyconv.scipy.stats()["handled"]) == {"ndimage.sobel", "signal.convolve"}
    assert library.sobel is original


def test_name_bound_while_enabled_follows_state(library):
    with pyconv.scipy.enabled():
        library.sobel = library.alias = scipy.ndimage.sobel
    assert library.sobel is scipy.ndimage.sobel
    assert not reaches_pyconv(library.alias, IMAGE)
    with pyconv.scipy.enabled():
        assert reaches_pyconv(library.sobel, IMAGE)
        assert reaches_pyconv(library.alias, IMAGE)


@pytest.mark.parametrize(
    ("name", "options", "drop_in_name"),
    [
        ("resample_poly", {"up": 3, "down": 2}, "signal.upfirdn"),
        ("decimate", {"q": 2, "ftype": "fir"}, "signal.upfirdn"),
        ("savgol_filter", {"window_length": 7, "polyorder": 2}, "ndimage.convolve1d"),
    ],
)
def test_scipy_functions_that_call_drop_ins_reach_pyconv(name, options, drop_in_name):
    run = functools.partial(getattr(scipy.signal, name), np.sin(np.arange(200.0)), **options)
    with pyconv.scipy.enabled():
        actual = run()
    np.testing.assert_allclose(actual, run(), rtol=0, atol=1e-12)
    assert pyconv.scipy.stats()["handled"] == {drop_in_name: 1}


def test_enable_does_not_load_lazy_modules(monkeypatch, tmp_path):
    class Proxy:
        def __getattribute__(self, name):
            raise AssertionError(f"{name} was read")

    path = tmp_path / "lazy_library.py"
    path.write_text("raise AssertionError('the module was loaded')")
    spec = importlib.util.spec_from_file_location(path.stem, path)
    spec.loader = importlib.util.LazyLoader(spec.loader)
    lazy_module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(lazy_module)
    original = scipy.ndimage.sobel
    with monkeypatch.context() as patch:
        for name, module in {"lazy_library": lazy_module, "proxy_library": Proxy(), "hidden_library": None}.items():
            patch.setitem(sys.modules, name, module)
        with pyconv.scipy.enabled():
            assert scipy.ndimage.sobel is not original


@pytest.mark.parametrize("path", DROP_IN_NAMES, ids=".".join)
def test_switch_has_attributes_of_original(path):
    original = get_scipy_function(*path)
    with pyconv.scipy.enabled():
        switch = get_scipy_function(*path)
    for name in ("__name__", "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__"):
        assert getattr(switch, name) == getattr(original, name)
    assert inspect.signature(switch) == inspect.signature(original)
    assert {original: "value"}[switch] == "value"


def test_switch_binds_as_method():
    with pyconv.scipy.enabled():
        image = IMAGE.view(type("Image", (np.ndarray,), {"sobel": scipy.ndimage.sobel}))
        assert reaches_pyconv(image.sobel)


@pytest.mark.parametrize("path", DROP_IN_NAMES, ids=".".join)
def test_functions_pickle_while_enabled_and_disabled(path):
    original = get_scipy_function(*path)
    drop_in = getattr(getattr(pyconv.scipy, path[0]), path[1])
    with pyconv.scipy.enabled():
        switch = get_scipy_function(*path)
        for function in (switch, original, drop_in):
            assert pickle.loads(pickle.dumps(function)) is function
        assert copy.deepcopy(switch) is switch
    assert pickle.loads(pickle.dumps(switch)) is original


def test_dask_process_workers_run_switch():
    dask = pytest.importorskip("dask")
    with pyconv.scipy.enabled():
        task = dask.delayed(scipy.ndimage.sobel, pure=True)(IMAGE)
        actual = task.compute(scheduler="processes", num_workers=1)
    np.testing.assert_array_equal(actual, scipy.ndimage.sobel(IMAGE))


def test_fallback_returns_scipy_result_and_counts_reason():
    expected = scipy.ndimage.maximum_filter(IMAGE, footprint=CROSS)
    np.testing.assert_array_equal(ndimage.maximum_filter(IMAGE, footprint=CROSS), expected)
    with pyconv.scipy.enabled():
        np.testing.assert_array_equal(scipy.ndimage.maximum_filter(IMAGE, footprint=CROSS), expected)
    stats = pyconv.scipy.stats()
    (((name, reason), count),) = stats["fallback"].items()
    assert (name, count) == ("ndimage.maximum_filter", 2)
    assert "footprint" in reason
    assert not stats["handled"]


def test_fallback_disables_switches_only_in_its_thread(monkeypatch):
    def call_switches(*args, **kwargs):
        assert not reaches_pyconv(scipy.ndimage.sobel, IMAGE)
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(reaches_pyconv, scipy.ndimage.sobel, IMAGE).result()
        raise ZeroDivisionError

    with pyconv.scipy.enabled(), monkeypatch.context() as patch:
        patch.setattr(scipy.ndimage, "maximum_filter", call_switches)
        with pytest.raises(ZeroDivisionError):
            ndimage.maximum_filter(IMAGE, footprint=CROSS)
        assert reaches_pyconv(scipy.ndimage.sobel, IMAGE)


def test_fallback_terminates_if_drop_in_was_assigned_to_scipy(monkeypatch):
    expected = scipy.ndimage.maximum_filter(IMAGE, footprint=CROSS)
    monkeypatch.setattr(scipy.ndimage, "maximum_filter", ndimage.maximum_filter)
    np.testing.assert_array_equal(scipy.ndimage.maximum_filter(IMAGE, footprint=CROSS), expected)
    assert pyconv.scipy.stats()["fallback"].total() == 1


def test_array_api_flag_sends_other_arrays_to_scipy():
    pytest.importorskip("dask.array")
    code = """
        import dask.array, numpy as np, pytest, scipy.ndimage
        import pyconv.scipy

        pyconv.scipy.enable()
        image = np.arange(20.0).reshape(4, 5)
        for sobel in (scipy.ndimage.sobel, pyconv.scipy.ndimage.sobel):
            expected = sobel(image.tolist(), output="float64")
            actual = sobel(input=dask.array.from_array(image))
            assert isinstance(actual, dask.array.Array)
            np.testing.assert_array_equal(actual, expected)
            for rejected in (np.ma.masked_array(image), np.asmatrix(image), image.astype(object), [["a"]]):
                with pytest.raises(TypeError, match="supported"):
                    sobel(rejected)
        stats = pyconv.scipy.stats()
        assert stats["handled"] == {"ndimage.sobel": 2}
        assert stats["fallback"]["ndimage.sobel", "input of type Array with SCIPY_ARRAY_API"] == 2
        assert stats["fallback"].total() == 10
    """
    run_python(code, SCIPY_ARRAY_API="1")


@pytest.mark.parametrize("submodule", ["ndimage", "signal"])
def test_other_names_are_scipy_objects(submodule):
    module, scipy_module = getattr(pyconv.scipy, submodule), getattr(scipy, submodule)
    for name in set(scipy_module.__all__) - set(module.__all__):
        assert getattr(module, name) is getattr(scipy_module, name), name
    assert {*scipy_module.__all__} <= {*dir(module)}
    with pytest.raises(AttributeError, match=rf"'pyconv\.scipy\.{submodule}' has no attribute 'missing'"):
        module.missing  # noqa: B018


def test_scipy_is_imported_on_first_use():
    run_python("""
        import sys
        from pyconv.scipy import ndimage, signal

        ndimage.sobel([[1.0]])
        assert not hasattr(signal, "__wrapped__")
        assert "scipy" not in sys.modules

        from pyconv.scipy import fft
        from pyconv.scipy.ndimage import label
        from pyconv.scipy.signal import windows

        assert fft is sys.modules["scipy.fft"]
        assert label is sys.modules["scipy.ndimage"].label
        assert windows is sys.modules["scipy.signal.windows"]
    """)


def test_windows_can_be_imported_by_path():
    run_python("""
        import sys
        from pyconv.scipy.signal.windows import hann
        import pyconv.scipy.signal.windows
        import scipy.signal.windows

        assert hann is scipy.signal.windows.hann
        assert pyconv.scipy.signal.windows is scipy.signal.windows
        assert scipy.signal.windows.__spec__.name == "scipy.signal.windows"
    """)


def test_errors_without_scipy_say_that_it_is_needed():
    run_python("""
        import sys
        import pytest

        sys.modules["scipy"] = None
        import pyconv.scipy
        from pyconv.scipy import ndimage

        assert not hasattr(ndimage, "label")
        assert not hasattr(pyconv.scipy, "fft")
        assert "sobel" in dir(ndimage)
        with pytest.raises(AttributeError, match="ndimage.label.* needs SciPy"):
            ndimage.label
        with pytest.raises(ModuleNotFoundError, match="maximum_filter.*footprint.* needs SciPy"):
            ndimage.maximum_filter([[1.0, 2.0]], footprint=[[1, 0], [1, 1]])
        with pytest.raises(ModuleNotFoundError, match="signal.windows needs SciPy"):
            import pyconv.scipy.signal.windows
        with pytest.raises(ModuleNotFoundError, match="enable.* needs SciPy"):
            pyconv.scipy.enable()
        assert not pyconv.scipy.is_enabled()
        pyconv.scipy.disable()
    """)


def test_overlapping_blocks_stay_enabled_until_the_last_ends():
    first, second = pyconv.scipy.enabled(), pyconv.scipy.enabled()  # as in two threads
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert pyconv.scipy.is_enabled()
    assert not pyconv.scipy.is_enabled()
