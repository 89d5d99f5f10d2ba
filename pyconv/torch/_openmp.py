"""Finds PyTorch's OpenMP runtime. pyconv runs on its threads, since a second spinning pool would compete for cores."""

import ctypes
import os

import torch

from pyconv._pyconv import set_torch_gomp_parallel


def _find_gomp_parallel() -> int:
    if not torch.backends.openmp.is_available():  # type: ignore[no-untyped-call]
        return 0
    # The dynamic linker's search order: a preloaded runtime first, then the one that PyTorch was linked with.
    for library in (None, torch._C.__file__):
        if function := getattr(ctypes.CDLL(library), "GOMP_parallel", None):
            return ctypes.cast(function, ctypes.c_void_p).value or 0
    return 0


def share_openmp_threads() -> None:
    set_torch_gomp_parallel(_find_gomp_parallel())
    # A forked child inherits OpenMP's pool state without its threads, and GNU OpenMP would deadlock on them.
    os.register_at_fork(after_in_child=lambda: set_torch_gomp_parallel(0))
