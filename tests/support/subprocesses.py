"""Runs Python code in a subprocess."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pyconv

from support.paths import TESTS_DIRECTORY


def run_python(code, *, check=True, **variables):
    """Runs `code` in a new interpreter that can import this pyconv and `support`.

    `variables` are added to the environment. No other PYCONV_* or OMP_* variable is inherited.
    """
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYCONV_", "OMP_"))}
    environment["PYTHONPATH"] = os.pathsep.join([str(Path(pyconv.__file__).parents[1]), str(TESTS_DIRECTORY)])
    command = [sys.executable, "-c", textwrap.dedent(code)]
    process = subprocess.run(command, env=environment | variables, capture_output=True, text=True, timeout=600)
    assert not check or process.returncode == 0, process.stderr
    return process
