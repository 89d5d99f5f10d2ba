"""Decides whether pyconv or SciPy computes a call, and forwards the names that pyconv does not define to SciPy."""

import functools
import importlib
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import ModuleType
from typing import Any

import numpy as np

from pyconv.scipy._array_api import IS_ARRAY_API_ENABLED, describe_unsupported_array
from pyconv.scipy._stats import call_counts

_FIRST_USER_TYPE_NUMBER = 256  # NPY_USERDEF


class UnsupportedCallError(Exception):
    """Sends a call to SciPy. A drop-in raises it before it writes any output.

    The message is the reason in `stats`, so it must not contain values that differ from call to call, such as shapes.
    """


class RejectedCallError(Exception):
    """Lets SciPy decide the outcome of a call whose planning raised one of `ARGUMENT_ERRORS`, which is its argument.

    SciPy's exception type depends on the order of its checks, and it accepts some invalid arguments. An error after
    planning is never wrapped: it may come from a signal handler, and the output may have overwritten the input.
    """


ARGUMENT_ERRORS = ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError


class _ThreadState(threading.local):
    in_fallback = False


thread_state = _ThreadState()


def drop_in[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Decorates a public function of `ndimage` or `signal`: counts its calls, and falls back to SciPy's namesake."""
    name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
    compute = _reject_unsupported_arrays(function) if IS_ARRAY_API_ENABLED else function
    handled_counts = call_counts.handled

    @functools.wraps(function)
    def dispatch_call(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            result = compute(*args, **kwargs)
        except UnsupportedCallError as error:
            cause: str | Exception = str(error)
        except RejectedCallError as error:
            cause = error.args[0]
        else:
            handled_counts[name] += 1
            return result
        if isinstance(cause, str):
            return _run_fallback(name, cause, args, kwargs)  # type: ignore[no-any-return]
        return _run_rejected_call(name, cause, args, kwargs)  # type: ignore[no-any-return]

    return dispatch_call


def make_module_getattr(submodule: str = "") -> Callable[[str], Any]:
    """Returns the `__getattr__` of `pyconv.scipy` or of its `submodule`, which looks up public names in SciPy."""
    scipy_name = _get_scipy_name(submodule)

    # The result is not stored in the module, where a name such as `ndimage.sum` would shadow a builtin.
    def get_attribute(name: str) -> Any:
        if not name.startswith("_"):  # The import system and introspection tools probe for such names.
            try:
                module = import_scipy(submodule, needed_by=f"pyconv.{scipy_name}.{name}, which is not a drop-in,")
            except ModuleNotFoundError as error:
                raise AttributeError(str(error)) from None
            if hasattr(module, name):
                return getattr(module, name)
        raise AttributeError(f"module 'pyconv.{scipy_name}' has no attribute {name!r}")

    return get_attribute


def make_module_dir(submodule: str = "") -> Callable[[], list[str]]:
    """Returns the `__dir__` of `pyconv.scipy` or of its `submodule`: its `__all__`, and SciPy's if it is installed."""

    def list_names() -> list[str]:
        module = sys.modules[f"pyconv.{_get_scipy_name(submodule)}"]
        names = {*module.__all__, *(name for name in vars(module) if name.startswith("__"))}
        with suppress(ModuleNotFoundError):
            names.update(name for name in import_scipy(submodule, "dir()").__all__ if not name.startswith("_"))
        return sorted(names)

    return list_names


def import_scipy(submodule: str, needed_by: str) -> ModuleType:
    """Imports `scipy` or its `submodule`. Without SciPy, raises a ModuleNotFoundError that starts with `needed_by`."""
    try:
        return importlib.import_module(_get_scipy_name(submodule))
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != "scipy":
            raise
        message = f"{needed_by} needs SciPy, which is not installed: run `pip install scipy`"
        raise ModuleNotFoundError(message, name="scipy") from None


def _get_scipy_name(submodule: str) -> str:
    return f"scipy.{submodule}" if submodule else "scipy"


def _reject_unsupported_arrays[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    positional_parameters = function.__code__.co_varnames[: function.__code__.co_argcount]

    def check_and_call(*args: P.args, **kwargs: P.kwargs) -> R:
        if reason := describe_unsupported_array((*zip(positional_parameters, args, strict=False), *kwargs.items())):
            raise UnsupportedCallError(reason)
        return function(*args, **kwargs)

    return check_and_call


def _run_rejected_call(name: str, error: Exception, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Prefers `error`, which names the parameter, if it is an instance of SciPy's type or SciPy is not installed."""
    if any(map(_is_unsafe_for_scipy, (*args, *kwargs.values()))):
        raise error
    reason = "pyconv rejects the arguments"
    try:  # SciPy may write an output before it finds the error.
        copied_kwargs = {key: _copy_if_writable(value) for key, value in kwargs.items()}
        _run_fallback(name, reason, tuple(map(_copy_if_writable, args)), copied_kwargs, is_counted=False)
    except Exception as scipy_error:
        if not isinstance(error, type(scipy_error)) and not isinstance(scipy_error, (ModuleNotFoundError, MemoryError)):
            scipy_error.add_note(f"pyconv: {error}")
            raise
    else:
        return _run_fallback(name, reason, args, kwargs)
    raise error


def is_builtin_dtype(dtype: np.dtype[Any]) -> bool:
    return 0 <= dtype.num < _FIRST_USER_TYPE_NUMBER


def _is_unsafe_for_scipy(value: object) -> bool:
    """Planning has consumed an iterator, and SciPy misreads some dtypes of other packages."""
    return isinstance(value, Iterator) or (isinstance(value, np.ndarray) and not is_builtin_dtype(value.dtype))


def _copy_if_writable(value: object) -> object:
    return value.copy() if isinstance(value, np.ndarray) and value.flags.writeable else value


def _run_fallback(
    name: str, reason: str, args: tuple[Any, ...], kwargs: dict[str, Any], is_counted: bool = True
) -> Any:
    submodule, _, function_name = name.partition(".")
    module = import_scipy(submodule, needed_by=f"pyconv does not compute this call of {name} ({reason}), so it")
    was_in_fallback = thread_state.in_fallback
    if was_in_fallback:  # A program has assigned the drop-in to SciPy's public name. This module has the original.
        module = importlib.import_module(f"{module.__name__}._support_alternative_backends")
    elif is_counted:
        call_counts.fallback[name, reason] += 1
    try:
        thread_state.in_fallback = True  # The wrappers that `enable` installs now call SciPy's functions.
        return getattr(module, function_name)(*args, **kwargs)
    finally:
        thread_state.in_fallback = was_in_fallback
