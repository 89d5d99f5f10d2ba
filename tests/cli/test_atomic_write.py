"""`write_atomically`, and its callers: a write is complete, or it leaves the existing file unchanged."""

import errno
import io
import os
import resource
import stat
from contextlib import contextmanager, suppress

import numpy as np
import pytest

from pyconv import nn
from pyconv._files import write_atomically
from pyconv.cli import main


@pytest.fixture
def path(tmp_path):
    """An existing file, alone in its directory."""
    path = tmp_path / "file"
    path.write_bytes(b"old")
    return path


def assert_unchanged(path):
    assert path.read_bytes() == b"old"
    assert os.listdir(path.parent) == [path.name]


def write_bytes(path, data=b"new"):
    with write_atomically(path) as stream:
        stream.write(data)


@contextmanager
def limit_file_size(nbytes):
    """Simulates a full disk: a write across the limit is short, and the next one fails."""
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (nbytes, original_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)


def test_content_appears_only_on_exit(path):
    with write_atomically(path) as stream:
        stream.write(b"xew")
        stream.seek(0)
        stream.write(b"n")
        stream.close()
        assert path.read_bytes() == b"old"
    assert path.read_bytes() == b"new"
    assert os.listdir(path.parent) == [path.name]


def test_new_file_follows_umask(tmp_path):
    original_umask = os.umask(0o027)
    try:
        write_bytes(tmp_path / "new")
    finally:
        os.umask(original_umask)
    assert stat.S_IMODE((tmp_path / "new").stat().st_mode) == 0o640


def test_symlink_and_permissions_are_kept(path):
    path.chmod(0o664)
    link = path.with_name("link")
    link.symlink_to(path.name)
    write_bytes(link)
    assert link.is_symlink()
    assert path.read_bytes() == b"new"
    assert stat.S_IMODE(path.stat().st_mode) == 0o664


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change a file's owner")
def test_owner_is_kept(path):
    os.chown(path, 1234, 5678)
    write_bytes(path)
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 5678)


@pytest.mark.parametrize("exception", [ValueError, KeyboardInterrupt])
def test_exception_in_block_keeps_existing_file(path, exception):
    with pytest.raises(exception), write_atomically(path):
        raise exception
    assert_unchanged(path)


@pytest.mark.parametrize("function", ["fsync", "replace"])
def test_failed_system_call_keeps_existing_file(path, function, monkeypatch):
    def raise_io_error(*arguments):
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    monkeypatch.setattr(os, function, raise_io_error)
    with pytest.raises(OSError, match="Input/output error") as error:
        write_bytes(path)
    assert error.value.filename == str(path)
    assert_unchanged(path)


def test_failed_close_keeps_existing_file(path, monkeypatch):
    class FileWithFailingClose(io.FileIO):
        def close(self):
            if not self.closed:
                super().close()
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(io, "FileIO", FileWithFailingClose)
    with pytest.raises(OSError, match="No space left"):
        write_bytes(path)
    assert_unchanged(path)


@pytest.mark.parametrize("nbytes", [200, 1_000_000], ids=["buffered", "unbuffered"])
def test_write_error_is_raised_even_if_encoder_ignores_it(path, nbytes):
    def write_and_ignore_errors():
        with write_atomically(path) as stream, suppress(OSError):
            stream.write(bytes(nbytes))

    with limit_file_size(100), pytest.raises(OSError, match="File too large"):
        write_and_ignore_errors()
    assert_unchanged(path)


def test_read_only_file_is_not_replaced(path):
    path.chmod(0o444)
    with pytest.raises(PermissionError, match="read-only"):
        write_bytes(path)
    assert_unchanged(path)


@pytest.mark.parametrize(("create", "message"), [(os.mkfifo, "Not a regular file"), (os.mkdir, "Is a directory")])
def test_special_file_is_not_replaced(tmp_path, create, message):
    create(tmp_path / "special")
    (tmp_path / "link").symlink_to("special")
    mode = (tmp_path / "special").stat().st_mode
    for name in ("special", "link"):
        with pytest.raises(OSError, match=message):
            write_bytes(tmp_path / name)
    assert (tmp_path / "link").stat().st_mode == mode
    assert sorted(os.listdir(tmp_path)) == ["link", "special"]


def get_size_limits(path):
    """Limits that interrupt a rewrite of `path` in its header, in its middle, and at its last byte."""
    size = path.stat().st_size
    return (4, size // 2, size - 1)


@pytest.mark.parametrize("suffix", [".npy", ".png", ".jpg", ".tif"])
def test_filter_command_keeps_output_on_full_disk(tmp_path, suffix, capsys):
    if suffix != ".npy":
        for module_name in ("PIL", "imagecodecs", "tifffile"):
            pytest.importorskip(module_name)
    np.save(tmp_path / "input.npy", np.random.default_rng(0).integers(0, 256, (250, 256), np.uint8))
    path = tmp_path / "output" / f"image{suffix}"
    path.parent.mkdir()
    command = ["filter", str(tmp_path / "input.npy"), str(path), "-f", "sobel"]
    assert main(command) == 0
    for nbytes in get_size_limits(path):
        path.write_bytes(b"old")
        with limit_file_size(nbytes):
            status = main(command)
        assert status == 1
        assert capsys.readouterr().err == f"pyconv: error: cannot write {path}: File too large\n"
        assert_unchanged(path)


def test_network_save_keeps_file_on_full_disk(path):
    net = nn.build(nn.Dense(300, 300))
    net.save(path)
    for nbytes in get_size_limits(path):
        path.write_bytes(b"old")
        with limit_file_size(nbytes), pytest.raises(OSError, match="File too large"):
            net.save(path)
        assert_unchanged(path)
