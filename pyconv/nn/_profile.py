"""Measures where a compiled program spends its time."""

import math
import statistics
import threading
import time
import timeit
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

from pyconv._diagnostics import list_methods, record_paths
from pyconv.nn._compiler.program import NodeInfo, Program
from pyconv.nn._executor import BoundCall, Workspace
from pyconv.nn._ir.step import Step, StepKind
from pyconv.nn._runner import CompiledRunner, Stage, StagedRunner
from pyconv.nn._summary import describe_operator, format_table
from pyconv.nn.graph import Array, Node, Shape

_STEP_HEADER = ("Layer", "Operators", "Method", "Input shape", "Output shape", "ms", "Share", "GFLOP/s")
_KIND_HEADER = ("Kind", "Steps", "ms", "Share", "GFLOP/s")
_MAX_NAME_LENGTH = 40
_RECORDING_LOCK = threading.Lock()  # `record_paths` is process-wide.


class StepProfile(NamedTuple):
    """One call of a compiled program."""

    nodes: tuple[str, ...]  # Several if they are fused, and none for a copy into the network's output.
    operators: tuple[str, ...]  # One for each node.
    kind: str
    method: str | None  # Of a convolution or a dense layer.
    uses_numpy: bool
    input_shape: Shape
    output_shape: Shape
    multiplications: int
    seconds: float


@dataclass(frozen=True)
class Profile:
    """The result of `Network.profile`. `str` formats it as a table of steps, and one of totals by kind.

    Args:
        steps: A named tuple for each step, in order, with the fields `nodes`, `operators`, `kind`, `method`,
            `uses_numpy`, `input_shape`, `output_shape`, `multiplications` and `seconds`.

    Example:
        >>> profile = nn.build(nn.Dense(3, 2)).profile(np.ones((5, 3)))
        >>> [step.multiplications for step in profile.steps]
        [30]
    """

    steps: tuple[StepProfile, ...]

    @property
    def seconds(self) -> float:
        """The sum of the steps' times."""
        return sum(step.seconds for step in self.steps)

    @property
    def seconds_by_kind(self) -> dict[str, float]:
        """The time of each kind of step, in descending order."""
        totals: dict[str, float] = {}
        for step in self.steps:
            totals[step.kind] = totals.get(step.kind, 0) + step.seconds
        return dict(sorted(totals.items(), key=lambda item: -item[1]))

    def __str__(self) -> str:
        total = self._format_measurements(self.steps)
        step_rows = [[*_describe_step(step), *self._format_measurements([step])] for step in self.steps]
        step_counts = Counter(step.kind for step in self.steps)
        kind_rows = [
            [kind, str(step_counts[kind]), *self._format_measurements([s for s in self.steps if s.kind == kind])]
            for kind in self.seconds_by_kind
        ]
        step_table = format_table([_STEP_HEADER, *step_rows, ["Total", "", "", "", "", *total]], "<<<<<>>>")
        kind_table = format_table([_KIND_HEADER, *kind_rows, ["Total", str(len(self.steps)), *total]], "<>>>>")
        return f"{step_table}\n\n{kind_table}"

    def _format_measurements(self, steps: Sequence[StepProfile]) -> list[str]:
        seconds = sum(step.seconds for step in steps)
        flop_count = 2 * sum(step.multiplications for step in steps)
        if not seconds:
            return ["0.000", "", ""]
        gflops = f"{flop_count / seconds / 1e9:.1f}" if flop_count else ""
        return [f"{seconds * 1e3:.3f}", f"{seconds / self.seconds:.1%}", gflops]


def profile_runner(runner: CompiledRunner | StagedRunner, inputs: Sequence[Any], run_count: int) -> Profile:
    """Times each stage by itself, on the values that it gets from `inputs`."""
    if isinstance(runner, CompiledRunner):
        return _profile_program(*runner.prepare_call(inputs), run_count)
    steps: list[StepProfile] = []

    def profile_stage(stage: Stage, arguments: list[Any]) -> None:
        if isinstance(stage.function, CompiledRunner):
            steps.extend(profile_runner(stage.function, arguments, run_count).steps)
        elif stage.node:
            steps.append(_profile_dynamic_node(stage.node, partial(stage.function, *arguments), arguments, run_count))

    runner.run_stages(inputs, profile_stage)
    return Profile(tuple(steps))


def _profile_dynamic_node(node: Node, call: BoundCall, inputs: Sequence[Any], run_count: int) -> StepProfile:
    outputs = call()
    return StepProfile(
        nodes=(node.name,),
        operators=(node.op,),
        kind=describe_operator(node),
        method=None,
        uses_numpy=True,
        input_shape=max((getattr(value, "shape", ()) for value in inputs), key=math.prod, default=()),
        output_shape=getattr(outputs[0], "shape", ()),
        multiplications=0,
        seconds=statistics.median(timeit.repeat(call, number=1, repeat=run_count)),
    )


def _profile_program(program: Program, inputs: Sequence[Array], run_count: int) -> Profile:
    """Times the steps within complete runs, so that each finds the caches as it does in a call of the network."""
    workspace = Workspace()
    method_names = {*list_methods("forward"), *list_methods("grad_input")}
    methods: list[str | None] = []
    timestamps: list[list[float]] = []

    def record_methods(calls: Sequence[BoundCall]) -> None:
        for call in calls:
            with _RECORDING_LOCK, record_paths() as paths:
                call()
            methods.append("+".join(sorted(paths & method_names)) or None)

    def record_timestamps(calls: Sequence[BoundCall]) -> None:
        run_timestamps = [time.perf_counter()]
        for call in calls:
            call()
            run_timestamps.append(time.perf_counter())
        timestamps.append(run_timestamps)

    workspace.run_program(program, inputs, record_methods)  # This run also packs the weights.
    for _ in range(run_count):
        workspace.run_program(program, inputs, record_timestamps)

    profiles: list[StepProfile] = []
    for node_names, group in groupby(range(len(program.steps)), key=lambda index: program.steps[index].node_names):
        nodes = [program.nodes[name] for name in node_names]
        indices = list(group)
        # A node may have further steps, such as a copy of its input.
        main_index = next((index for index in indices if methods[index]), indices[0])
        for index in indices:
            seconds = statistics.median(run[index + 1] - run[index] for run in timestamps)
            profile = _make_step_profile(program.steps[index], nodes, methods[index], seconds)
            profiles.append(profile if index == main_index else profile._replace(multiplications=0))
    return Profile(tuple(profiles))


def _make_step_profile(step: Step, nodes: Sequence[NodeInfo], method: str | None, seconds: float) -> StepProfile:
    return StepProfile(
        nodes=step.node_names,
        operators=tuple(node.op for node in nodes),
        kind=max(nodes, key=lambda node: node.multiplication_count).kind if nodes else "Output copy",
        method=method,
        uses_numpy=step.kind is not StepKind.CORE,
        input_shape=nodes[0].input_shape if nodes else step.tensors[0].shape,
        output_shape=nodes[-1].output_shape if nodes else step.tensors[0].shape,
        multiplications=sum(node.multiplication_count for node in nodes),
        seconds=seconds,
    )


def _describe_step(step: StepProfile) -> list[str]:
    name = step.nodes[0] if step.nodes else ""
    if len(name) > _MAX_NAME_LENGTH:
        name = "..." + name[3 - _MAX_NAME_LENGTH :]
    method = "NumPy" if step.uses_numpy else step.method or ""
    return [name, "+".join(step.operators) or step.kind, method, str(step.input_shape), str(step.output_shape)]
