"""Dicts of tensors in safetensors files, and through ``eager/formats`` in MindSpore's and Paddle's.

A safetensors file holds one plain entry for each tensor, so any reader of the format can open it. What the format
cannot say goes into its metadata, under ``eager``, as JSON:
``{"version": 1, "paths": {entry: [key, ...]}, "complex128": [entry], "empty": [entry]}``.
``paths`` gives the place of each entry of a nested dict, whose name joins those keys with ``/``, and the order of all.
A complex128 tensor is stored as float64 with a last axis of 2. ``empty`` lists the paths that are empty dicts.
"""

import json
import os
import secrets
import shutil
import stat
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save as serialized
from safetensors.numpy import save_file

from eager._core.convert import as_tensor
from eager._core.device import device_number, device_numbered
from eager._core.dispatch import plain, unrecorded
from eager._core.host import peek
from eager._core.layout import as_dtype
from eager._core.tensor import Tensor
from eager._core.trees import leaves
from eager._core.value import Value
from eager.api.creation import array
from eager.ops.assignment import snapshot

__all__ = ["load", "save"]

_VERSION = 1
_FORMATS = ("safetensors", "mindspore", "paddle")
_SUFFIXES = {".ckpt": "mindspore", ".pdparams": "paddle", ".pdopt": "paddle"}
_DTYPES = {"BF16", "BOOL", "C64", "F16", "F32", "F64", *(f"{kind}{bits}" for kind in "IU" for bits in (8, 16, 32, 64))}
_SIGNATURES = {
    b"PK\x03\x04": "a zip archive, such as torch.save or np.savez writes",
    b"\x93NUMPY": "a .npy file",
    b"version https://git-lfs": "a Git LFS pointer; fetch the real one with `git lfs pull`",
    **{bytes([0x80, protocol]): "a pickle" for protocol in range(2, 6)},
}


def _leaves(state: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Tensor | None]]:
    """Each tensor with its keys, and None for an empty dict inside."""
    if not isinstance(state, Mapping):
        if not path or not isinstance(state, (Tensor, np.ndarray, np.generic, int, float, complex)):
            where = f"entry {'/'.join(path)!r}" if path else "state"
            raise TypeError(
                f"save: {where} must be a {'tensor or a ' * bool(path)}dict of tensors, not {type(state).__name__}"
            )
        try:
            tensor = state if isinstance(state, Tensor) else as_tensor(state)
        except (TypeError, OverflowError) as error:
            raise TypeError(f"save: entry {'/'.join(path)!r}: {error}") from error
        yield path, tensor
        return
    if path and not state:
        yield path, None
    for key, item in state.items():
        if not isinstance(key, str):
            raise TypeError(f"save: keys must be strings, not {key!r}")
        yield from _leaves(item, (*path, key))


