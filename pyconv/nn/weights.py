"""Weight sources: a .safetensors file, the Hugging Face hub, a mapping, or a random generator."""

import errno
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pyconv._extras import needs_extra
from pyconv._pyconv import as_array
from pyconv.nn.graph import Array, Shape, widen_custom_float

# Not a `type` statement, so that it remains a union at run time.
WeightSource = str | os.PathLike[str] | Mapping[str, ArrayLike] | None

_SOURCES = 'expected None for random weights, a .safetensors path, "hf:owner/name" for the hub, or a mapping'
_NUMPY_SAFETENSORS_DTYPES = {"BOOL", "F16", "F32", "F64", "I8", "I16", "I32", "I64", "U8", "U16", "U32", "U64"}


def download(repository: str, filename: str) -> str:
    """Downloads a file from the Hugging Face hub into its client's cache. Requires the `hub` extra.

    Args:
        repository: The repository, as "owner/name".
        filename: The file's path in the repository.

    Returns:
        The local path.

    Raises:
        OSError: The download failed.

    Example:
        >>> path = nn.download("timm/resnet18.a1_in1k", "model.safetensors")  # doctest: +SKIP
    """
    with needs_extra("hub"):
        from huggingface_hub import hf_hub_download

    try:
        return hf_hub_download(repository, filename)
    except Exception as error:  # The client's exceptions have no common base class.
        raise OSError(f"cannot download {filename} of {repository!r} from the Hugging Face hub: {error}") from error


class Weights:
    """The weights for one call of `nn.build`. Each is taken once, so leftovers reveal another network's weights.

    Create one to inspect or rename the weights, in its `arrays` dictionary, before the network is built.

    Args:
        source: None for random weights, a .safetensors path, "hf:owner/name" for that repository's model.safetensors
            on the Hugging Face hub, or a mapping from names to arrays, which are copied.
        seed: The seed of random weights.

    Example:
        >>> weights = nn.Weights({"kernel": np.ones((2, 3))})
        >>> weights.arrays["weight"] = weights.arrays.pop("kernel")
        >>> nn.build(nn.Dense(3, 2, bias=False), weights).parameter_count
        6
    """

    def __init__(self, source: WeightSource = None, seed: int = 0) -> None:
        self._random = np.random.default_rng(seed) if source is None else None
        self._origin = "the given mapping" if isinstance(source, Mapping) else str(source)
        self.arrays: dict[str, Array] = {}
        if isinstance(source, Mapping):
            self.arrays = {name: _copy_as_float32(value, name) for name, value in source.items()}
        elif isinstance(source, str) and source.startswith("hf:"):
            self.arrays = _read_safetensors(download(source.removeprefix("hf:"), "model.safetensors"))
        elif isinstance(source, str | bytes | os.PathLike):
            if not os.path.exists(source):
                raise FileNotFoundError(errno.ENOENT, f"no such weights file; {_SOURCES}", source)
            self.arrays = _read_safetensors(os.fspath(source))
        elif source is not None:
            raise TypeError(f"weights has type {type(source).__name__}; {_SOURCES}")

    def get_shape(self, name: str) -> Shape:
        """Returns the shape of the weight `name`, or () if it is absent or was already taken."""
        return self.arrays[name].shape if name in self.arrays else ()

    def take_weight(self, name: str, shape: Shape, *, mean: float, spread: float) -> Array:
        """Removes and returns the weight `name`, as float32. A random weight is uniform in `mean ± spread`."""
        if self._random:
            array = self._random.random(shape, np.float32)
            array *= 2 * spread
            array += mean - spread
            return array
        if name not in self.arrays:
            raise ValueError(f"the weight {name!r} is missing from {self._origin}")
        actual_shape = self.get_shape(name)
        if actual_shape != shape:
            raise ValueError(f"the weight {name!r} must have shape {shape}, but has {actual_shape} in {self._origin}")
        return self.arrays.pop(name).astype(np.float32, copy=False)

    def validate_all_taken(self) -> None:
        """Raises `ValueError` if any weight remains, other than PyTorch's `num_batches_tracked` counters."""
        if unused := sorted(name for name in self.arrays if not name.endswith("num_batches_tracked")):
            raise ValueError(
                f"{len(unused)} weights of {self._origin} are unused, such as {unused[0]!r}; "
                "they may belong to another architecture"
            )


def _copy_as_float32(value: Any, name: str) -> Array:
    """Also converts floats that NumPy lacks, such as the bfloat16 of PyTorch and of ml_dtypes."""
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor) and value.is_floating_point():
        value = value.detach().float()
    elif hasattr(value, "__array__"):
        value = widen_custom_float(np.asanyarray(value))
    array: Array = as_array(value, name).astype(np.float32)
    return array


def _read_safetensors(path: str) -> dict[str, Array]:
    with needs_extra("hub"):
        from safetensors import SafetensorError, deserialize, safe_open

    arrays = {}
    has_bfloat16 = False
    try:
        with safe_open(path, framework="numpy") as file:
            for name in file.offset_keys():
                dtype = file.get_slice(name).get_dtype()
                if dtype in _NUMPY_SAFETENSORS_DTYPES:
                    arrays[name] = file.get_tensor(name)
                elif dtype == "BF16":
                    has_bfloat16 = True
                else:
                    raise ValueError(
                        f"the weight {name!r} has dtype {dtype} in {path}, expected BF16, F16, F32, F64 or an integer"
                    )
        if has_bfloat16:  # Only `deserialize` returns raw bytes. It copies the file, so other dtypes avoid it.
            for name, tensor in deserialize(Path(path).read_bytes()):  # type: ignore[no-untyped-call]
                if tensor["dtype"] == "BF16":
                    arrays[name] = _decode_bfloat16(tensor["data"]).reshape(tensor["shape"])
    except SafetensorError as error:
        raise ValueError(
            f"{path} is damaged, or is not a .safetensors file (pickles are never read): {error}"
        ) from error
    return arrays


def _decode_bfloat16(data: bytes) -> Array:
    """A bfloat16 is the upper half of a float32."""
    return (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view(np.float32)
