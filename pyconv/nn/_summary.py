"""Counts a graph's parameters and multiplications."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pyconv.nn._ir.fallback import FallbackNode
from pyconv.nn._ir.tensor import Value
from pyconv.nn._ops import OPERATORS
from pyconv.nn.graph import Graph, Node

_HEADER = ("Layer", "Operator", "Output shape", "Parameters", "Multiplications")
_ALIGNMENTS = "<<<>>"


class _LayerRow(NamedTuple):
    name: str
    op: str
    parameter_count: int = 0
    multiplication_count: int = 0


def count_parameters(graph: Graph) -> list[int]:
    """Returns one count for each node. A shared weight counts at its first use, and scalars do not count."""
    uncounted = {name: array.size for name, array in graph.constants.items() if array.ndim and array.dtype.kind == "f"}
    counts = []
    for node in graph.nodes:
        if not isinstance(node, FallbackNode):
            names = [name for index, name in enumerate(node.inputs) if index in OPERATORS[node.op].parameter_inputs]
            counts.append(sum(uncounted.pop(name, 0) for name in names))
        elif subgraphs := node.get_subgraphs(graph.constants):
            counts.append(sum(sum(count_parameters(subgraph)) for subgraph in subgraphs))
        else:  # Which operands are learned is unknown. One with a single element is usually a threshold.
            counts.append(sum(uncounted.pop(name) for name in node.inputs if uncounted.get(name, 0) > 1))
    return counts


def describe_operator(node: Node) -> str:
    return f"{node.op} ({node.implementation})" if isinstance(node, FallbackNode) else node.op


def format_summary(graph: Graph, values: Mapping[str, Value]) -> str:
    """`values` omits those whose shapes depend on the data."""
    layers = [_LayerRow(spec.name, "Input") for spec in graph.inputs]
    for node, parameter_count in zip(graph.nodes, count_parameters(graph), strict=True):
        if not isinstance(values.get(node.name), np.ndarray):  # The other nodes are shape arithmetic.
            multiplication_count = count_multiplications(node, values) if node.name in values else 0
            layers.append(_LayerRow(node.name, describe_operator(node), parameter_count, multiplication_count))
    rows = []
    for name, op, *counts in layers:
        shape = str(values[name].shape) if name in values else "?"
        rows.append([name, op, shape, *(f"{count:,}" if count else "" for count in counts)])
    total_parameters = sum(layer.parameter_count for layer in layers)
    total_multiplications = sum(layer.multiplication_count for layer in layers)
    total_row = ["Total", "", "", f"{total_parameters:,}", f"{total_multiplications:,}"]
    return format_table([_HEADER, *rows, total_row], _ALIGNMENTS)


def count_multiplications(node: Node, values: Mapping[str, Value]) -> int:
    """Counts by the operator's definition, independently of the algorithm."""
    if node.op not in ("Conv", "ConvTranspose", "Gemm", "MatMul"):
        return 0
    x = values[node.inputs[0]]
    out = values[node.name]
    if node.op in ("Conv", "ConvTranspose"):
        return (out if node.op == "Conv" else x).size * math.prod(values[node.inputs[1]].shape[1:])
    return out.size * x.shape[-2 if node.attributes.get("transA") and x.ndim > 1 else -1]


def format_table(rows: Sequence[Sequence[str]], alignments: str) -> str:
    """The first row is the header, and the last one the total."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = [f"{cell:{alignment}{width}}" for cell, alignment, width in zip(row, alignments, widths, strict=True)]
        lines.append("  ".join(cells).rstrip())
    header, *body, total = lines
    separator = "-" * len(header)
    return "\n".join([header, separator, *body, separator, total])
