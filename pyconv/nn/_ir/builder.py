"""The interface through which operators allocate memory and call kernels.

The same operator code folds constants, given a `Builder`, and emits steps, given a `StepRecorder`.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, override

import numpy as np
from numpy.typing import DTypeLike

from pyconv._planning.elementwise import CORE_DTYPES, Formula
from pyconv._pyconv import ActivationDescriptor, compute_elementwise
from pyconv.nn._ir.layout import AxisOrder, choose_order, get_planar_order, invert_order
from pyconv.nn._ir.step import Step, StepKind
from pyconv.nn._ir.tensor import Tensor, Value, get_memory_order
from pyconv.nn.graph import Array, Shape
from pyconv.typing import Precision


class Builder:
    """Executes each call immediately, on arrays. `precision` is that of convolutions and dense layers."""

    def __init__(self, precision: Precision = "highest") -> None:
        self.precision = precision

    def allocate(self, shape: Shape, dtype: DTypeLike, order: AxisOrder | None = None) -> Value:
        """Allocates a temporary with its axes in `order`, by default the fastest layout."""
        order = order or choose_order(shape)
        return np.empty([shape[axis] for axis in order], dtype).transpose(invert_order(order))

    def allocate_output(self, shape: Shape, dtype: DTypeLike, order: AxisOrder | None = None) -> Value:
        """Allocates the operator's first output. `order` is a hint: the result may have any strides."""
        return self.allocate(shape, dtype, order)

    def call_core(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
        """Calls a pyconv function or prepared layer that writes into `out`, which may alias `residual`."""
        self._emit(StepKind.CORE, function, args, kwargs, in_place_inputs=[kwargs.get("residual")])

    def call_core_in_place(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
        """Calls a C kernel that writes into `out`, which may alias any positional argument."""
        self._emit(StepKind.CORE, function, args, kwargs, in_place_inputs=args)

    def compute(
        self, formula: Formula, *inputs: Value, activation: ActivationDescriptor | None = None, out: Value
    ) -> Value:
        """Evaluates `activation(formula(*inputs))` with broadcasting. `out` is float32 or float64."""
        operands = [self.cast(value, out.dtype) for value in inputs]
        self.call_core_in_place(compute_elementwise, formula, *operands, activation=activation, out=out)
        return out

    def call_numpy(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
        """Calls a NumPy function that writes into one of its arguments. An elementwise ufunc may run in place."""
        in_place_inputs = args if isinstance(function, np.ufunc) and not function.signature else ()
        self._emit(StepKind.NUMPY, function, args, kwargs, in_place_inputs=in_place_inputs)

    def call_and_store(self, out: Value, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Value:
        """Copies the return value of `function` into `out`. It allocates in each call, so it suits rare operators."""
        self.call_numpy(_store_result, out, function, *args, **kwargs)
        return out

    def copy(self, source: Value, destination: Value) -> Value:
        """Copies and casts `source` into `destination`, unless both are the same view."""
        if isinstance(source, Tensor) and source == destination:
            return destination
        if destination.dtype in CORE_DTYPES and (source.dtype == destination.dtype or not isinstance(source, Tensor)):
            return self.compute(Formula.COPY, source, out=destination)
        self.call_numpy(np.copyto, destination, source, casting="unsafe")
        return destination

    def cast(self, x: Value, dtype: DTypeLike) -> Value:
        """Returns `x` in `dtype`, with the same layout. A constant is converted at compile time."""
        if not isinstance(x, Tensor):
            return np.require(x, dtype, ["ALIGNED"])
        return x if x.dtype == dtype else self.copy(x, self.allocate(x.shape, dtype, get_memory_order(x)))

    def reshape(self, x: Value, shape: Shape) -> Value:
        """Returns a view of `x` if its strides allow one, otherwise a copy."""
        if not isinstance(x, Tensor):
            return x.reshape(shape)
        if view := x.try_reshape(shape):
            return view
        planar_order = get_planar_order(len(shape))
        has_contiguous_rows = x.strides[-1] == x.dtype.itemsize  # Then a planar copy needs no transpose.
        for order in (planar_order if has_contiguous_rows else choose_order(shape), planar_order):
            out = Tensor.empty(shape, x.dtype, order)
            if destination := out.try_reshape(x.shape):
                self.copy(x, destination)
                break
        return out

    @contextmanager
    def write_reshaped(self, out: Value, shape: Shape) -> Iterator[Value]:
        """Yields a view of `out` with `shape`, or else a temporary that is then copied into `out`."""
        if isinstance(out, Tensor) and (view := out.try_reshape(shape)):
            yield view
            return
        temporary = self.allocate(shape, out.dtype, get_planar_order(len(shape)))
        yield temporary
        self.copy(self.reshape(temporary, out.shape), out)

    def _emit(
        self,
        kind: StepKind,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        *,
        in_place_inputs: Sequence[Any],
    ) -> None:
        function(*args, **kwargs)


class StepRecorder(Builder):
    """Records each call as a step on symbolic tensors."""

    def __init__(self, precision: Precision = "highest") -> None:
        super().__init__(precision)
        self.steps: list[Step] = []
        self._node_names: tuple[str, ...] = ()
        self._destination: Value | None = None

    def begin_nodes(self, node_names: tuple[str, ...], destination: Value | None = None) -> None:
        """Attributes the next steps to these nodes, and offers `destination` as the memory of their output."""
        self._node_names = node_names
        self._destination = destination

    @override
    def allocate(self, shape: Shape, dtype: DTypeLike, order: AxisOrder | None = None) -> Value:
        return Tensor.empty(shape, np.dtype(dtype), order or choose_order(shape))

    @override
    def allocate_output(self, shape: Shape, dtype: DTypeLike, order: AxisOrder | None = None) -> Value:
        if self._destination is not None and self._destination.shape == shape:
            return self._destination
        return self.allocate(shape, dtype, order)

    @override
    def _emit(
        self,
        kind: StepKind,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        *,
        in_place_inputs: Sequence[Any],
    ) -> None:
        step = Step(
            kind=kind,
            function=function,
            args=args,
            kwargs=kwargs,
            in_place_inputs=tuple(value for value in in_place_inputs if isinstance(value, Tensor)),
            node_names=self._node_names,
        )
        self.steps.append(step)


def _store_result(out: Array, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    out[...] = function(*args, **kwargs)
