"""Dicts of tensors in safetensors files, and through ``eager/formats`` in MindSpore's and Paddle's.

A safetensors file holds one plain entry for each tensor, so any reader of the format can open it. What the format
cannot say goes into its metadata, under ``eager``, as JSON:
``{"version": 1, "paths": {entry: [key, ...]}, "complex128": [entry], "empty": [entry]}``.
``paths`` gives the place of each entry of a nested dict, whose name joins those keys with ``/``, and the order of all.
A complex128 tensor is stored as float64 with a last axis of 2. ``empty`` lists the paths that are empty dicts.

A sharded checkpoint is a folder. Its ``checkpoint.safetensors`` has the dense tensors, and version 2 of the metadata,
which adds ``"sharded": {entry: how it is stored}`` and ``"save"``, a random name. A rank's blocks are in
``part-<save>-<rank>.safetensors``. So a save touches no file of the one before until it replaces that first file.
"""

import json
import os
import re
import secrets
import shutil
import stat
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save as serialized
from safetensors.numpy import save_file

from eager._core.convert import as_tensor, hold
from eager._core.device import device_number, device_numbered
from eager._core.dispatch import unrecorded
from eager._core.host import peek, plain
from eager._core.layout import as_dtype
from eager._core.tensor import Tensor
from eager._core.trees import leaves
from eager._core.value import Value
from eager.api.copying import snapshot
from eager.api.creation import array
from eager.formats._files import sync, write_file

if TYPE_CHECKING:
    from eager.distributed import ProcessMesh

__all__ = ["load", "save"]

_T = TypeVar("_T")
_VERSION, _SHARDED_VERSION = 1, 2
_MANIFEST = "checkpoint.safetensors"
_OF_A_SAVE = re.compile(r"part-([0-9a-f]{12})-\d+\.safetensors|\.(part-|checkpoint\.).*\.[0-9a-f]{12}\.tmp")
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


def _on_host(value: Value) -> NDArray[Any]:
    return np.asarray(peek(plain(value, "save")), order="C")


def _checked(operation: str, format: Any) -> str:
    if format not in _FORMATS:
        raise ValueError(f"{operation}: format must be one of {_FORMATS}, not {format!r}")
    return str(format)


def save(path: str | os.PathLike[str], state: Any, *, format: str = "safetensors", sharded: bool = False) -> None:
    """Write a dict of tensors, which may hold further dicts, as a safetensors file.

    An old file at ``path``, or where it links to, is replaced only by a complete new one. A pipe or a device is written
    to. Sharded tensors are saved whole; if there is one, every rank must make this call, and rank 0 writes.

    With ``sharded``, ``path`` is a folder that all ranks can reach, in which each writes its own pieces.

    With ``format="mindspore"`` it writes a flat dict of tensors and strings as a ``.ckpt`` file. With ``"paddle"`` it
    writes tensors and plain values in any containers, as ``paddle.save`` does.
    """
    if type(sharded) is not bool:
        raise TypeError(f"save: sharded must be True or False, not {sharded!r}")
    if _checked("save", format) != "safetensors" and sharded:
        raise ValueError(f"save: a sharded checkpoint is in safetensors files, so format cannot be {format!r}")
    if format == "safetensors":
        (_save_sharded if sharded else _save_safetensors)(Path(path), state)
        return
    with unrecorded():
        tensors = [each for each in leaves(state) if isinstance(each, Tensor)]
        values = dict(zip(map(id, tensors), snapshot(tensors), strict=True))
        content = import_module(f"eager.formats.{format}").encoded(
            state, lambda x: _on_host(values[id(x)] if id(x) in values else snapshot([as_tensor(x)])[0])
        )
    _once(tensors, lambda: write_file(Path(path), lambda: content))


def _entries(state: Mapping[str, Any]) -> tuple[dict[str, Tensor], dict[str, Value], dict[str, Any]]:
    """The tensors by their names, their values now, and the metadata that gives their places."""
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
    notes = {"version": _VERSION, "paths": paths, "empty": [name for name in paths if name not in tensors]}
    return tensors, dict(zip(tensors, values, strict=True)), notes


