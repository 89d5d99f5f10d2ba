"""Atomic file output."""

import errno
import io
import os
import secrets
import stat
from collections.abc import Buffer, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, override

_WRITE_PERMISSIONS = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yields a seekable binary stream whose content replaces `path` if the block and every write succeed.

    Otherwise `path` is unchanged. A symbolic link is followed. An existing file keeps its permissions, and its owner
    and group where the process may set them. A read-only file, a directory or a special file raises `OSError`.
    Every `OSError` names `path`, not the temporary file.
    """
    try:
        original = _stat_replaceable_file(Path(path))
        target = Path(path).resolve()
        temporary = target.with_name(f".pyconv-{secrets.token_hex(8)}.tmp")
        # A replacement stays private until it has the original's permissions. A new file gets the umask's.
        descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if original else 0o666)
        try:
            with io.FileIO(descriptor, "w") as file:  # Some file systems report a failed write only on close.
                raw_stream = _CheckedStream(file)
                with io.BufferedWriter(raw_stream) as stream:
                    yield stream
                if raw_stream.write_error:
                    raise raw_stream.write_error
                if original:
                    _copy_ownership_and_permissions(original, descriptor)
                os.fsync(descriptor)
            temporary.replace(target)
        except BaseException:
            temporary.unlink(missing_ok=True)
            raise
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error
    _sync_directory(target.parent)


class _CheckedStream(io.RawIOBase):
    """Records a failed write, in case the encoder ignores the exception.

    It has no `fileno`, because Pillow and NumPy would write to the descriptor directly and can miss a short write.
    Closing it leaves the file open, so an encoder may close its stream.
    """

    def __init__(self, file: io.FileIO) -> None:
        self._file = file
        self.write_error: OSError | None = None

    @override
    def writable(self) -> bool:
        return True

    @override
    def seekable(self) -> bool:
        return True

    @override
    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        return self._file.seek(offset, whence)

    @override
    def write(self, data: Buffer, /) -> int:
        try:
            return self._file.write(data)  # `BufferedWriter` retries after a short write.
        except OSError as error:
            self.write_error = error
            raise


def _stat_replaceable_file(path: Path) -> os.stat_result | None:
    """Returns None if `path` does not exist. A rename needs no permission on the file, so that is checked here."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    if stat.S_ISDIR(status.st_mode):
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "Not a regular file")
    if not status.st_mode & _WRITE_PERMISSIONS or not os.access(path, os.W_OK):  # For root, `access` always succeeds.
        raise OSError(errno.EACCES, "File is read-only")
    return status


def _copy_ownership_and_permissions(original: os.stat_result, descriptor: int) -> None:
    """Only root may change an owner, and some file systems, such as FAT, store neither."""
    with suppress(OSError):
        os.fchown(descriptor, -1, original.st_gid)
        os.fchown(descriptor, original.st_uid, -1)
    with suppress(OSError):
        os.fchmod(descriptor, stat.S_IMODE(original.st_mode))


def _sync_directory(directory: Path) -> None:
    """Makes the rename durable where possible. If it fails, a crash still leaves the old or the new file."""
    with suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
