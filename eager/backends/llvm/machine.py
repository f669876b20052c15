"""From LLVM's text to code that can be called, through llvmlite and a cache on disk."""

import hashlib
import importlib
import itertools
import os
import tempfile
import threading
import weakref
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from eager.backends.llvm.functions import ENTRY

_RECIPE = "1"  # changes with the passes and the options below
_MOST_POLISHED = 4000  # lines; on more, the analyses of loops take seconds
_MOST_FILES = 2000
_FOR_EACH_LINKER = 32  # libraries
_DIGEST = hashlib.sha256().digest_size

_lock = threading.RLock()  # a fork waits for it, so that the child finds LLVM at rest
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
_names = itertools.count().__next__


class Code:
    """The task at ``address``, which is unloaded when this goes."""

    def __init__(self, library: Any, linker: Any) -> None:
        self.address: int = library[ENTRY]
        weakref.finalize(self, _unloaded.append, (library, linker)).atexit = False


_unloaded: list[tuple[Any, Any]] = []  # a collection can come at any time, so these wait for the lock


@cache
def obstacle() -> str | None:
    """Why there can be no machine code, if so."""
    if os.environ.get("EAGER_MACHINE_CODE") == "0":
        return "EAGER_MACHINE_CODE is 0"
    try:
        importlib.import_module("llvmlite.binding")
    except (ImportError, OSError) as error:
        return f"llvmlite cannot be imported ({error})"
    return None


@cache
def _target() -> tuple[Any, str]:
    """The machine, and a text that tells it from any other."""
    llvm = importlib.import_module("llvmlite.binding")
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    named = os.environ.get("EAGER_MACHINE_CPU")
    cpu, features = (named, "") if named else (llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())
    target = llvm.Target.from_triple(llvm.get_process_triple())
    machine = target.create_target_machine(cpu, features, opt=2, reloc="pic", codemodel="small", jit=True)
    return machine, f"{_RECIPE} {llvm.llvm_version_info} {machine.triple} {cpu} {features}"


@lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    """A linker keeps 9 kB of each library that it has unloaded, so it serves only a few, and goes with the last."""
    # LLVM's older linker maps code and constants apart, and aborts if a large array comes to lie between them.
    return importlib.import_module("llvmlite.binding").create_lljit_compiler(use_jit_link=True)


def has_masks() -> bool:
    """Whether comparisons of vectors go to registers of their own. A processor that is named is taken to have none."""
    return "+avx512vl" in _target()[1]


def _free(passes: Any) -> None:
    """llvmlite's pass manager has a method that frees it, but inherits an empty one first, and so leaks 50 kB."""
    base = importlib.import_module("llvmlite.binding.ffi").ObjectRef
    if type(passes)._dispose is base._dispose:
        super(base, passes)._dispose()
        passes.detach()


def _compiled(text: str) -> bytes:
    llvm, (machine, _) = importlib.import_module("llvmlite.binding"), _target()
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        options = llvm.create_pipeline_tuning_options(speed_level=1)
        options.loop_vectorization = options.slp_vectorization = options.loop_interleaving = False
        options.loop_unrolling = False
        with llvm.create_pass_builder(machine, options) as builder:
            is_short = text.count("\n") <= _MOST_POLISHED
            with builder.getModulePassManager() if is_short else llvm.create_new_module_pass_manager() as passes:
                if not is_short:
                    passes.add_sroa_pass()
                    passes.add_instruction_combine_pass()
                    passes.add_simplify_cfg_pass()
                passes.run(module, builder)
                _free(passes)
        return machine.emit_object(module)  # type: ignore[no-any-return]


def _folder() -> Path:
    """It raises OSError unless only this user can write there, since what is found there is run."""
    from platformdirs import user_cache_path

    folder = Path(os.environ.get("EAGER_CACHE_DIR") or user_cache_path("eager")) / "machine-code"
    folder.mkdir(0o700, parents=True, exist_ok=True)
    if folder.stat().st_uid != os.getuid() or folder.stat().st_mode & 0o022:
        raise PermissionError(folder)
    return folder


def _sealed(key: str, image: bytes) -> bytes:
    return hashlib.sha256(key.encode() + image).digest() + image


def _save(key: str, image: bytes) -> None:
    folder = _folder()
    with tempfile.TemporaryDirectory(dir=folder) as private:
        (draft := Path(private, key)).write_bytes(_sealed(key, image))
        draft.replace(folder / key)
    if len(names := os.listdir(folder)) > _MOST_FILES:
        for path in sorted((folder / x for x in names), key=os.path.getmtime)[: _MOST_FILES // 4]:
            with suppress(OSError):
                path.unlink()


def _image(text: str) -> bytes:
    """The object code. Whatever is wrong with the cache costs only time."""
    key = hashlib.sha256(f"{_target()[1]}\n{text}".encode()).hexdigest()
    with suppress(OSError):
        if (saved := (_folder() / key).read_bytes()) == _sealed(key, saved[_DIGEST:]):
            return saved[_DIGEST:]
    image = _compiled(text)
    with suppress(OSError):
        _save(key, image)
    return image


@lru_cache(maxsize=32)
def loaded(text: str) -> Code:
    with _lock:
        while _unloaded:
            library, linker = _unloaded.pop()
            library.close()  # before its linker can go
        llvm, image = importlib.import_module("llvmlite.binding"), _image(text)
        recipe = llvm.JITLibraryBuilder().add_object_img(image).add_current_process().export_symbol(ENTRY)
        linker = _linker((number := _names()) // _FOR_EACH_LINKER)
        return Code(recipe.link(linker, f"eager{number}"), linker)
