"""SciPy's own tests pass on the drop-ins. `support.scipy_suite` selects them and lists the exemptions."""

import pickle
import re

import pytest

import pyconv.scipy

from support.subprocesses import run_python

pytest.importorskip("scipy")

EXPECTED_FALLBACK_REASONS = re.compile("footprint has false elements|floating-point input has an integer|longdouble")


@pytest.mark.parametrize("module_name", ["ndimage", "signal"])
def test_scipy_tests_pass_on_drop_ins(module_name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    process = run_python(
        f"""
        import pathlib, pickle, sys
        import pyconv.scipy
        from support.scipy_suite import run_suite

        status = run_suite({module_name!r})
        pathlib.Path("stats.pickle").write_bytes(pickle.dumps(pyconv.scipy.stats()))
        sys.exit(status)
        """,
        check=False,
    )
    assert process.returncode == 0, process.stdout + process.stderr

    stats = pickle.loads((tmp_path / "stats.pickle").read_bytes())
    names = [f"{module_name}.{name}" for name in getattr(pyconv.scipy, module_name).__all__]
    assert [name for name in names if not stats["handled"][name]] == []
    assert [(name, reason) for name, reason in stats["fallback"] if not EXPECTED_FALLBACK_REASONS.search(reason)] == []
