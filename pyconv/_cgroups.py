"""Reads the CPU quota of this process from Linux's cgroups, version 1 or 2."""

import math
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

type _Path = str | os.PathLike[str]


class _Mount(NamedTuple):
    root: str  # The cgroup that is visible at `directory`.
    directory: str


def read_cpu_quota(root_directory: _Path = "/") -> int | None:
    """The smallest quota of this process's cgroup and its visible ancestors, in CPUs. None if there is none."""
    quotas = []
    for line in _read_text(root_directory, "proc/self/cgroup").split("\n"):
        controllers, separator, cgroup_path = line.partition(":")[2].partition(":")  # version 2 lists no controllers
        if not separator or (controllers and "cpu" not in controllers.split(",")):
            continue
        mounts = list(_iterate_mounts(root_directory, is_version_2=not controllers))
        for mount in mounts or _get_conventional_mounts(controllers):
            for directory in _iterate_ancestors(cgroup_path, mount):
                if quota := _read_directory_quota(os.path.join(root_directory, directory)):
                    quotas.append(quota)
    return min(quotas, default=None)


def _read_text(directory: _Path, name: str) -> str:
    """Empty if the file is unreadable. It is decoded as a file name is, since a cgroup's name may hold any bytes."""
    try:
        with open(os.path.join(directory, name), "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def _iterate_mounts(root_directory: _Path, *, is_version_2: bool) -> Iterator[_Mount]:
    """Yields the mounts of the version 2 hierarchy, or of the version 1 hierarchy that has the cpu controller."""
    for line in _read_text(root_directory, "proc/self/mountinfo").split("\n"):
        mount_fields, _, filesystem_fields = line.partition(" - ")
        match mount_fields.split(" "), filesystem_fields.split(" "):
            case [_, _, _, root, directory, *_], [filesystem, _, options]:
                has_cpu_controller = filesystem == "cgroup" and "cpu" in options.split(",")
                if filesystem == "cgroup2" if is_version_2 else has_cpu_controller:
                    yield _Mount(root=_unescape_path(root), directory=_unescape_path(directory))


def _unescape_path(path: str) -> str:
    """mountinfo writes a space, a tab, a newline and a backslash as octal escapes."""
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path)


def _get_conventional_mounts(controllers: str) -> list[_Mount]:
    names = (controllers, "cpu") if controllers else ("",)
    return [_Mount(root="/", directory=f"/sys/fs/cgroup/{name}") for name in names]


def _iterate_ancestors(cgroup_path: str, mount: _Mount) -> Iterator[str]:
    """Yields the directories, relative to "/", of the cgroup and of its ancestors that `mount` shows."""
    root = [name for name in mount.root.split("/") if name]
    names = [name for name in cgroup_path.split("/") if name]
    relative_names = names[len(root) :]
    if names[: len(root)] == root and ".." not in relative_names:  # ".." leaves the cgroup namespace
        for depth in range(len(relative_names) + 1):
            yield os.path.join(mount.directory.lstrip("/"), *relative_names[:depth])


def _read_directory_quota(directory: _Path) -> int | None:
    """One cgroup's quota in CPUs, rounded up. None if it is unlimited."""
    fields = _read_text(directory, "cpu.max").split()
    if not fields:
        fields = _read_text(directory, "cpu.cfs_quota_us").split() + _read_text(directory, "cpu.cfs_period_us").split()
    if len(fields) != 2 or not all(field.isdecimal() and int(field) for field in fields):
        return None
    quota, period = map(int, fields)
    return math.ceil(quota / period)
