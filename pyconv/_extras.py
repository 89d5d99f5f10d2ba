"""Optional dependencies."""

import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

_DISTRIBUTION_NAME = "pyconv-kernels"


@contextmanager
def needs_extra(*extras: str) -> Iterator[None]:
    """Wraps the imports of an optional feature, so that a ModuleNotFoundError has the command that installs them."""
    try:
        yield
    except ModuleNotFoundError as error:
        names = " and ".join(f"{extra!r} extra" for extra in extras)
        raise ModuleNotFoundError(
            f"{error.name!r} is not installed. This feature needs pyconv's {names}: {_format_install_command(extras)}",
            name=error.name,
        ) from error


def _format_install_command(extras: Sequence[str]) -> str:
    """Names the packages, as `pip install "pyconv-kernels[extra]"` would look for the distribution on an index."""
    from importlib import metadata  # Slow to import.

    try:
        requirements = metadata.requires(_DISTRIBUTION_NAME) or []
    except metadata.PackageNotFoundError:
        requirements = []
    markers = [f'extra == "{extra}"' for extra in extras]
    parsed = (requirement.partition(";") for requirement in requirements)
    packages = [package for package, _, marker in parsed if marker.strip() in markers]
    checkout_arguments = ["-e", f"{Path(__file__).parents[1]}[{','.join(extras)}]"]  # For a checkout without metadata.
    return shlex.join([sys.executable, "-m", "pip", "install", *(packages or checkout_arguments)])
