"""Tells mounts which files will be read. fs/dataset/plan_protocol.h has the request's layout."""

from __future__ import annotations

import fcntl
import os
import re
import struct
import time
from contextlib import suppress

PLAN_IOCTL = 0xDFF84B02
HEADER = struct.Struct("=8sII")  # The plan, flags, and the length of the paths.
PATH_BYTES = 8168
CANCEL = 1
REMEMBERED_FOLDERS = 65536
REST_SECONDS = 30  # After a failure, which may have taken five.


def mount_points() -> list[bytes]:
    """Each with a final slash, the longest first."""
    try:
        with open("/proc/self/mounts", "rb") as table:
            rows = [line.split(b" ") for line in table]
    except OSError:
        return []
    points = [
        re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), row[1]) + b"/"
        for row in rows
        if row[2:3] == [b"fuse.stokefs"]
    ]
    return sorted(points, key=len, reverse=True)


class Plan:
    """One order, over any number of mounts. Only speed depends on it, so nothing here fails."""

    def __init__(self, points: list[bytes]) -> None:
        self._points = points
        self._name = os.urandom(8)  # Not from `random`, whose state is the program's.
        self._folders: dict[bytes, tuple[bytes, bytes] | None] = {}
        self._unsent: dict[bytes, bytearray] = {}  # By mount point.
        self._owner = os.getpid()
        self._resting_until: dict[bytes, float] = {}

    def add(self, path: bytes) -> bool:
        """False if it is on no mount."""
        folder, slash, name = path.rpartition(b"/")
        found = self._locate(folder or slash)
        if found is None:
            return False
        point, entry = found[0], found[1] + name + b"\0"
        unsent = self._unsent.setdefault(point, bytearray())
        if len(unsent) + len(entry) > PATH_BYTES:
            self._send(point)
        if len(entry) <= PATH_BYTES:
            unsent += entry
        return True

    def flush(self) -> None:
        for point, unsent in self._unsent.items():
            if unsent:
                self._send(point)

    def cancel(self) -> None:
        """Not in a forked worker, which also drops its copy of an epoch."""
        for point in self._unsent if os.getpid() == self._owner else []:
            self._send(point, CANCEL)

    def _locate(self, folder: bytes) -> tuple[bytes, bytes] | None:
        """Its mount point, and its path from there. It looks at nothing below a mount point."""
        if folder not in self._folders:
            parent, name = os.path.split(folder)
            found = self._locate(parent) if parent != folder else None
            if found is not None:
                found = found[0], found[1] + name + b"/"
            else:
                with suppress(OSError, ValueError):
                    real = os.path.realpath(folder) + b"/"
                    point = next(filter(real.startswith, self._points), None)
                    found = (point, real[len(point) :]) if point else None
            if len(self._folders) >= REMEMBERED_FOLDERS:
                self._folders.clear()
            self._folders[folder] = found
        return self._folders[folder]

    def _send(self, point: bytes, flags: int = 0) -> None:
        unsent = self._unsent[point]
        request = bytearray(HEADER.pack(self._name, flags, len(unsent)))
        request += unsent.ljust(PATH_BYTES, b"\0")
        unsent.clear()
        if time.monotonic() < self._resting_until.get(point, 0):
            return
        try:
            # Opened each time, so that no forked worker keeps the mount busy.
            folder = os.open(point, os.O_RDONLY | os.O_DIRECTORY)
            try:
                fcntl.ioctl(folder, PLAN_IOCTL, request)
            finally:
                os.close(folder)
        except OSError:
            self._resting_until[point] = time.monotonic() + REST_SECONDS
