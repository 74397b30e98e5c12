"""Harm to stored bytes, and real file systems that can fill up, fail and lose power."""

import fcntl
import os
import struct
import subprocess

from harness import MIB, errno_of, need_root

HEADER, BLOCK, SEALED_BLOCK = 4096, 4096, 4100
EXT4_SHUTDOWN, WITHOUT_FLUSHING = 0x8004587D, 2


def flip(path, offset):
    with path.open("r+b") as file:
        byte = os.pread(file.fileno(), 1, offset)[0]
        os.pwrite(file.fileno(), bytes([byte ^ 1]), offset)


class Disk:
    """An ext4 of its own, on a loop device."""

    def __init__(self, site, name, size=256 * MIB):
        need_root("mount a file system")
        self.image, self.point = site.root / f"{name}.image", site.root / name
        self.point.mkdir()
        with self.image.open("wb") as image:
            image.truncate(size)
        subprocess.run(["mkfs.ext4", "-q", "-m0", "-b4096", self.image], check=True)
        self.mount()
        site.cleanups.append(lambda: subprocess.run(["umount", "-l", self.point], check=False))

    def mount(self):
        subprocess.run(["mount", "-o", "loop", self.image, self.point], check=True, timeout=60)

    def fail(self):
        """All that was not synced is lost, and every call gives EIO from now on."""
        assert self.point.is_mount(), "this would shut down the machine's own file system"
        root = os.open(self.point, os.O_RDONLY)
        fcntl.ioctl(root, EXT4_SHUTDOWN, struct.pack("I", WITHOUT_FLUSHING))
        os.close(root)

    def remount(self):
        subprocess.run(["umount", self.point], check=True, timeout=60)
        self.mount()

    def fill(self, leaving=MIB):
        """In ever smaller pieces, since others may be writing too."""
        with (self.point / "filler").open("wb") as filler:
            size, piece = 0, 64 * MIB
            while piece >= BLOCK:
                free = os.statvfs(self.point)
                fits = free.f_bavail * free.f_frsize - piece >= leaving
                if fits and not errno_of(os.posix_fallocate, filler.fileno(), size, piece):
                    size += piece
                else:
                    piece //= 2

    def free(self):
        (self.point / "filler").unlink()
