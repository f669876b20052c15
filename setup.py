"""Builds every ``pyx/eager/**/*.pyx`` into the extension module of the same dotted name.

``EAGER_CFLAGS`` come last on the compiler's command line, so ``EAGER_CFLAGS=-O0`` gives the quickest build.
"""

import gc
import os
import subprocess
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

SOURCES = Path("pyx")
HEADERS = SOURCES / "eager" / "_core"
JOBS = int(os.environ.get("EAGER_BUILD_JOBS") or os.cpu_count() or 1)

# Dropping errno and trap semantics lets sqrt and selects vectorise; neither changes a result.
FLAGS = ["-g0", "-fno-strict-aliasing", "-fno-math-errno", "-fno-trapping-math", "-pthread"]
# Inlined, the memset that clears each new object becomes a string instruction that is slow to start.
FLAGS += ["-fno-builtin-memset", "-fno-plt", "-Wno-unused-const-variable"]
# Integer arithmetic wraps, as NumPy's does. Python's own flags say so too, but CFLAGS replaces those.
FLAGS += ["-fwrapv"]
OVERRIDES = os.environ.get("EAGER_CFLAGS", "").split()
HOT_LOOPS = """arithmetic contraction division entropy gufunc index infinities loops lrn mask matmul matrix_loops moves
pooling program random reduce roots scan softmax sort special squares standardizing thin""".split()
# Each small operation passes through these.
HOT_CALLS = """assign cell dispatch functions indexing launch layout memory path pointwise slabs slopes storage tape
tensor value""".split()
# A short loop that straddles two lines of the instruction cache can take a fifth longer.
HOT = ["-O3", "-falign-loops=64"]

# The other modules mostly call Python's API. For them these passes of GCC's do what -O2 would, in half the time.
GCC_GLUE = ["-O1", "-finline-small-functions", "-foptimize-sibling-calls", "-freorder-blocks-algorithm=stc"]
GCC_GLUE += ["-freorder-blocks-and-partition", "-freorder-functions", "-falign-functions", "-fpeephole2"]
# A module's set-up runs once, and tracing warnings through macros takes a third of the parser's time.
GCC_FLAGS = ['-DCYTHON_SMALL_CODE=__attribute__((cold, optimize("Og")))', "-ftrack-macro-expansion=0"]
GCC_FLAGS += ["-Wno-misleading-indentation"]
# Selects must stay selects to become vectors, and the long chains of neighbouring vectors must be interleaved.
GCC_SPECIAL = ["-fno-thread-jumps", "-fschedule-insns", "-fsched-pressure"]

gc.set_threshold(100_000)  # Cython would spend a quarter of its time collecting


def extension(source: Path) -> Extension:
    return Extension(
        ".".join(source.relative_to(SOURCES).with_suffix("").parts),
        [str(source)],
        include_dirs=[numpy.get_include(), str(HEADERS), str(source.parent)],
        define_macros=[
            ("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"),
            ("NPY_TARGET_VERSION", "NPY_2_0_API_VERSION"),
        ],
        depends=[str(path) for folder in {source.parent, HEADERS} for path in folder.glob("*.h")],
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

    def build_extensions(self) -> None:
        is_gcc = "Free Software" in subprocess.check_output([*self.compiler.compiler_so, "--version"], text=True)
        for each in self.extensions:
            name = each.name.rpartition(".")[2]
            level = HOT if name in HOT_LOOPS else GCC_GLUE if is_gcc and name not in HOT_CALLS else ["-O2"]
            level = level + GCC_SPECIAL if is_gcc and name in ("softmax", "special") else level
            each.extra_compile_args = [*level, *FLAGS, *GCC_FLAGS * is_gcc, *OVERRIDES]
        # setuptools compares only the times of files.
        flags, last = repr([HOT, GCC_GLUE, GCC_FLAGS, FLAGS, OVERRIDES]), Path(self.build_lib + ".flags")
        if not last.exists() or last.read_text() != flags:
            last.parent.mkdir(parents=True, exist_ok=True)
            last.write_text(flags)
        for each in self.extensions:
            each.depends.append(str(last))
        super().build_extensions()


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
