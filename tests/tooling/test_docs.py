"""Runs each documentation page's Python blocks, in order, in one namespace and an empty directory. Checks its links."""

import re

import pytest

from support.paths import REPOSITORY_ROOT
from support.subprocesses import run_python

PAGES = [*sorted(REPOSITORY_ROOT.glob("*.md")), *sorted(REPOSITORY_ROOT.glob("docs/*.md"))]
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
RELATIVE_LINK = re.compile(r"\]\(([^):#]+)(?:#[^)]*)?\)")


def extract_examples(text):
    """Replaces the prose with blank lines, so that a traceback has the page's line numbers."""
    code = ""
    for block in PYTHON_BLOCK.finditer(text):
        code += "\n" * (text.count("\n", 0, block.start(1)) - code.count("\n")) + block[1]
    return code


@pytest.mark.parametrize(
    "page", [page for page in PAGES if PYTHON_BLOCK.search(page.read_text("utf-8"))], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    script = tmp_path / f"{page.stem}_examples.py"
    script.write_text(extract_examples(page.read_text("utf-8")), "utf-8")
    monkeypatch.chdir(tmp_path)
    # Each page gets its own interpreter, because examples change settings and enable backends.
    process = run_python(f"import runpy; runpy.run_path({script.name!r}, run_name='__main__')", check=False)
    missing_module = re.search(r"ModuleNotFoundError: No module named '(?!pyconv)(.+)'", process.stderr)
    if process.returncode and missing_module:
        pytest.skip(f"needs {missing_module[1]}")
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text("utf-8"), flags=re.DOTALL)
    assert [target for target in RELATIVE_LINK.findall(prose) if not (page.parent / target).exists()] == []
