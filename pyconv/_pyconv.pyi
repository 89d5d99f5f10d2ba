from collections.abc import Callable, Sequence
from types import CapsuleType
from typing import Any, Literal, Never, Self, final, overload

import numpy as np
from numpy.typing import NDArray
from typing_extensions import disjoint_base

_Array = NDArray[Any]
_Windows = Sequence[tuple[int, int, int, int, int]]
_Taps = tuple[_Array, _Array | None]

INVALID_ARGUMENTS: str
NO_STORAGE: str
function_table: CapsuleType
__test__: dict[str, str]  # Cython adds it

def as_array(value: object, name: str) -> _Array: ...
def may_overlap(a: _Array | None, b: _Array | None) -> bool: ...
def zero_negligible_weights(kernel: _Array, /) -> tuple[_Array, int]: ...
def sum_magnitudes(kernel: _Array, /) -> float: ...
def needs_float64_sums(kernel: _Array, /) -> bool: ...
def to_integer_multiples(kernel: _Array, /) -> tuple[_Array, float] | None: ...
def compute_gaussian_taps(variance: float, exponent_scale: float, order: int, radius: int, /) -> _Array: ...
def get_isa_names() -> list[str]: ...
def get_isa() -> str: ...
def set_isa(name: str) -> None: ...
def spin_arithmetic(dtype: np.dtype[Any], iteration_count: int) -> float: ...
def get_num_threads() -> int: ...
def set_num_threads(thread_count: int) -> None: ...
def swap_thread_override(thread_count: int, gomp_parallel: int) -> tuple[int, int]: ...
def list_methods(operation: str) -> list[str]: ...
def get_forced_methods() -> dict[str, str]: ...
def set_forced_method(operation: str, name: str | None) -> None: ...
def swap_recorded_paths(paths: set[str] | None) -> set[str] | None: ...
def swap_recorded_blocks(blocks: list[tuple[int, int, int, int, int]] | None) -> list[Any] | None: ...
def compute_elementwise(
    formula: int, *inputs: _Array, activation: ActivationDescriptor | None = None, out: _Array
) -> None: ...
def compute_layer_norm(
    x: _Array,
    scale: _Array,
    bias: _Array,
    epsilon: float,
    *,
    activation: ActivationDescriptor | None = None,
    out: _Array,
) -> None: ...
def compute_group_statistics(
    x: _Array, scale: _Array, bias: _Array, epsilon: float, group_count: int, *, out: _Array
) -> None: ...
def compute_batch_norm(
    x: _Array,
    scale: _Array | None,
    bias: _Array | None,
    running_mean: _Array | None,
    running_variance: _Array | None,
    out: _Array,
    mean: _Array | None,
    inverse_deviation: _Array | None,
    is_training: bool,
    momentum: float,
    epsilon: float,
    /,
) -> None: ...
def compute_batch_norm_gradient(
    grad_y: _Array,
    x: _Array,
    scale: _Array | None,
    running_mean: _Array | None,
    running_variance: _Array | None,
    mean: _Array | None,
    inverse_deviation: _Array | None,
    grad_x: _Array | None,
    grad_scale: _Array | None,
    grad_bias: _Array | None,
    is_training: bool,
    epsilon: float,
    /,
) -> None: ...
def compute_softmax(x: _Array, is_log: bool, *, out: _Array) -> None: ...
def compute_resize(x: _Array, vertical_taps: _Taps, horizontal_taps: _Taps, *, out: _Array) -> None: ...

@disjoint_base
class PlanCache[Plan]:
    def __init__(self, planner: Callable[..., Plan], *, array_count: int) -> None: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Plan: ...

@final
class SizeClassCache[Plan](PlanCache[Plan]):
    def __init__(self, planner: Callable[..., Plan], *, array_count: int, has_output: bool = True) -> None: ...

@final
class RankCache[Plan](PlanCache[Plan]):
    def __init__(
        self,
        planner: Callable[..., Callable[[_Array, _Array], Plan | None] | None],
        *,
        array_count: int,
        fallback: Callable[..., Plan],
    ) -> None: ...

