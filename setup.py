"""Builds every ``pyx/eager/**/*.pyx`` into the extension module of the same dotted name.

``EAGER_CFLAGS`` come last on the compiler's command line, so ``EAGER_CFLAGS=-O0`` gives the quickest build.
"""

import copy
import gc
import os
import platform
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext
from setuptools.modified import newer_group

SOURCES = Path("pyx")
HEADERS = SOURCES / "eager" / "_core"
KERNELS = "eager.backends.opencl.kernels"  # where a wheel installs opencl/
JOBS = int(os.environ.get("EAGER_BUILD_JOBS") or os.cpu_count() or 1)

# Dropping errno and trap semantics lets sqrt and selects vectorise; neither changes a result.
FLAGS = ["-g0", "-fno-strict-aliasing", "-fno-math-errno", "-fno-trapping-math", "-pthread"]
# Inlined, the memset that clears each new object becomes a string instruction that is slow to start.
FLAGS += ["-fno-builtin-memset", "-fno-plt", "-Wno-unused-const-variable"]
# Integer arithmetic wraps, as NumPy's does. Python's own flags say so too, but CFLAGS replaces those.
FLAGS += ["-fwrapv", "-fsigned-char"]  # the second makes `char` mean on Arm what it does on x86-64
if sys.version_info >= (3, 12):
    FLAGS += ["-include", str(HEADERS / "tracebacks.h")]
OVERRIDES = os.environ.get("EAGER_CFLAGS", "").split()
HOT_LOOPS = """arithmetic contraction division entropy gufunc index infinities loops lrn mask matmul matrix_loops moves
pooling random reduce roots routine scan softmax sort special squares standardizing thin""".split()
# Each small operation passes through these.
HOT_CALLS = """assign dispatch functions indexing launch layout memory path pointwise ref slabs slopes storage tape
tensor value""".split()
# A short loop that straddles two lines of the instruction cache can take a fifth longer.
HOT = ["-O3", "-falign-loops=64"]
ON_VECTORS = ["contraction", "thin"]  # they include vectors.h
# Where `platform.h` cannot clone a function, its module is compiled for each of these.
INSTRUCTION_SETS = {
    "sse2": [],
    "avx2": ["-mavx2", "-mfma", "-mbmi", "-mbmi2"],
    "avx512": ["-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mfma", "-mbmi", "-mbmi2"],
}

# The other modules mostly call Python's API. For them these passes of GCC's do what -O2 would, in half the time.
GCC_GLUE = ["-O1", "-finline-small-functions", "-foptimize-sibling-calls", "-freorder-blocks-algorithm=stc"]
GCC_GLUE += ["-freorder-blocks-and-partition", "-freorder-functions", "-falign-functions", "-fpeephole2"]
# A module's set-up runs once, and tracing warnings through macros takes a third of the parser's time.
GCC_FLAGS = ['-DCYTHON_SMALL_CODE=__attribute__((cold, optimize("Og")))', "-ftrack-macro-expansion=0"]
GCC_FLAGS += ["-Wno-misleading-indentation"]
# Selects must stay selects to become vectors, and the long chains of neighbouring vectors must be interleaved.
GCC_SPECIAL = ["-fno-thread-jumps", "-fschedule-insns", "-fsched-pressure"]

if sys.platform == "darwin":  # Python's own flags may ask for both processors at once, which need different flags
    os.environ.setdefault("ARCHFLAGS", f"-arch {platform.machine()}")
    FLAGS.remove("-fno-plt")  # which is for ELF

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


def translated(extensions: list[Extension]) -> list[Extension]:
    return cythonize(
        extensions,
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
    )


def macros_of(compiler: list[str]) -> list[str]:
    """The words of what ``platform.h`` and the compiler define in an optimised module."""
    command = re.sub(r" -arch \S+", "", shlex.join(compiler)) + " " + os.environ.get("ARCHFLAGS", "")
    probe = ["-O2", *OVERRIDES, "-dM", "-E", "-x", "c", str(HEADERS / "platform.h")]
    return subprocess.check_output([*shlex.split(command), *probe], text=True).split()


