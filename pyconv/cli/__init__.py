"""The `pyconv` command.

Each group of commands is a module with `register(subparsers)`, which adds its parsers and sets each one's handler with
`set_defaults(run=handler)`. A handler takes the parsed arguments, and returns an exit status or None. Optional
packages are imported only inside handlers, so that `pyconv --help` works without any extra.
"""

import argparse
import importlib
import sys
from collections.abc import Sequence

import pyconv

_COMMAND_MODULES = ("info", "filter", "networks", "bench")  # In the order of `pyconv --help`.

# Raised for invalid input or a missing resource. Any other exception is a bug, and keeps its traceback.
_USER_ERRORS = (ValueError, TypeError, OSError, ImportError, MemoryError)
_INTERRUPTED_STATUS = 130  # 128 + SIGINT, as shells report it.


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command in `argv`, by default the process's arguments, and returns its exit status."""
    parser = argparse.ArgumentParser(prog="pyconv", description="Fast convolution and image filters on the CPU.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {pyconv.__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module_name in _COMMAND_MODULES:
        importlib.import_module(f"{__name__}.{module_name}").register(subparsers)
    args = parser.parse_args(argv)
    try:
        return args.run(args) or 0
    except _USER_ERRORS as error:
        print(f"pyconv: error: {_format_error(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED_STATUS


def _format_error(error: Exception) -> str:
    """Returns the message on one line."""
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}"
    return " ".join(str(error).split()) or type(error).__name__
