"""Compiles a JAX function into a timed call."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

import pyconv
from pyconv._benchmark.calls import Array, Call, import_optional


def import_jax() -> Any:
    """Imports JAX and gives it pyconv's thread count. XLA reads the variable once, when its CPU client starts."""
    os.environ["PJRT_NPROC"] = str(pyconv.get_num_threads())
    return import_optional("jax")


def compile_call(
    function: Callable[..., Sequence[Any]], inputs: Sequence[Array], convert: Callable[..., list[Array]] | None = None
) -> Call:
    """Compiles ahead of time: the executable keeps its kernels when a change of backend clears JAX's caches.

    `function` returns a sequence of arrays. `convert` takes them as arguments, and reorders their axes for the check.
    """
    jax = import_jax()
    context = partial(jax.enable_x64, inputs[0].dtype == np.float64)
    with context():
        arguments = jax.device_put(list(map(np.ascontiguousarray, inputs)), jax.devices("cpu")[0])
        executable = jax.jit(function).lower(*arguments).compile()

    def to_arrays(results: Sequence[Any]) -> list[Array]:
        arrays = list(map(np.asarray, results))
        return convert(*arrays) if convert else arrays

    return Call(lambda: jax.block_until_ready(executable(*arguments)), to_arrays, context)
