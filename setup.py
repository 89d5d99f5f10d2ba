"""Builds the extension. csrc/kernels and csrc/ops are compiled once for each instruction set and each type."""

import os
import platform
import re
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from glob import glob
from itertools import product

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import PlatformError

INCLUDES = ["csrc", "pyconv/include"]

with open("csrc/flags.mk") as file:
    SETTINGS = {name: words.split() for name, words in re.findall(r"^([\w/]+) = (.*)", file.read(), re.MULTILINE)}
# No exception passes through the C, so unwind tables would only enlarge the wheel.
SIZE_FLAGS = ["-g0", "-fno-asynchronous-unwind-tables"]


def list_units() -> list[tuple[str, str, list[str]]]:
    """Each source with its object directory and its flags."""
    isas = [*SETTINGS.get(f"ISAS_{platform.machine()}", []), "portable"]
    targets = [*product(isas, SETTINGS["VECTOR_TYPES"]), *product(["portable"], SETTINGS["SCALAR_TYPES"])]
    builds = [("shared", SETTINGS["SHARED_DIRECTORIES"], [])]
    for isa, dtype in targets:
        flags = [*SETTINGS.get(f"FLAGS_{isa}", []), f"-DPC_ISA={isa}", f"-DPC_TYPE={dtype}"]
        builds.append((f"{isa}_{dtype}", SETTINGS[f"DIRECTORIES_{dtype}"], flags))
    return [
        (source, name, [*SIZE_FLAGS, *SETTINGS["FLAGS"], *SETTINGS.get(f"FLAGS_{directory}", []), *flags])
        for name, directories, flags in builds
        for directory in directories
        for source in sorted(glob(f"csrc/{directory}/*.c"))
    ]


class BuildExtension(build_ext):
    def build_extension(self, extension: Extension) -> None:
        if self.compiler.compiler_type != "unix":
            raise PlatformError("pyconv builds with GCC or Clang, on Linux or macOS")
        if sys.platform == "darwin" and "universal" in sysconfig.get_platform():
            # Each unit's flags suit one architecture, so a universal Python gets an extension for this machine's.
            os.environ.setdefault("ARCHFLAGS", f"-arch {platform.machine()}")
            for command in (self.compiler.compiler_so, self.compiler.linker_so):
                while "-arch" in command:
                    del command[command.index("-arch") : command.index("-arch") + 2]

        def compile_unit(source: str, directory: str, flags: list[str]) -> str:
            output = os.path.join(self.build_temp, directory)
            return self.compiler.compile([source], output, include_dirs=INCLUDES, extra_postargs=flags)[0]

        with ThreadPoolExecutor(os.process_cpu_count()) as pool:
            extension.extra_objects = list(pool.map(compile_unit, *zip(*list_units(), strict=True)))
        super().build_extension(extension)


extension = Extension(
    "pyconv._pyconv",
    ["pyconv/_pyconv.pyx", *sorted(glob("pyconv/_binding/*.c"))],
    include_dirs=[*INCLUDES, "pyconv/_binding", numpy.get_include()],
    depends=[*glob("csrc/**/*.*", recursive=True), *glob("pyconv/*/*.h")],
    extra_compile_args=["-O2", "-g0"],
    extra_link_args=["-pthread"],
    libraries=["m"],
)
setup(ext_modules=cythonize([extension], build_dir="build"), cmdclass={"build_ext": BuildExtension})
