"""A type checker infers the results of the public functions, and rejects invalid options."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import pyconv

USER_CODE = Path(__file__).with_name("typed_user_code.py")
# Analyzing the optional dependencies would take most of the time.
MYPY_CONFIG = """
[mypy]
[mypy-dask.*,huggingface_hub.*,onnx.*,scipy.*,torch.*]
follow_imports = skip
follow_imports_for_stubs = true
"""


def test_user_code_passes_mypy(tmp_path):
    pytest.importorskip("mypy")
    # mypy cannot follow an editable install's import hook. It treats PYTHONPATH entries as installed packages, so it
    # requires py.typed and reports no errors inside them.
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "pyconv").symlink_to(Path(pyconv.__file__).parent)
    (tmp_path / "mypy.ini").write_text(MYPY_CONFIG)
    result = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "--config-file=mypy.ini", str(USER_CODE)],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path / "site")},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
