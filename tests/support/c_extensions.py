"""Compiles and loads C extensions that use pyconv's C interface."""

import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import pyconv

INCLUDE_DIRECTORY = Path(pyconv.get_include())
WARNING_FLAGS = ["-Wall", "-Wextra", "-Wpedantic", "-Wno-missing-field-initializers", "-Werror"]


def run_compiler(*arguments, include_directory=INCLUDE_DIRECTORY, compiler_variable="CC"):
    """Skips the test if the compiler that `compiler_variable` ("CC" or "CXX") names is not installed."""
    compiler = shlex.split(os.environ.get(compiler_variable) or sysconfig.get_config_var(compiler_variable))[0]
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    include_flags = ["-I", include_directory, "-isystem", sysconfig.get_path("include")]
    subprocess.run([compiler, *WARNING_FLAGS, *include_flags, *arguments], check=True)


def build_extension(output_directory, name, sources, include_directory=INCLUDE_DIRECTORY):
    flags = ["-shared", "-fPIC"]
    if sys.platform == "darwin":
        flags += ["-undefined", "dynamic_lookup"]
    run_compiler(*flags, *sources, "-o", output_directory / f"{name}.so", include_directory=include_directory)


def load_extension(directory, name):
    spec = importlib.util.spec_from_file_location(name, next(directory.glob(f"{name}*.so")))
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
