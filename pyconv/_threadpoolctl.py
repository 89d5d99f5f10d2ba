"""Registers pyconv with threadpoolctl without importing it: immediately if it is loaded, and on each import."""

import sys
from typing import TYPE_CHECKING, Any

from pyconv.runtime import __version__

if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec


def _register_controller(threadpoolctl: Any) -> None:
    if any(controller.__module__ == __name__ for controller in threadpoolctl.LibController.__subclasses__()):
        return

    class Controller(threadpoolctl.LibController):  # type: ignore[misc]
        user_api = internal_api = "pyconv"
        filename_prefixes = ("_pyconv",)
        check_symbols = ("pyconv_get_num_threads",)

        def get_num_threads(self) -> int:
            return int(self.dynlib.pyconv_get_num_threads())

        def set_num_threads(self, num_threads: int) -> None:
            self.dynlib.pyconv_set_num_threads(max(1, num_threads))

        def get_version(self) -> str:
            return __version__

    threadpoolctl.register(Controller)


class _ImportHook:
    """A meta path finder that delegates to the later ones, and wraps the loader of threadpoolctl."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "threadpoolctl":
            return None
        # An earlier finder may itself be delegating to this one.
        later_finders = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in later_finders if hasattr(finder, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is not None and spec.loader is not None:
            spec.loader = _RegisteringLoader(spec.loader)  # type: ignore[assignment]
        return spec


class _RegisteringLoader:
    """Registers the controller after the wrapped loader has executed the module."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        self._loader.exec_module(module)
        _register_controller(module)


def install() -> None:
    """Idempotent. A reload redefines the classes of this module, so they are recognized by `__module__`."""
    if module := sys.modules.get("threadpoolctl"):
        _register_controller(module)
    if not any(type(finder).__module__ == __name__ for finder in sys.meta_path):
        sys.meta_path.insert(0, _ImportHook())
