"""RNN, GRU and LSTM for the reference evaluator, whose own ignore `sequence_lens`, `clip` and `activations`."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import batched
from typing import Any, ClassVar, NamedTuple, override

import numpy as np
from onnx.reference.op_run import OpRun

from pyconv.nn._compiler.shape_inference import compute_node
from pyconv.nn._ops import OPERATORS
from pyconv.nn.graph import Node
from pyconv.typing import Array

type _Activation = Callable[[Array], Any]


class _Cell(NamedTuple):
    """The parameters of one direction, apart from the weights of the input."""

    weight: Array  # Of the hidden state: (hidden size, gate count × hidden size).
    bias: Array  # Likewise.
    peepholes: Array | None
    activations: Sequence[_Activation]
    clip: float

    def activate_gate(self, index: int, x: Array) -> Any:
        return self.activations[index](x.clip(-self.clip, self.clip))


class _RecurrentOperator(OpRun):
    default_activations: ClassVar[tuple[str, ...]]
    state_count: ClassVar[int] = 1

    @abstractmethod
    def _compute_states(self, cell: _Cell, x: Array, states: Sequence[Array]) -> list[Array]:
        """Returns the next states. `x` is the step's input, after its weights and bias."""

    def _run(
        self,
        x: Array,
        input_weights: Array,
        hidden_weights: Array,
        biases: Array | None = None,
        lengths: Array | None = None,
        initial_hidden: Array | None = None,
        initial_cell: Array | None = None,
        peepholes: Array | None = None,
        *,
        direction: str,
        clip: float | None,
        layout: int = 0,
        **attributes: Any,
    ) -> tuple[Array, ...]:
        reversed_flags = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
        x = x.swapaxes(0, layout).astype(np.promote_types(x.dtype, np.float32))
        state_shape = (len(reversed_flags), x.shape[1], hidden_weights.shape[-1])
        final_states = [
            np.zeros(state_shape, x.dtype) if state is None else state.swapaxes(0, layout).astype(x.dtype)
            for state in (initial_hidden, initial_cell)[: self.state_count]
        ]
        if biases is None:
            biases = np.zeros((len(reversed_flags), 2 * hidden_weights.shape[1]), x.dtype)
        names = attributes["activations"] or self.default_activations * len(reversed_flags)
        activations = _make_activations(names, attributes["activation_alpha"], attributes["activation_beta"])
        activation_groups = list(batched(activations, len(self.default_activations), strict=True))

        y = np.zeros((len(x), *state_shape), x.dtype)
        for index, is_reversed in enumerate(reversed_flags):
            input_bias, hidden_bias = np.split(biases[index], 2)
            inputs = x @ input_weights[index].T + input_bias
            cell = _Cell(
                weight=hidden_weights[index].T.astype(x.dtype, copy=False),
                bias=hidden_bias,
                peepholes=None if peepholes is None else peepholes[index],
                activations=activation_groups[index],
                clip=np.inf if clip is None else clip,
            )
            for step in range(len(x))[:: -1 if is_reversed else 1]:
                rows = slice(None) if lengths is None else step < lengths
                states = self._compute_states(cell, inputs[step, rows], [state[index, rows] for state in final_states])
                y[step, index, rows] = states[0]
                for final_state, state in zip(final_states, states, strict=True):
                    final_state[index, rows] = state
        return y.transpose(2, 0, 1, 3) if layout else y, *(state.swapaxes(0, layout) for state in final_states)


class RNN(_RecurrentOperator):
    default_activations = ("Tanh",)

    @override
    def _compute_states(self, cell: _Cell, x: Array, states: Sequence[Array]) -> list[Array]:
        return [cell.activate_gate(0, x + states[0] @ cell.weight + cell.bias)]


class GRU(_RecurrentOperator):
    default_activations = ("Sigmoid", "Tanh")
    linear_before_reset: int

    @override
    def _compute_states(self, cell: _Cell, x: Array, states: Sequence[Array]) -> list[Array]:
        (hidden,) = states
        gates = slice(2 * hidden.shape[1])
        rest = slice(gates.stop, None)
        gate_sums = x[:, gates] + hidden @ cell.weight[:, gates] + cell.bias[gates]
        update, reset = np.hsplit(cell.activate_gate(0, gate_sums), 2)
        if self.linear_before_reset:
            recurrence = reset * (hidden @ cell.weight[:, rest] + cell.bias[rest])
        else:
            recurrence = (reset * hidden) @ cell.weight[:, rest] + cell.bias[rest]
        return [(1 - update) * cell.activate_gate(1, x[:, rest] + recurrence) + update * hidden]


class LSTM(_RecurrentOperator):
    default_activations = ("Sigmoid", "Tanh", "Tanh")
    state_count = 2
    input_forget: int

    @override
    def _compute_states(self, cell: _Cell, x: Array, states: Sequence[Array]) -> list[Array]:
        hidden, memory = states
        input_sum, output_sum, forget_sum, candidate_sum = np.hsplit(x + hidden @ cell.weight + cell.bias, 4)
        input_peephole, output_peephole, forget_peephole = (
            (0, 0, 0) if cell.peepholes is None else np.split(cell.peepholes, 3)
        )
        input_gate = cell.activate_gate(0, input_sum + input_peephole * memory)
        if self.input_forget:
            forget_gate = 1 - input_gate
        else:
            forget_gate = cell.activate_gate(0, forget_sum + forget_peephole * memory)
        memory = forget_gate * memory + input_gate * cell.activate_gate(1, candidate_sum)
        return [cell.activate_gate(0, output_sum + output_peephole * memory) * cell.activations[2](memory), memory]


def _make_activations(
    names: Sequence[str], alphas: Sequence[float] | None, betas: Sequence[float] | None
) -> Iterator[_Activation]:
    """Each function that has an `alpha` or a `beta` takes the next one, or its default if none is left."""
    remaining = {"alpha": list(alphas or ()), "beta": list(betas or ())}
    for name in names:
        keys = OPERATORS[name].attribute_names if name in OPERATORS else remaining.keys()
        parameters = {key: float(values.pop(0)) for key, values in remaining.items() if key in keys and values}
        if name in _OTHER_ACTIVATIONS:
            yield partial(_OTHER_ACTIVATIONS[name], **parameters)
        elif name in OPERATORS:
            yield partial(_apply_operator, Node(name, ("x",), (name,), parameters))
        else:
            raise ValueError(f"activations has the unknown function {name!r}")


def _apply_operator(node: Node, x: Array) -> Any:
    return compute_node(node, x)[0]


# The functions that are not ONNX operators.
_OTHER_ACTIVATIONS: dict[str, Callable[..., Any]] = {
    "Affine": lambda x, alpha=1.0, beta=0.0: alpha * x + beta,
    "ScaledTanh": lambda x, alpha=1.0, beta=1.0: alpha * np.tanh(beta * x),
}
