"""Builds the two example extensions: `python setup.py build_ext --inplace`. Neither links against pyconv."""

from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

import pyconv

extensions = [
    Extension("box_sum", ["box_sum.c"], include_dirs=[pyconv.get_include()]),
    Extension("correlate", ["correlate.pyx"], include_dirs=[pyconv.get_include()]),
]
# Cython looks for pyconv/capi.pxd on sys.path, which misses an editable install.
setup(ext_modules=cythonize(extensions, build_dir="build", include_path=[str(Path(pyconv.__file__).parents[1])]))
