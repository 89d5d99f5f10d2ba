"""Replaces norms that exporters spell out with single nodes."""

import math

import numpy as np

from pyconv.nn._compiler.rewrite.editor import GraphEditor
from pyconv.nn._compiler.rewrite.operators import RESHAPES
from pyconv.nn._compiler.rewrite.pattern import Pattern, find_matches
from pyconv.nn._compiler.rewrite.reductions import get_reduced_axes
from pyconv.nn._ir.layout import get_planar_order, invert_order
from pyconv.nn._ops.core import has_core_dtype
from pyconv.nn.graph import Node

_NORMS = ("GroupNormalization", "InstanceNormalization", "LayerNormalization")

# An exporter may compute the mean, and the difference from it, once or twice.
_MEAN: Pattern = ("mean", "ReduceMean", "x")
_CENTERED: Pattern = ("_", "Sub", "x", _MEAN)
_RESIDUAL: Pattern = ("residual", "Sub", "x", ("residual_mean", "ReduceMean", "x"))
_SQUARE: Pattern = [("_", "Pow", _RESIDUAL, 2.0), ("_", "Mul", _RESIDUAL, "residual")]
_VARIANCE: Pattern = ("_", "Add", ("variance", "ReduceMean", _SQUARE), "epsilon")
_DEVIATION: Pattern = [("_", "Sqrt", _VARIANCE), ("_", "Pow", _VARIANCE, 0.5)]
_MULTIPLIER: Pattern = [("_", "Reciprocal", _DEVIATION), ("_", "Div", 1.0, _DEVIATION), ("_", "Pow", _VARIANCE, -0.5)]
_SCALED_INPUT: Pattern = ("_", "Mul", "x", ("multiplier", "Mul", _MULTIPLIER, "scale"))
_NORM: Pattern = [
    ("_", "Div", _CENTERED, _DEVIATION),
    ("_", "Mul", _CENTERED, _MULTIPLIER),
    # TensorFlow and Keras compute `x * multiplier + (bias - mean * multiplier)`.
    ("_", "Add", _SCALED_INPUT, ("_", "Sub", "bias", ("_", "Mul", _MEAN, "multiplier"))),
    ("_", "Add", _SCALED_INPUT, ("_", "Add", "bias", ("_", "Mul", ("_", "Neg", _MEAN), "multiplier"))),
]


def merge_norm(editor: GraphEditor, node: Node) -> str | None:
    """Matches `(x - mean) / sqrt(variance + epsilon)` over any axes."""
    for match in find_matches(editor, _NORM, node.name):
        x = editor.values[match["x"]]
        epsilon = editor.get_scalar(match["epsilon"])
        reductions = [editor.get_producer(match[key]) for key in ("mean", "residual_mean", "variance")]
        axes = {
            get_reduced_axes(editor, mean) if mean.attributes.get("keepdims", 1) else ()
            for mean in filter(None, reductions)
        }
        if len(axes) > 1 or () in axes or epsilon is None or not editor.has_same_type(match["x"], node.name):
            continue
        if has_core_dtype(x) and x.size:
            norm = _add_norm(editor, match["x"], axes.pop(), epsilon)
            if "scale" not in match:
                return norm
            return editor.add_node("Add", editor.add_node("Mul", norm, match["scale"]), match["bias"])
    return None


def _add_norm(editor: GraphEditor, name: str, axes: tuple[int, ...], epsilon: float) -> str:
    """Transposes the normalized axes to the end, where the operators expect them."""
    x = editor.values[name]
    order = (*(axis for axis in range(x.ndim) if axis not in axes), *axes)
    transposed = editor.add_transpose(name, order)
    shape = editor.get_shape(transposed)
    if 0 not in axes and len(axes) == x.ndim - 2 > 1:
        op, parameter_shape, attributes = "InstanceNormalization", shape[1:2], {}
    else:
        op, parameter_shape, attributes = "LayerNormalization", shape[-len(axes) :], {"axis": -len(axes)}
    parameters = np.ones(parameter_shape, x.dtype), np.zeros(parameter_shape, x.dtype)
    norm = editor.add_node(op, transposed, *parameters, epsilon=epsilon, **attributes)
    return editor.add_transpose(norm, invert_order(order))


def merge_group_norm(editor: GraphEditor, node: Node) -> str | None:
    """Matches an instance norm between reshapes to and from (batch, groups, ...)."""
    norm = editor.get_exclusive_producer(node.inputs[0], "InstanceNormalization") if node.op in RESHAPES else None
    reshape = norm and editor.has_constant_operands(norm) and editor.get_producer(norm.inputs[0], *RESHAPES)
    if not norm or not reshape:
        return None
    shape = editor.get_shape(node.name)
    batch_size, group_count, *_ = editor.get_shape(norm.name)
    if len(shape) < 3 or 0 in shape or shape[0] != batch_size or shape[1] % group_count:
        return None
    x = editor.add_reshape(reshape.inputs[0], shape)
    scale, bias = (editor.constants[name].repeat(shape[1] // group_count) for name in norm.inputs[1:])
    return editor.add_node("GroupNormalization", x, scale, bias, num_groups=group_count, **norm.attributes)


def fold_affine_into_norm(editor: GraphEditor, node: Node) -> str | None:
    """Folds a constant factor or term into the scale and bias of a norm, which may be transposed."""
    if node.op not in ("Add", "Mul"):
        return None
    name, constant_name = editor.get_constant_last(node)
    result = editor.values[node.name]
    order = get_planar_order(result.ndim)
    if transpose := editor.get_exclusive_producer(name, "Transpose"):
        name = transpose.inputs[0]
        order = editor.get_permutation(transpose)
    norm = editor.get_exclusive_producer(name, *_NORMS)
    constant = editor.constants.get(constant_name)
    if norm is None or constant is None or not editor.has_constant_operands(norm):
        return None
    x = editor.values[name]
    if (x.ndim, x.size, x.dtype, x.dtype) != (result.ndim, result.size, result.dtype, constant.dtype):
        return None
    constant = constant.reshape((1,) * (x.ndim - constant.ndim) + constant.shape).transpose(invert_order(order))
    axes = range(x.ndim)[norm.attributes.get("axis", -1) :] if norm.op == "LayerNormalization" else range(1, 2)
    parameter_shape = constant.shape[axes.start : axes.stop]
    scale = editor.get_array(norm.inputs[1])
    bias = editor.get_operand(norm, 2)
    if bias is None:
        bias = np.zeros_like(scale)
    # With a nonzero bias, folding would reassociate, which is unsafe for extreme constants.
    if math.prod(parameter_shape) != constant.size or bias.any() or (node.op == "Mul" and np.any(scale != 1)):
        return None
    constant = constant.reshape(parameter_shape)
    if node.op == "Mul":
        scale = scale * constant
    else:
        bias = bias + constant
    return editor.add_transpose(editor.copy_node(norm, norm.inputs[0], scale, bias), order)


RULES = (merge_norm, merge_group_norm, fold_affine_into_norm)