def _writer(target: Path, values: dict[str, Value], notes: dict[str, Any]) -> Callable[[], None]:
    """What writes a safetensors file. Sharded values are gathered before that."""
    arrays = {name: _on_host(value) for name, value in values.items()}
    pairs = [name for name, each in arrays.items() if each.dtype == np.complex128]
    arrays.update({name: arrays[name][..., None].view(np.float64) for name in pairs})
    metadata = {"eager": json.dumps({**notes, "complex128": pairs})}
    writers = lambda: [serialized(arrays, metadata)], lambda draft: save_file(arrays, draft, metadata)
    return partial(write_file, target, *writers)


def _save_safetensors(target: Path, state: Mapping[str, Any]) -> None:
    tensors, values, notes = _entries(state)
    _once(list(tensors.values()), _writer(target, values, notes))


def _together(work: Callable[[], _T], *, by_first: bool = False) -> Any:
    """Work on files, by every rank or by rank 0 alone. If it fails on any, all raise."""
    from eager.distributed.job import collectives

    found, failure = None, None
    try:
        found = None if by_first and collectives.rank else work()
    except (OSError, ValueError) as error:
        failure = error
    if failure := next(filter(None, [failure, *collectives.exchange(failure)]), None):
        raise failure
    return found


def _once(tensors: list[Tensor], write: Callable[[], None]) -> None:
    _together(write, by_first=True) if any(each.is_dist() for each in tensors) else write()


def _part(folder: Path, save: str, rank: int) -> Path:
    return folder / f"part-{save}-{rank}.safetensors"


def _keep_only(folder: Path, save: str) -> None:
    """Delete what any other save wrote."""
    for file in folder.iterdir():
        if (match := _OF_A_SAVE.fullmatch(file.name)) and match[1] != save:
            with suppress(OSError):
                file.unlink()


def _make_room(folder: Path) -> None:
    """Delete the parts of saves that never finished, which could keep a disk too full for any other to finish."""
    save = ""
    if (folder / _MANIFEST).is_file():
        try:
            with safe_open(folder / _MANIFEST, "np") as manifest:
                notes = json.loads((manifest.metadata() or {}).get("eager", "{}"))
        except (SafetensorError, ValueError):
            return  # it may name any of them
        if not isinstance(notes, dict) or "save" not in notes:
            raise FileExistsError(f"save: {folder / _MANIFEST} is of no sharded checkpoint, and would be replaced")
        save = notes["save"]
    if folder.is_dir():
        _keep_only(folder, save)


def _save_sharded(folder: Path, state: Mapping[str, Any]) -> None:
    from eager.distributed.job import collectives
    from eager.distributed.parts import taken_apart

    tensors, values, notes = _entries(state)
    apart = {name: taken_apart(values.pop(name)) for name, each in tensors.items() if each.is_dist()}
    notes |= {"version": _SHARDED_VERSION, "sharded": {name: stored._asdict() for name, (stored, _) in apart.items()}}
    proposals = collectives.exchange((secrets.token_hex(6), notes), "a sharded save")
    if any(theirs != notes for _, theirs in proposals):
        raise ValueError("save: the ranks' states differ in their keys or in their sharded tensors")
    save = notes["save"] = proposals[0][0]
    commit = _writer(folder / _MANIFEST, values, notes)

    def write_parts() -> None:
        folder.mkdir(exist_ok=True)
        sync(folder.parent)
        for rank in sorted({rank for _, blocks in apart.values() for rank in blocks}):
            own = {name: blocks[rank] for name, (_, blocks) in apart.items() if rank in blocks}
            _writer(_part(folder, save, rank), own, {"version": _VERSION, "paths": {}, "empty": []})()

    def finish() -> None:
        for rank in {rank for stored, _ in apart.values() for _, rank, _ in stored.blocks()}:
            if not _part(folder, save, rank).is_file():
                raise FileNotFoundError(f"save: rank 0 cannot see rank {rank}'s part; all ranks must share {folder}")
        commit()
        _keep_only(folder, save)

    _together(partial(_make_room, folder), by_first=True)
    _together(write_parts)
    _together(finish, by_first=True)


def _notes(
    metadata: Mapping[str, str] | None, names: list[str], in_folder: bool = False
) -> tuple[dict[str, list[str]], set[str]]:
    """The keys of each entry and of each empty dict, in order, and the complex128 entries."""
    plain_paths = {name: [name] for name in names}
    if not metadata or "eager" not in metadata:
        return plain_paths, set()
    try:
        notes = json.loads(metadata["eager"])
        if notes["version"] == _SHARDED_VERSION and "sharded" in notes:
            if not in_folder:
                raise ValueError("it is only one file of a sharded checkpoint; load its folder")
            names = [*names, *notes["sharded"]]
        elif notes["version"] > _VERSION:
            raise ValueError(f"it is in version {notes['version']} of the format, so it needs a newer eager")
        # Another tool may have added or removed entries and kept the metadata.
        present = {*names, *notes["empty"]}
        paths = {name: keys for name, keys in notes["paths"].items() if name in present and "/".join(keys) == name}
        return paths | {name: keys for name, keys in plain_paths.items() if name not in paths}, set(notes["complex128"])
    except (json.JSONDecodeError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"its 'eager' metadata is damaged: {error!r}") from error


