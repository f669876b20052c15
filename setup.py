"""Builds every ``pyx/eager/**/*.pyx`` into the extension module of the same dotted name."""

import os
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

SOURCES = Path("pyx")
JOBS = int(os.environ.get("EAGER_BUILD_JOBS") or os.cpu_count() or 1)

# Dropping errno and trap semantics lets sqrt and selects vectorise; neither changes a result.
FLAGS = ["-g0", "-fno-strict-aliasing", "-fno-math-errno", "-fno-trapping-math", "-pthread"]
# Inlined, the memset that clears each new object becomes a string instruction that is slow to start.
FLAGS += ["-fno-builtin-memset", "-fno-plt", "-Wno-unused-const-variable"]
# Integer arithmetic wraps, as NumPy's does. Python's own flags say so too, but CFLAGS replaces those.
FLAGS += ["-fwrapv"]
# Unlike CFLAGS these come last, so they can change the optimization level.
OVERRIDES = os.environ.get("EAGER_CFLAGS", "").split()
HOT_LOOPS = {"loops", "program", "arithmetic", "entropy", "reduce", "index", "lrn", "matmul", "pooling", "random"}
HOT_LOOPS |= {"division", "gufunc", "mask", "matrix_loops", "moves", "scan", "sort", "squares"}


def extension(source: Path) -> Extension:
    return Extension(
        ".".join(source.relative_to(SOURCES).with_suffix("").parts),
        [str(source)],
        include_dirs=[numpy.get_include(), str(SOURCES / "eager" / "_core")],
        define_macros=[
            ("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"),
            ("NPY_TARGET_VERSION", "NPY_2_0_API_VERSION"),
        ],
        # Cython misses a module that is cimported as `from package cimport module`.
        depends=[str(path) for kind in ("*.h", "*.pxd") for path in SOURCES.rglob(kind)],
        extra_compile_args=["-O3" if source.stem in HOT_LOOPS else "-O2", *FLAGS, *OVERRIDES],
        extra_link_args=["-pthread", *OVERRIDES],
    )


class BuildExtensions(build_ext):
    def run(self) -> None:
        # An editable install would compile in a temporary folder, and the next `make build` all over again.
        usual, self.build_lib = self.build_lib, "build/inplace" if self.inplace else self.build_lib
        try:
            super().run()
        finally:
            self.build_lib = usual


if __name__ == "__main__":
    setup(
        ext_modules=cythonize(
            [extension(source) for source in sorted(SOURCES.rglob("*.pyx"))],
            include_path=[str(SOURCES)],
            build_dir="build/cython",
            nthreads=JOBS,
            compiler_directives={
                "language_level": 3,
                "auto_pickle": False,
                "binding": False,
                "cdivision": True,
                "embedsignature": True,
                "embedsignature.format": "clinic",
            },
        ),
        cmdclass={"build_ext": BuildExtensions},
        options={"build_ext": {"parallel": JOBS}},
    )
