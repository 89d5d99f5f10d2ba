"""Puts the drop-ins into SciPy's namespaces and into the modules that imported from them, and removes them."""

import functools
import pkgutil
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import MethodType, ModuleType
from typing import Any

from pyconv._state_stack import StateStack
from pyconv.scipy import ndimage, signal
from pyconv.scipy._dispatch import import_scipy, thread_state

_DROP_IN_MODULES = {"ndimage": ndimage, "signal": signal}

_is_enabled = False
_state_lock = threading.Lock()

# Reads a module's globals without its `__getattribute__`, which would make a lazy module load.
_get_globals: Callable[[ModuleType], dict[str, Any]] = vars(ModuleType)["__dict__"].__get__


def enable() -> None:
    """Runs the functions of `scipy.ndimage` and `scipy.signal` that have drop-ins on pyconv, in every thread.

    It also rebinds the names that loaded modules have imported from SciPy, so the import order does not matter. Calls
    that pyconv does not support fall back to SciPy, and `stats` shows why. A second call has no effect.

    Raises:
        ModuleNotFoundError: SciPy is not installed.

    Example:
        >>> import scipy.ndimage
        >>> pyconv.scipy.enable()
        >>> scipy.ndimage.sobel([[0, 1, 4]])
        array([[ 4, 16, 12]])
        >>> pyconv.scipy.disable()
    """
    for submodule in _DROP_IN_MODULES:
        import_scipy(submodule, needed_by="pyconv.scipy.enable()")
    _set_state(True)


def disable() -> None:
    """Restores SciPy's functions. A reference that was taken after `enable` calls SciPy too, until the next `enable`.

    Example:
        >>> pyconv.scipy.disable()
        >>> pyconv.scipy.is_enabled()
        False
    """
    _set_state(False)


def is_enabled() -> bool:
    """Returns whether the drop-ins are in SciPy's namespaces.

    Example:
        >>> with pyconv.scipy.enabled():
        ...     pyconv.scipy.is_enabled()
        True
    """
    return _is_enabled


@contextmanager
def enabled() -> Iterator[None]:
    """Enables the drop-ins in every thread for the duration of a `with` block, then restores the previous state.

    Example:
        >>> import scipy.signal
        >>> with pyconv.scipy.enabled():
        ...     scipy.signal.convolve2d([[1, 2, 4]], [[1, -1]])
        array([[ 1,  1,  2, -4]])
    """
    with _state_stack.open_block(enable):
        yield


class _Switch:
    """A proxy for a function of SciPy, which calls the drop-in instead while the backend is enabled."""

    def __init__(self, original: Callable[..., Any], drop_in: Callable[..., Any], import_path: str) -> None:
        functools.update_wrapper(self, original)
        self._original = original
        self._drop_in = drop_in
        self._import_path = import_path

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if _is_enabled and not thread_state.in_fallback:
            return self._drop_in(*args, **kwargs)
        return self._original(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self if instance is None else MethodType(self, instance)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)

    def __eq__(self, other: object) -> bool:
        """Equals the original, for tables that are keyed by function. SciPy has one."""
        return other is self or other is self._original

    def __hash__(self) -> int:
        return hash(self._original)

    def __reduce__(self) -> tuple[Callable[[str], Any], tuple[str]]:
        """Pickles as SciPy's public name, so the process that loads it does not need pyconv."""
        return pkgutil.resolve_name, (self._import_path,)

    def __repr__(self) -> str:
        return f"<pyconv switch for {self._import_path}>"


def _set_state(should_enable: bool) -> None:
    global _is_enabled
    with _state_lock:
        if should_enable != _is_enabled:
            _rebind_globals(_get_switches(), should_enable)
            _is_enabled = should_enable


@functools.cache
def _get_switches() -> dict[str, list[_Switch]]:
    """Maps a function name to its switches. `convolve` and `correlate` have one for each submodule."""
    switches: dict[str, list[_Switch]] = {}
    for submodule, module in _DROP_IN_MODULES.items():
        for name in module.__all__:
            import_path = f"scipy.{submodule}:{name}"
            switch = _Switch(pkgutil.resolve_name(import_path), getattr(module, name), import_path)
            switches.setdefault(name, []).append(switch)
    return switches


def _rebind_globals(switches: dict[str, list[_Switch]], should_enable: bool) -> None:
    """Replaces SciPy's functions with their switches, or the reverse, in the same-named globals of all modules."""
    for module_name, module in sys.modules.copy().items():
        if not issubclass(type(module), ModuleType):  # `isinstance` would read `__class__` from a lazy proxy.
            continue
        namespace = _get_globals(module)
        for name in namespace.keys() & switches.keys():
            for switch in switches[name]:
                old, new = (switch._original, switch) if should_enable else (switch, switch._original)
                # Pickle requires the original to stay in the private module that defines it.
                if namespace.get(name) is old and module_name != switch.__module__:
                    namespace[name] = new


_state_stack = StateStack(is_enabled, _set_state)