def _entry(stored: Any, name: str, paired: bool, part: tuple[slice, ...] = ()) -> NDArray[Any]:
    if (dtype := stored.get_slice(name).get_dtype()) not in _DTYPES:
        raise ValueError(f"entry {name!r} is {dtype}, which a tensor cannot hold")
    if dtype == "BF16":
        as_dtype("bfloat16")  # so that NumPy knows the name
    found: NDArray[Any] = stored.get_slice(name)[part] if part else stored.get_tensor(name)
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


def _read_part(files: Callable[[int], Any], name: str, paired: bool, rank: int, shape: Any, part: Any) -> NDArray[Any]:
    stored = files(rank)
    if stored.get_slice(name).get_shape() != [*shape, *[2] * paired]:
        raise ValueError(f"entry {name!r} in the part of rank {rank} does not have shape {shape}")
    return _entry(stored, name, paired, part)


def _read_sharded(folder: Path, mesh: "ProcessMesh | None", device: Any) -> dict[str, Any]:
    from eager.distributed.parts import Stored

    def read() -> Any:
        with _naming(str(folder)), ExitStack() as files:
            try:
                manifest = files.enter_context(safe_open(folder / _MANIFEST, "np"))
                paths, pairs = _notes(manifest.metadata(), names := manifest.offset_keys(), True)
                tensors = {name: array(_entry(manifest, name, name in pairs), device=device) for name in names}
                notes, pieces = json.loads(manifest.metadata()["eager"]), {}
                save, described = notes["save"], dict(notes["sharded"])
                if not _OF_A_SAVE.fullmatch(_part(Path(), save, 0).as_posix()):
                    raise KeyError("save")
            except (SafetensorError, KeyError, TypeError) as error:
                raise ValueError(f"its {_MANIFEST} is damaged, or of no sharded checkpoint: {error!r}") from error
            opened = cache(lambda rank: files.enter_context(safe_open(_part(folder, save, rank), "np")))
            for name, fields in described.items():
                stored = Stored.parsed(fields)
                layout, reader = stored.layout_on(mesh), partial(_read_part, opened, name, stored.dtype == "complex128")
                try:
                    pieces[name] = stored, layout, stored.pieces(layout, reader, device_number(device))
                except SafetensorError as error:
                    raise ValueError(f"a part with entry {name!r} is damaged: {error}") from error
            return paths, tensors, pieces

    paths, tensors, pieces = _together(read)
    tensors |= {name: hold(stored.value(*own, device_number(device))) for name, (stored, *own) in pieces.items()}
    with _naming(str(folder)):
        return _nested(paths, tensors)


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


def load(
    path: str | os.PathLike[str],
    *,
    device: str | None = None,
    format: str | None = None,
    mesh: "ProcessMesh | None" = None,
) -> Any:
    """The dict of tensors in a safetensors file, on ``device`` or the default one. It runs no code from the file.

    A name that ends in ``.index.json`` is the index of a checkpoint in several files, which are read as one. A file
    that is no safetensors file is read in the ``format`` of ``save`` that is given, or that its name shows: ``.ckpt``
    is MindSpore's, and ``.pdparams`` and ``.pdopt`` are Paddle's.

    Every rank must load the folder of a sharded checkpoint, and reads only its own pieces. They are placed as they were
    saved, on ``mesh`` if that is given. A job with another number of ranks otherwise spreads them over all its own.
    """
    name, where = os.fsdecode(path), device_numbered(device_number(device))
    format = _checked("load", _SUFFIXES.get(Path(name).suffix, "safetensors") if format is None else format)
    if Path(name, _MANIFEST).is_file():
        return _read_sharded(Path(name), mesh, where)
    if mesh is not None and os.path.exists(name):
        raise ValueError(f"load: mesh is for the folder of a sharded checkpoint, which {name} is not; use shard_tensor")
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
