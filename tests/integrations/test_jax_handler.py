"""The XLA FFI handler of `pyconv.jax` reports an invalid call or an unsupported ABI as an error."""

import ctypes
from unittest import mock

import numpy as np
import pytest

from pyconv import _pyconv

from support.jax_backend import backend, convolve, jax

X = np.ones((1, 5, 5, 2), "f4")
WEIGHT = np.ones((3, 3, 2, 2), "f4")


def call_with_changes(*arguments, **changed_attributes):
    """Runs the custom call of `convolve(X, WEIGHT)` on `arguments`. An attribute's change is a function of it."""
    rule = mock.Mock(wraps=jax.ffi.ffi_lowering(backend._custom_call.TARGET_NAME))
    with mock.patch.object(jax.ffi, "ffi_lowering", return_value=rule), backend.enabled():
        jax.jit(convolve).lower(X, WEIGHT)
    attributes = rule.call_args.kwargs
    attributes |= {name: change(attributes[name]) for name, change in changed_attributes.items()}
    return jax.ffi.ffi_call(backend._custom_call.TARGET_NAME, X)(*arguments, **attributes).block_until_ready()


@pytest.mark.parametrize(
    ("arguments", "changes", "message"),
    [
        ((X,), {}, "has 1 inputs and 1 results, expected 2 and 1"),
        ((X[:, :4], WEIGHT), {}, "dtype or size of buffer 0 does not match"),
        ((X, WEIGHT.astype("i4")), {}, "dtype or size of buffer 1 does not match"),
        ((X, WEIGHT), {"windows": lambda values: values[1:]}, "attribute 'windows' of 15 int64 values"),
        ((X, WEIGHT), {"layouts": lambda values: values.astype("i4")}, "attribute 'layouts' of 33 int64 values"),
        ((X, WEIGHT), {"windows": np.negative}, "INVALID_ARGUMENT: pyconv"),
        ((X, WEIGHT), {"options": lambda values: np.r_[3, values[1:]]}, "INVALID_ARGUMENT: pyconv"),
    ],
)
def test_invalid_call_raises_and_is_not_counted(arguments, changes, message):
    backend.reset_stats()
    with pytest.raises(jax.errors.JaxRuntimeError, match=message):
        call_with_changes(*arguments, **changes)
    assert call_with_changes(X, WEIGHT)[0, 2, 2, 0] == 18
    assert backend.stats()["handled"] == {"forward": 1}


@pytest.mark.parametrize(
    ("version", "frame_size", "expected_message"),
    [
        ((1, 6), 168, "version 1.6, expected 0.6 or a later minor version"),
        ((0, 5), 168, "version 0.5, expected 0.6 or a later minor version"),
        ((0, 7), 160, "struct_size 160 and 120, expected at least 168 and 120"),
    ],
)
def test_unsupported_abi_returns_error(version, frame_size, expected_message):
    messages = []

    @ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.POINTER(ctypes.c_char_p))
    def create_error(arguments):
        messages.append(arguments[2].decode())
        return 1

    # The leading fields of XLA_FFI_Api and XLA_FFI_CallFrame, as 64-bit words.
    version_word = np.array(version, "i4").view("u8")[0]
    api = np.array([120, 0, 24, 0, version_word, 0, ctypes.cast(create_error, ctypes.c_void_p).value], "u8")
    frame = np.array([frame_size, 0, api.ctypes.data], "u8")
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    handler = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(get_pointer(_pyconv.create_xla_handler(), None))
    assert handler(frame.ctypes.data) == 1
    assert expected_message in messages[0]