def _is_replaceable(path: Path) -> bool:
    """Whether a new file can take this one's place. The reader of a pipe, a device or a descriptor would not see it."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            return False
    except FileNotFoundError:
        return True
    while path.is_symlink():
        folder = path.parent.resolve()
        if folder.is_relative_to("/proc"):  # where /dev/stdout and /dev/fd lead
            return False
        path = folder / path.readlink()
    return True


def _write(path: Path, content: Callable[[], list[bytes]], fill: Callable[[Path], None] | None = None) -> None:
    """``fill`` writes the same ``content`` into a regular file, without holding it in memory."""

    def streamed(file: Path) -> None:
        try:
            with file.open("wb") as stream:
                stream.writelines(content())
        except OSError as error:
            raise type(error)(error.errno, error.strerror, str(path)) from error

    _replace(path.resolve(), fill or streamed) if _is_replaceable(path) else streamed(path)


def _replace(target: Path, fill: Callable[[Path], None]) -> None:
    # A name's limit is in bytes, of which a character may take four.
    draft = target.with_name(f".{target.name[:24]}.{secrets.token_hex(6)}.tmp")
    try:
        draft.touch(exist_ok=False)
        mode = draft.stat().st_mode  # which the umask gives, where safetensors may choose its own
        try:
            fill(draft)
        except SafetensorError as error:
            raise OSError(f"save: cannot write {target}: {error}") from error
        shutil.copymode(target, draft) if target.exists() else draft.chmod(mode)
        _sync(draft)
        draft.replace(target)
    except OSError as error:
        if error.filename is None:
            raise
        raise type(error)(error.errno, error.strerror, str(target)) from error
    finally:
        with suppress(OSError):
            draft.unlink()
    _sync(target.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _on_host(value: Value) -> NDArray[Any]:
    return np.asarray(peek(plain(value, "save")), order="C")


def _checked(operation: str, format: Any) -> str:
    if format not in _FORMATS:
        raise ValueError(f"{operation}: format must be one of {_FORMATS}, not {format!r}")
    return str(format)


def save(path: str | os.PathLike[str], state: Any, *, format: str = "safetensors") -> None:
    """Write a dict of tensors, which may hold further dicts, as a safetensors file.

    An old file at ``path``, or where it links to, is replaced only by a complete new one. A pipe or a device is written
    to. Sharded tensors are saved whole; if there is one, every rank must make this call, and rank 0 writes.

    With ``format="mindspore"`` it writes a flat dict of tensors and strings as a ``.ckpt`` file. With ``"paddle"`` it
    writes tensors and plain values in any containers, as ``paddle.save`` does.
    """
    if _checked("save", format) == "safetensors":
        _save_safetensors(Path(path), state)
        return
    with unrecorded():
        tensors = [each for each in leaves(state) if isinstance(each, Tensor)]
        values = dict(zip(map(id, tensors), snapshot(tensors), strict=True))
        content = import_module(f"eager.formats.{format}").encoded(
            state, lambda x: _on_host(values[id(x)] if id(x) in values else snapshot([as_tensor(x)])[0])
        )
    _once(tensors, lambda: _write(Path(path), lambda: content))


def _save_safetensors(target: Path, state: Mapping[str, Any]) -> None:
    found = list(_leaves(state))
    paths = {"/".join(keys): keys for keys, _ in found}
    for name, uses in Counter("/".join(keys) for keys, _ in found).items():
        if uses > 1:
            raise ValueError(f'save: two entries are named {name!r} once their keys are joined by "/"; rename one')
    if "__metadata__" in paths:
        raise ValueError("save: safetensors reserves the name '__metadata__'; rename that entry")
    tensors = {"/".join(keys): tensor for keys, tensor in found if tensor is not None}
    with unrecorded():
        values = snapshot(list(tensors.values()))
    arrays = dict(zip(tensors, map(_on_host, values), strict=True))
    pairs = [name for name, each in arrays.items() if each.dtype == np.complex128]
    arrays.update({name: arrays[name][..., None].view(np.float64) for name in pairs})
    empty = [name for name in paths if name not in tensors]
    metadata = {"eager": json.dumps({"version": _VERSION, "paths": paths, "complex128": pairs, "empty": empty})}
    writers = lambda: [serialized(arrays, metadata)], lambda draft: save_file(arrays, draft, metadata)
    _once(list(tensors.values()), lambda: _write(target, *writers))


def _once(tensors: list[Tensor], write: Callable[[], None]) -> None:
    """Write, on rank 0 alone if a tensor is sharded. Every rank then raises if that fails."""
    if not any(each.is_dist() for each in tensors):
        write()
        return
    from eager.distributed.job import collectives

    failure = None
    try:
        if collectives.rank == 0:
            write()
    except OSError as error:
        failure = error
    if (failure := collectives.exchange(failure)[0]) is not None:
        raise failure


def _notes(metadata: Mapping[str, str] | None, names: list[str]) -> tuple[dict[str, list[str]], set[str]]:
    """The keys of each entry and of each empty dict, in order, and the complex128 entries."""
    plain_paths = {name: [name] for name in names}
    if not metadata or "eager" not in metadata:
        return plain_paths, set()
    try:
        notes = json.loads(metadata["eager"])
        if notes["version"] > _VERSION:
            raise ValueError(f"it is in version {notes['version']} of the format, so it needs a newer eager")
        # Another tool may have added or removed entries and kept the metadata.
        present = {*names, *notes["empty"]}
        paths = {name: keys for name, keys in notes["paths"].items() if name in present and "/".join(keys) == name}
        return paths | {name: keys for name, keys in plain_paths.items() if name not in paths}, set(notes["complex128"])
    except (json.JSONDecodeError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"its 'eager' metadata is damaged: {error!r}") from error


def _entry(stored: Any, name: str, paired: bool) -> NDArray[Any]:
    if (dtype := stored.get_slice(name).get_dtype()) not in _DTYPES:
        raise ValueError(f"entry {name!r} is {dtype}, which a tensor cannot hold")
    if dtype == "BF16":
        as_dtype("bfloat16")  # so that NumPy knows the name
    found: NDArray[Any] = stored.get_tensor(name)
    if paired and (dtype != "F64" or found.shape[-1:] != (2,)):
        raise ValueError(f"entry {name!r} is marked as complex128, but is {dtype} of shape {found.shape}")
    return found.view(np.complex128)[..., 0] if paired else found


def _nested(paths: dict[str, list[str]], tensors: dict[str, Tensor]) -> dict[str, Any]:
    state: dict[str, Any] = {}
    for name, keys in paths.items():
        branch: Any = state
        for depth, key in enumerate(keys, 1):
            item: Any = tensors.get(name, {}) if depth == len(keys) else {}
            branch = branch.setdefault(key, item)
            if branch is not item and not (isinstance(branch, dict) and isinstance(item, dict)):
                raise ValueError(f"entry {'/'.join(keys[:depth])!r} is both a tensor and a dict")
    return state


def _is_safetensors(start: bytes) -> bool:
    """Such a file begins with 8 bytes of length, and then its JSON."""
    return start[4:9] == b"\0\0\0\0{"


def _recognised(start: bytes, expected: str) -> str | None:
    """Why a file that begins with ``start`` is not what is ``expected``, if that is plain."""
    kinds = [kind for signature, kind in _SIGNATURES.items() if start.startswith(signature)]
    if not start or (kinds and not _is_safetensors(start)):
        return f"it is no {expected}, but {kinds[0]}" if start else "it is empty"
    return None


@contextmanager
def _mappable(path: str) -> Iterator[tuple[str, bytes]]:
    """The name of a file with these contents that safetensors can map, as it cannot a pipe, and its first bytes."""
    with open(path, "rb") as file:  # for the usual errors, which name it
        start = file.read(32)
        if not stat.S_ISFIFO(os.fstat(file.fileno()).st_mode):
            yield path, start
            return
        with tempfile.NamedTemporaryFile() as copy:
            copy.write(start)
            shutil.copyfileobj(file, copy)
            copy.flush()
            yield copy.name, start


def _read(path: str, device: Any) -> tuple[dict[str, list[str]], dict[str, Tensor]]:
    with _mappable(path) as (source, start):
        return _read_safetensors(path, source, start, device)


def _read_safetensors(
    path: str, source: str, start: bytes, device: Any
) -> tuple[dict[str, list[str]], dict[str, Tensor]]:
    """The keys of each entry of a safetensors file, and its tensors."""
    with _naming(path):
        try:
            with safe_open(source, "np") as stored:
                names = stored.offset_keys()
                paths, pairs = _notes(stored.metadata(), names)
                return paths, {name: array(_entry(stored, name, name in pairs), device=device) for name in names}
        except SafetensorError as error:
            reason = _recognised(start, "safetensors file") or f"it is truncated, or no safetensors file: {error}"
            raise ValueError(reason) from error


@contextmanager
def _naming(path: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"load: cannot read {path}: {error}") from error


def _homes(index: Path) -> dict[str, Path]:
    """The shard of each entry that an index lists."""
    try:
        listed = json.loads(index.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is truncated, or no JSON: {error}") from error
    shards = listed.get("weight_map") if isinstance(listed, dict) else None
    if not isinstance(shards, dict) or not all(isinstance(each, str) for each in shards.values()):
        raise ValueError("it has no 'weight_map' from the names of tensors to those of files")
    for shard in dict.fromkeys(shards.values()):
        # Only the name is judged. A shard may be a link that leads elsewhere, as in a cache of downloads.
        if Path(shard).is_absolute() or ".." in Path(shard).parts:
            raise ValueError(f"its shard {shard!r} is outside its folder")
        if not (index.parent / shard).is_file():
            raise FileNotFoundError(f"load: cannot read {index}: its shard {shard!r} is missing")
    return {name: index.parent / shard for name, shard in shards.items()}


def _read_shards(index: str, device: Any) -> tuple[dict[str, list[str]], dict[str, Tensor]]:
    """As ``_read``, for all the files that an index names. Of an entry that two have, the index picks one."""
    with _naming(index):
        homes = _homes(Path(index))
    paths: dict[str, list[str]] = {}
    tensors: dict[str, Tensor] = {}
    for shard in dict.fromkeys(homes.values()):
        own_paths, own = _read(str(shard), device)
        with _naming(index):
            if absent := [name for name, home in homes.items() if home == shard and name not in own]:
                raise ValueError(f"its shard {shard.name!r} has no entry {absent[0]!r}")
            if repeated := [name for name in own if name in tensors and name not in homes]:
                raise ValueError(f"two shards have the entry {repeated[0]!r}, and it lists neither")
        paths |= {name: keys for name, keys in own_paths.items() if homes.get(name, shard) == shard}
        tensors |= {name: tensor for name, tensor in own.items() if homes.get(name, shard) == shard}
    return paths, tensors


def _is_index(path: str) -> bool:
    if not path.endswith(".index.json") or not os.path.isfile(path):
        return False
    with open(path, "rb") as file:  # `save` takes any name
        return not _is_safetensors(file.read(9))


def _read_foreign(format: str, source: str, start: bytes, device: Any) -> Any:
    reason = _recognised(start, "MindSpore checkpoint" if format == "mindspore" else "file of paddle.save")
    if reason is not None and not (format == "paddle" and reason.endswith("a pickle")):
        raise ValueError(reason)
    with open(source, "rb") as file:
        return import_module(f"eager.formats.{format}").decoded(file, lambda x: array(x, device=device))


def load(path: str | os.PathLike[str], *, device: str | None = None, format: str | None = None) -> Any:
    """The dict of tensors in a safetensors file, on ``device`` or the default one. It runs no code from the file.

    A name that ends in ``.index.json`` is the index of a checkpoint in several files, which are read as one. A file
    that is no safetensors file is read in the ``format`` of ``save`` that is given, or that its name shows: ``.ckpt``
    is MindSpore's, and ``.pdparams`` and ``.pdopt`` are Paddle's.
    """
    name, where = os.fsdecode(path), device_numbered(device_number(device))
    format = _checked("load", _SUFFIXES.get(Path(name).suffix, "safetensors") if format is None else format)
    if _is_index(name):
        paths, tensors = _read_shards(name, where)
    else:
        with _mappable(name) as (source, start):
            if format != "safetensors" and not _is_safetensors(start):
                with _naming(name):
                    return _read_foreign(format, source, start, where)
            paths, tensors = _read_safetensors(name, source, start, where)
    with _naming(name):
        return _nested(paths, tensors)