def has_clones(extension: Extension) -> bool:
    return b"EAGER_CLONED" in Path(extension.sources[0]).read_bytes()


def flags_of(extension: Extension, is_gcc: bool) -> list[str]:
    name = extension.name.rpartition(".")[2]
    level = HOT if name in HOT_LOOPS else GCC_GLUE if is_gcc and name not in HOT_CALLS else ["-O2"]
    level = level + GCC_SPECIAL if is_gcc and name in ("softmax", "special") else level
    # Every Arm has a fused multiply-add. Only the modules that are written to expect one may round that way.
    fuses = has_clones(extension) or name in ON_VECTORS
    return [*level, f"-ffp-contract={'fast' if fuses else 'off'}", *FLAGS, *GCC_FLAGS * is_gcc, *OVERRIDES]


class BuildExtensions(build_ext):
    def run(self) -> None:
        # Not sooner, or making the sdist or the metadata would take a minute too.
        for each, in_c in zip(self.extensions, translated(self.extensions), strict=True):
            vars(each).update(vars(in_c))
        # An editable install would compile in a temporary folder, and the next `make build` all over again.
        usual, self.build_lib = self.build_lib, "build/inplace" if self.inplace else self.build_lib
        try:
            super().run()
        finally:
            self.build_lib = usual

    def build_extensions(self) -> None:
        names = {each.name.rpartition(".")[2] for each in self.extensions}
        if unknown := {*HOT_LOOPS, *HOT_CALLS, *ON_VECTORS} - names:
            raise ValueError(f"setup.py lists {sorted(unknown)} as hot, but there are no such modules")
        macros = macros_of(self.compiler.compiler_so)
        self.clones_modules = "EAGER_CLONES_MODULES" in macros
        for each in self.extensions:
            each.extra_compile_args = flags_of(each, is_gcc="__clang__" not in macros)
            # setuptools compares only the times of files.
            flags, last = repr(each.extra_compile_args), Path(self.build_lib + "-flags", each.name)
            if not last.exists() or last.read_text() != flags:
                last.parent.mkdir(parents=True, exist_ok=True)
                last.write_text(flags)
            each.depends.append(str(last))
        self.outdated = [
            each.name
            for each in self.extensions
            if self.force or newer_group(each.sources + each.depends, self.get_ext_fullpath(each.name), "newer")
        ]
        super().build_extensions()

    def build_extension(self, each: Extension) -> None:
        if each.name in self.outdated:
            place = f"{self.outdated.index(each.name) + 1} of {len(self.outdated)}"
            print(f"Compiling {each.name} ({place})\n", end="", flush=True)  # one write, since threads share this
            super().build_extension(self.cloned(each) if self.clones_modules and has_clones(each) else each)

    def cloned(self, whole: Extension) -> Extension:
        """The module as ``clones.h`` and one copy of its code for each instruction set."""
        entry, picker = "PyInit_" + whole.name.rpartition(".")[2], copy.copy(whole)
        is_main = "__pyx_module_is_main_" + whole.name.replace(".", "__")  # Cython's only other global
        picker.extra_objects = []
        for name, flags in INSTRUCTION_SETS.items():
            picker.extra_objects += self.compiler.compile(
                whole.sources,
                output_dir=os.path.join(self.build_temp, name),
                macros=[*whole.define_macros, (entry, f"eager_init_{name}"), (is_main, f"eager_is_main_{name}")],
                include_dirs=whole.include_dirs,
                extra_postargs=[*flags, *whole.extra_compile_args],
            )
        # A file of its own for each module, since their objects are made at the same time.
        source = Path(self.build_temp, f"{whole.name}.c")
        source.write_text(f'#define EAGER_ENTRY {entry}\n#include "clones.h"\n')
        picker.sources = [str(source)]
        return picker


if __name__ == "__main__":
    setup(
        packages=[*find_packages(include=["eager", "eager.*"]), KERNELS],
        package_dir={"eager": "eager", KERNELS: "opencl"},
        ext_modules=[extension(source) for source in sorted(SOURCES.rglob("*.pyx"))],
        cmdclass={"build_ext": BuildExtensions},
        options={"build_ext": {"parallel": JOBS}},
    )
