"""MindSpore's ``.ckpt``: a protocol buffer with one repeated field, whose entries are named tensors or strings.

A large tensor is cut into consecutive entries of one name. A checksum of them all may follow.
"""

import math
import os
import zlib
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from io import BytesIO
from itertools import groupby
from typing import Any, BinaryIO

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, proto
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from eager._core.layout import as_dtype

_ENTRY = b"\x0a"  # field 1, with a length
_CHECKSUM, _CHECKSUM_BYTES = b"crc_num", 10
_PIECE = 2**29  # bytes
_TYPES = """Bool Int8 Int16 Int32 Int64 UInt8 UInt16 UInt32 UInt64 BFloat16 Float16 Float32 Float64 Complex64
    Complex128""".split()


@cache
def _entry_class() -> Any:
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="checkpoint.proto")
    tensor, entry = file.message_type.add(name="Tensor").field, file.message_type.add(name="Entry").field
    tensor.add(name="dims", number=1, type=field.TYPE_INT64, label=field.LABEL_REPEATED)
    tensor.add(name="type", number=2, type=field.TYPE_BYTES, label=field.LABEL_REQUIRED)
    tensor.add(name="content", number=3, type=field.TYPE_BYTES, label=field.LABEL_REQUIRED)
    entry.add(name="name", number=1, type=field.TYPE_BYTES, label=field.LABEL_REQUIRED)
    entry.add(name="tensor", number=2, type_name=".Tensor", label=field.LABEL_REQUIRED)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Entry"))


def encoded(state: Any, array_of: Callable[[Any], NDArray[Any]]) -> list[bytes]:
    if not isinstance(state, Mapping) or not state or not all(isinstance(name, str) for name in state):
        raise TypeError("save: a MindSpore checkpoint is a dict from names to tensors or strings, with at least one")
    parts = []
    for name, item in state.items():
        if isinstance(item, str):
            dims, kind, content = [0], "str", (item or "\0").encode("utf-32-le")
        else:
            array = array_of(item)
            dims, content = list(array.shape), array.tobytes()
            kind = next(each for each in _TYPES if each.lower() == array.dtype.name)
        for start in range(0, max(len(content), 1), _PIECE):
            tensor, part = {"dims": dims, "type": kind.encode(), "content": content[start : start + _PIECE]}, BytesIO()
            proto.serialize_length_prefixed(_entry_class()(name=name.encode(), tensor=tensor), part)
            parts += [_ENTRY, part.getvalue()]
    return parts


def _entries(file: BinaryIO) -> Iterator[Any]:
    """One at a time, since the library parses no message of more than 2 GiB."""
    while (mark := file.read(1)) == _ENTRY:
        try:
            entry = proto.parse_length_prefixed(_entry_class(), file)
        except (DecodeError, ValueError, OverflowError, MemoryError) as error:
            raise ValueError(f"it is truncated, or no MindSpore checkpoint: {error}") from error
        if entry is None or not entry.IsInitialized():
            raise ValueError("it is truncated or no MindSpore checkpoint, or it has an entry that is no dense tensor")
        yield entry
    if mark:
        _check_sum(file, file.seek(-1, os.SEEK_CUR))


def _check_sum(file: BinaryIO, end: int) -> None:
    trailer = file.read(len(_CHECKSUM) + _CHECKSUM_BYTES + 1)
    if trailer[:-_CHECKSUM_BYTES] != _CHECKSUM:
        raise ValueError("it is truncated or encrypted, or no MindSpore checkpoint")
    total = file.seek(0)
    for start in range(0, end, _PIECE):
        total = zlib.crc32(file.read(min(_PIECE, end - start)), total)
    if total != int.from_bytes(trailer[-_CHECKSUM_BYTES:]):
        raise ValueError("its checksum does not match, so it is damaged")


def _item(name: str, pieces: list[Any]) -> str | NDArray[Any]:
    kind, dims, content = pieces[0].type.decode(), list(pieces[0].dims), b"".join(each.content for each in pieces)
    if kind == "str":
        return content.decode("utf-32-le").rstrip("\0")
    if kind not in _TYPES:
        raise ValueError(f"entry {name!r} is {kind}, which a tensor cannot hold")
    dtype = as_dtype(kind.lower())
    dims = [] if dims == [0] and content else dims  # a scalar, as MindSpore 2.0 writes it
    if min(dims, default=0) < 0 or len(content) != math.prod(dims) * dtype.itemsize:
        raise ValueError(f"it is truncated or damaged: entry {name!r} has {len(content)} bytes for {kind}{dims}")
    return np.frombuffer(content, dtype).reshape(dims)


def decoded(file: BinaryIO, tensor_of: Callable[[NDArray[Any]], Any]) -> dict[str, Any]:
    state: dict[str, Any] = {}
    for name, entries in groupby(_entries(file), lambda entry: entry.name.decode()):
        if name in state:
            raise ValueError(f"it has two entries named {name!r}")
        item = _item(name, [each.tensor for each in entries])
        state[name] = item if isinstance(item, str) else tensor_of(item)
    return state
