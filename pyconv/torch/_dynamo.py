"""Hides the backend's Python code from `torch.compile`."""

from collections.abc import Callable
from types import FunctionType

from torch._C._dynamo import eval_frame

_SKIP_RECURSIVELY = eval_frame._FrameExecStrategy(eval_frame._FrameAction.SKIP, eval_frame._FrameAction.SKIP)


def exclude_from_dynamo[Function: Callable[..., object]](function: Function) -> Function:
    """Stops `torch.compile` from tracing a function that a kernel runs between two graphs as if it were user code.

    This has the effect of `torch.compiler.disable`, without importing the compiler and without per-call overhead.
    `function` is either a plain Python function or compiled code, which has no frame to trace.
    """
    if isinstance(function, FunctionType):
        eval_frame.set_code_exec_strategy(function.__code__, _SKIP_RECURSIVELY)
    return function
