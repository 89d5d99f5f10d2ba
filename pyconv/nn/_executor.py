"""Binds compiled programs to memory, and runs them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from pyconv import _pyconv
from pyconv._planning.tensor import make_strided_placeholder
from pyconv.layers import PreparedLayer, bind_layer_call
from pyconv.nn._compiler.memory_plan import ALIGNMENT
from pyconv.nn._compiler.program import Program
from pyconv.nn._ir.step import Step
from pyconv.nn._ir.tensor import Tensor
from pyconv.nn.graph import Array

type BoundCall = Callable[[], Any]
# An argument's index or keyword, its tensor, and the index of that tensor's buffer among the external arrays.
type _ExternalArgument = tuple[Any, Tensor, int]


class Workspace:
    """An arena, and each program's steps bound to it. One thread uses a workspace at a time."""

    def __init__(self) -> None:
        self._arena = _allocate_aligned(0)
        self._external_arrays: list[Array] = []
        self._bound_calls: WeakKeyDictionary[Program, tuple[BoundCall, ...]] = WeakKeyDictionary()

    def run_program(
        self,
        program: Program,
        inputs: Sequence[Array],
        run_calls: Callable[[tuple[BoundCall, ...]], None] = _pyconv.run_calls,
    ) -> list[Array]:
        """`inputs` are C-contiguous, with their axes in the order that the program was compiled for."""
        calls = self._bound_calls.get(program)
        if calls is None:
            calls = self._bind_program(program)
        outputs = [np.empty(output.shape, output.dtype) for output in program.outputs]
        self._external_arrays += inputs
        self._external_arrays += outputs
        try:
            if program.uses_numpy:
                with np.errstate(all="ignore"):  # As in the C kernels, overflow gives infinity without a warning.
                    run_calls(calls)
            else:
                run_calls(calls)
        finally:
            self._external_arrays.clear()
        return outputs

    def _bind_program(self, program: Program) -> tuple[BoundCall, ...]:
        """Returns one call for each step, in order."""
        if program.memory_plan.arena_bytes > self._arena.size:
            self._bound_calls.clear()
            self._arena = _allocate_aligned(program.memory_plan.arena_bytes)
        calls = tuple(self._bind_step(step, program) for step in program.steps)
        self._bound_calls[program] = calls
        return calls

    def _bind_step(self, step: Step, program: Program) -> BoundCall:
        offsets = program.memory_plan.offsets

        def bind_argument(value: Any) -> Any:
            if isinstance(value, Tensor) and value.buffer in offsets:
                return value.bind_memory(self._arena, offsets[value.buffer])
            return value

        call = _resolve_plan(step)
        args = [bind_argument(value) for value in call.args]
        kwargs = {key: bind_argument(value) for key, value in call.keywords.items()}
        external_arguments = [
            (key, value, program.external_indices[value.buffer])
            for key, value in (*enumerate(args), *kwargs.items())
            if isinstance(value, Tensor)
        ]
        if external_arguments:
            return partial(
                _call_with_external_arrays, call.func, args, kwargs, external_arguments, self._external_arrays
            )
        plan = getattr(call.func, "__self__", None)
        if isinstance(plan, _pyconv.ConvPlan) and call.func == plan.forward:
            with suppress(ValueError):  # `forward` can also write through a temporary array.
                return _pyconv.BoundConv(plan, *args)
        return partial(call.func, *args, **kwargs)


def _allocate_aligned(nbytes: int) -> Array:
    memory = np.empty(nbytes + ALIGNMENT, np.uint8)
    offset = -memory.ctypes.data % ALIGNMENT
    return memory[offset : offset + nbytes]


def _resolve_plan(step: Step) -> partial[Any]:
    """A step's shapes are fixed, so a prepared layer's validation and plan lookup are done once, here."""
    if not isinstance(step.function, PreparedLayer):
        return partial(step.function, *step.args, **step.kwargs)
    (x,) = step.args
    sample, sample_out = (
        make_strided_placeholder(value.shape, value.dtype, value.strides) for value in (x, step.kwargs["out"])
    )
    function, args = bind_layer_call(step.function, sample, sample_out, x, **step.kwargs)
    return partial(function, *args)


def _call_with_external_arrays(
    function: Callable[..., Any],
    args: list[Any],
    kwargs: dict[str, Any],
    external_arguments: list[_ExternalArgument],
    external_arrays: list[Array],
) -> None:
    """Runs a step that accesses a graph input or output, whose address differs in each call."""
    # Copies, so that no reference to the caller's arrays outlives the call.
    args = args.copy()
    kwargs = kwargs.copy()
    for key, tensor, index in external_arguments:
        array = external_arrays[index]
        is_whole = array.strides == tensor.strides and array.shape == tensor.shape and array.dtype is tensor.dtype
        (args if type(key) is int else kwargs)[key] = array if is_whole else tensor.bind_memory(array)
    function(*args, **kwargs)
