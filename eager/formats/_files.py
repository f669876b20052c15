"""Writing a file so that a process which is killed leaves the old one whole."""

import os
import secrets
import shutil
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError


def _is_replaceable(path: Path) -> bool:
    """Whether a new file can take this one's place. The reader of a pipe, a device or a descriptor would not see it."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            return False
    except FileNotFoundError:
        return True
    # /dev/stdout leads to /proc on Linux, and to /dev/fd on macOS.
    while not any(map((folder := path.parent.resolve()).is_relative_to, ("/proc", "/dev/fd"))):
        if not path.is_symlink():
            return True
        path = folder / path.readlink()
    return False


def write_file(path: Path, content: Callable[[], list[bytes]], fill: Callable[[Path], None] | None = None) -> None:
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
        sync(draft)
        draft.replace(target)
    except OSError as error:
        if error.filename is None:
            raise
        raise type(error)(error.errno, error.strerror, str(target)) from error
    finally:
        with suppress(OSError):
            draft.unlink()
    sync(target.parent)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
