"""Importing pyconv from a checkout whose C extension is not built."""

import shutil
import subprocess
import sys
from pathlib import Path

import pyconv


def test_import_error_gives_build_command(tmp_path):
    shutil.copytree(Path(pyconv.__file__).parent, tmp_path / "pyconv", ignore=shutil.ignore_patterns("*.so"))
    # Without site-packages, since an editable install there would supply its own extension.
    command = [sys.executable, "-S", "-E", "-c", "import pyconv"]
    error = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr.splitlines()[-1]
    assert error.startswith("ImportError")
    assert f"{tmp_path.resolve()}, whose C extension is not built. Run `pip install -e .`" in error
