"""Merges an elementwise step into the arithmetic or norm step before it, which saves a pass over memory.

    [subtract] → multiply → [add] → [activation]
    arithmetic or norm → activation

This works on steps rather than nodes, so it serves every operator that ends in one of those kernels.
"""

from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import replace

import numpy as np

from pyconv._planning.elementwise import Formula
from pyconv._pyconv import compute_elementwise, compute_layer_norm
from pyconv.nn._ir.layout import invert_order
from pyconv.nn._ir.step import Step
from pyconv.nn._ir.tensor import Buffer, Tensor, Value


def fuse_elementwise_steps(steps: Sequence[Step], external_buffers: Container[Buffer]) -> list[Step]:
    """`external_buffers` belong to the caller, so what is written to them must be stored."""
    use_counts = Counter(tensor.buffer for step in steps for tensor in step.tensors)

    def is_temporary(buffer: Buffer) -> bool:
        return use_counts[buffer] == 2 and buffer not in external_buffers

    fused_steps = list(steps[:1])
    for step in steps[1:]:
        producer = fused_steps[-1]
        if (
            producer.function in (compute_elementwise, compute_layer_norm)
            and step.function is compute_elementwise
            and not producer.kwargs.get("activation")
            and is_temporary(producer.kwargs["out"].buffer)
            and (merged := _merge_activation(producer, step) or _merge_arithmetic(producer, step))
        ):
            fused_steps[-1] = replace(merged, node_names=tuple(dict.fromkeys(producer.node_names + step.node_names)))
        else:
            fused_steps.append(step)
    return fused_steps


def _merge_activation(producer: Step, consumer: Step) -> Step | None:
    """Returns one step for both, if `consumer` only applies an activation to the result of `producer`."""
    formula, source, *_ = consumer.args
    out, activation = consumer.kwargs["out"], consumer.kwargs["activation"]
    if formula != Formula.COPY or not activation or not isinstance(source, Tensor) or source.shape != out.shape:
        return None
    axes = _find_transposition(source, producer.kwargs["out"])
    return None if axes is None else replace(producer, kwargs={"activation": activation, "out": out.transpose(axes)})


def _merge_arithmetic(producer: Step, consumer: Step) -> Step | None:
    """Returns one step for both, if they are consecutive parts of `(a - b) * c + d`."""
    result = producer.kwargs["out"]
    formula, *inputs = consumer.args
    other_inputs = [value for value in inputs if not (isinstance(value, Tensor) and value == result)]
    if producer.function is not compute_elementwise or (len(inputs), len(other_inputs)) != (2, 1):
        return None
    if consumer.kwargs["out"].shape != result.shape:
        return None
    zero = np.zeros((), result.dtype)
    operands: tuple[Value, ...]
    match (*producer.args, formula):
        case (Formula.SUBTRACT, a, b, Formula.MULTIPLY):
            operands = (a, b, *other_inputs, np.array(-zero))  # Adding -0 changes no value, not even -0.
        case (Formula.MULTIPLY, a, c, Formula.ADD):
            operands = (a, zero, c, *other_inputs)
        case (Formula.NORMALIZE, a, b, c, np.ndarray(ndim=0) as d, Formula.ADD) if d == 0:
            operands = (a, b, c, *other_inputs)
        case _:
            return None
    in_place_inputs = tuple(value for value in operands if isinstance(value, Tensor))
    return replace(consumer, args=(Formula.NORMALIZE, *operands), in_place_inputs=in_place_inputs)


def _find_transposition(source: Tensor, target: Tensor) -> list[int] | None:
    """Returns the axes for which `source.transpose(axes)` is `target`, if there are any."""
    if source.ndim != target.ndim:
        return None
    source_axes, target_axes = (
        sorted(range(tensor.ndim), key=list(zip(tensor.shape, tensor.strides, strict=True)).__getitem__)
        for tensor in (source, target)
    )
    axes = [source_axes[index] for index in invert_order(target_axes)]
    return axes if source.transpose(axes) == target else None