class SizeClassSample(np.ndarray[Any, Any]): ...

def count_outputs(image: _Array, kernel: _Array, padding_factor: int) -> int: ...
def pack_taps(kernels: Sequence[_Array]) -> _Array: ...
def allocate_like(array: _Array) -> _Array: ...
def reverse_items(array: _Array) -> _Array: ...
def require_exact_layout(array: _Array) -> None: ...
def require_exact_size(array: _Array, size: int) -> None: ...

@final
class TensorDescriptor:
    def __new__(
        cls,
        *,
        axes: tuple[int, ...],
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        order: tuple[int, ...],
        broadcast_count: int = 1,
    ) -> Self: ...
    @property
    def axes(self) -> tuple[int, ...]: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def order(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def channels_last(self) -> bool: ...
    def allocate(self) -> _Array: ...

@final
class WeightCache: ...

@final
class ActivationDescriptor:
    def __new__(
        cls,
        kind: int,
        alpha: float = 0,
        beta: float = 0,
        *,
        slopes: _Array | None = None,
        precedes_residual: bool = False,
    ) -> Self: ...
    @property
    def kind(self) -> int: ...
    @property
    def alpha(self) -> float: ...
    @property
    def beta(self) -> float: ...
    @property
    def slopes(self) -> _Array | None: ...
    @property
    def precedes_residual(self) -> bool: ...
    def check_channel_count(self, channel_count: int) -> int: ...

@final
class ConvPlan:
    def __new__(
        cls,
        *,
        x: TensorDescriptor,
        weight: TensorDescriptor,
        y: TensorDescriptor,
        sample_x: _Array,
        sample_weight: _Array,
        windows: _Windows = (),
        groups: int = 1,
        padding_mode: int = 0,
        algorithm: int = 0,
        precision: int = 0,
        caches_weights: bool = False,
    ) -> Self: ...
    @property
    def x(self) -> TensorDescriptor: ...
    @property
    def weight(self) -> TensorDescriptor: ...
    @property
    def y(self) -> TensorDescriptor: ...
    def describe(self) -> tuple[int, str, int]: ...
    @property
    def applies_prologue(self) -> bool: ...
    def forward(
        self,
        x: _Array,
        weight: _Array,
        bias: _Array | None,
        residual: _Array | None,
        out: _Array | None,
        weight_cache: WeightCache | None = None,
        activation: ActivationDescriptor = ...,
        input_center: _Array | None = None,
        input_scale: _Array | None = None,
        input_shift: _Array | None = None,
        input_activation: ActivationDescriptor = ...,
    ) -> _Array: ...
    def grad_input(
        self,
        grad_y: _Array,
        weight: _Array,
        bias: _Array | None,
        residual: _Array | None,
        out: _Array | None,
        weight_cache: WeightCache | None = None,
        activation: ActivationDescriptor = ...,
    ) -> _Array: ...
    def grad_weight(self, grad_y: _Array, x: _Array, out: _Array | None) -> _Array: ...

@final
class BoundConv:
    def __new__(
        cls,
        plan: ConvPlan,
        x: _Array,
        weight: _Array,
        bias: _Array | None,
        residual: _Array | None,
        out: _Array,
        weight_cache: WeightCache | None,
        activation: ActivationDescriptor,
    ) -> Self: ...
    def __call__(self, *args: Never) -> None: ...

def run_calls(calls: tuple[Callable[[], object], ...]) -> None: ...

@final
class PoolPlan:
    def __new__(
        cls,
        *,
        x: TensorDescriptor,
        y: TensorDescriptor,
        indices: TensorDescriptor,
        reduction: int,
        windows: _Windows = (),
        count_padding: bool = False,
        power: float = 0,
    ) -> Self: ...
    @property
    def x(self) -> TensorDescriptor: ...
    @property
    def y(self) -> TensorDescriptor: ...
    @property
    def indices(self) -> TensorDescriptor: ...
    @overload
    def forward(
        self, x: _Array, out: _Array | None, return_indices: Literal[False] = False, out_indices: None = None
    ) -> _Array: ...
    @overload
    def forward(
        self, x: _Array, out: _Array | None, return_indices: Literal[True], out_indices: _Array | None = None
    ) -> tuple[_Array, _Array]: ...
    def grad(self, grad_y: _Array, indices: _Array | None, out: _Array | None) -> _Array: ...

@final
class FilterPlan:
    def __new__(
        cls, *, x: TensorDescriptor, y: TensorDescriptor, windows: _Windows, padding_mode: int, kind: int
    ) -> Self: ...
    @property
    def x(self) -> TensorDescriptor: ...
    @property
    def y(self) -> TensorDescriptor: ...
    def describe_result(self, x: _Array) -> TensorDescriptor: ...
    def forward(self, x: _Array, taps: _Array | None, out: _Array | None, divisor: float = 1.0) -> _Array: ...

@final
class OrderedSumPlan:
    def __new__(
        cls,
        padding: tuple[tuple[int, int], ...],
        order: int,
        padding_mode: int,
        fill_value: float,
        divisor: float,
        flip: bool,
    ) -> Self: ...
    def forward(self, x: _Array, kernel: _Array, out: _Array, /) -> None: ...

def run_ordered_passes(
    passes: list[tuple[int, tuple[int, int], int, _Array | None]] | list[Callable[[_Array, _Array], object]],
    fill_value: float,
    x: _Array,
    out: _Array,
    /,
) -> None: ...
def compute_output_shape(image: _Array, kernel: _Array, padding_factor: int, /) -> list[int]: ...
def correlate_dense(
    descriptor: TensorDescriptor, padding_mode: int, extra_before: bool, image: _Array, kernel: _Array, out: _Array, /
) -> None: ...

@final
class IndexedSumPlan:
    def __new__(
        cls,
        padding: tuple[tuple[int, int], ...],
        padding_mode: int,
        fill_value: _Array,
        dtype: np.dtype[Any],
        flip: bool,
    ) -> Self: ...
    def forward(self, image: _Array, kernel: _Array, /) -> _Array: ...

def has_torch_memory(tensor: object, item_bytes: int, /) -> bool: ...
def get_torch_gomp_parallel() -> int: ...
def set_torch_gomp_parallel(address: int, /) -> None: ...

@final
class TorchOperand:
    def __new__(
        cls,
        index: int,
        placeholder: _Array | None = None,
        *,
        extent: int = 0,
        is_written: bool = False,
        convert: Callable[[Any], Any] | None = None,
    ) -> Self: ...

@final
class TorchOutput:
    def __new__(cls, shape: tuple[int, ...], strides: tuple[int, ...], dtype: object) -> Self: ...

@final
class TorchKernel(PlanCache[Any]):
    handled_count: int
    def __init__(
        self,
        *args: Never,
        create_plan: Callable[[tuple[Any, ...]], tuple[Any, ...] | str | None],
        settings: tuple[Callable[[], bool], ...],
        fall_back: Callable[[tuple[Any, ...], str | None], Any],
    ) -> None: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

@final
class TorchAutogradKernel:
    def __init__(
        self,
        kernel: TorchKernel,
        *,
        dense_cpu_keys: int,
        differentiate: Callable[[Any, tuple[Any, ...]], Any],
        fall_back: Callable[[Any, tuple[Any, ...]], Any],
    ) -> None: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

def create_xla_handler() -> object: ...
def get_xla_run_counts() -> list[int]: ...
def reset_xla_run_counts() -> None: ...
def get_xla_instance_count() -> int: ...
def filter_phases(padding_mode: int, h: _Array, x: _Array, out: _Array, up: int, down: int, /) -> None: ...
def resample_rows(
    h: _Array, x: _Array, out: _Array, up: int, down: int, margin: int = 0, keeps_finite: bool = False
) -> None: ...
