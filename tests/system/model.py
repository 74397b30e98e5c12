"""Random operations, done to a local directory and to a volume, with the outcomes compared."""

import ctypes
import errno
import mmap
import os
import random
import stat
from collections import Counter

from harness import KIB, MIB
from trees import describe, without

LIBC = ctypes.CDLL(None, use_errno=True)
AT_FDCWD, NOREPLACE, EXCHANGE, PUNCH_HOLE = -100, 1, 2, 3


def checked(result):
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def rename(old, new, flags):
    checked(LIBC.renameat2(AT_FDCWD, os.fsencode(old), AT_FDCWD, os.fsencode(new), flags))


def punch(fd, offset, length):
    checked(LIBC.fallocate(fd, PUNCH_HOLE, ctypes.c_int64(offset), ctypes.c_int64(length)))


def facts_of(status):
    size = 0 if stat.S_ISDIR(status.st_mode) else status.st_size
    return status.st_mode, status.st_nlink, size


def shape_of(root):
    return without(describe(root), "mtime_ns")


class Step:
    """One operation's choices, which are the same wherever it is done."""

    def __init__(self, seed, root):
        self.dice, self.root = random.Random(seed), root

    def path(self):
        depth = self.dice.choice([1, 1, 1, 2, 2, 3])
        return self.root.joinpath(*(self.dice.choice("abcd") for _ in range(depth)))

    def size(self):
        return self.dice.randrange(self.dice.choice([9, 9 * KIB, 90 * KIB, 90 * KIB, 5 * MIB]))

    def use_open_file(self, fd):
        seen = []
        for _ in range(self.dice.randrange(1, 9)):
            offset, length = self.size(), self.size() + 1
            match self.dice.choice(["write"] * 4 + ["read"] * 3 + ["cut", "punch", "sync", "map"]):
                case "write":
                    os.pwrite(fd, self.dice.randbytes(length), offset)
                case "read":
                    seen.append(hash(os.pread(fd, length, offset)))
                case "cut":
                    os.ftruncate(fd, offset)
                case "punch":
                    punch(fd, offset, length)
                case "sync":
                    os.fsync(fd)
                case "map" if size := os.fstat(fd).st_size:
                    with mmap.mmap(fd, size) as mapped:
                        begin, end = offset % size, min(size, offset % size + length)
                        mapped[begin:end] = self.dice.randbytes(end - begin)
            seen.append(facts_of(os.fstat(fd)))
        return seen

    def open(self):
        path = self.path()
        extras = [0, 0, os.O_CREAT, os.O_CREAT | os.O_EXCL, os.O_CREAT | os.O_TRUNC, os.O_APPEND]
        fd = os.open(path, os.O_RDWR | self.dice.choice(extras), 0o644)
        try:
            if self.dice.random() < 0.1:
                path.unlink()
            return self.use_open_file(fd)
        finally:
            os.close(fd)

    def save(self):
        with self.path().open(self.dice.choice(["wb", "ab"])) as file:
            file.write(self.dice.randbytes(self.size()))

    def xattr(self):
        path, name = self.path(), f"user.{self.dice.randrange(3)}"
        if self.dice.random() < 0.3:
            os.removexattr(path, name)
        else:
            os.setxattr(path, name, self.dice.randbytes(9), self.dice.randrange(3))
        return {each: os.getxattr(path, each) for each in os.listxattr(path)}

    def operations(self):
        path, dice = self.path, self.dice
        return {
            "open": (6, self.open),
            "save": (4, self.save),
            "read": (3, lambda: hash(path().read_bytes())),
            "truncate": (1, lambda: os.truncate(path(), self.size())),
            "mkdir": (4, lambda: path().mkdir()),
            "rmdir": (2, lambda: path().rmdir()),
            "unlink": (3, lambda: path().unlink()),
            "rename": (5, lambda: rename(path(), path(), dice.choice([0, 0, NOREPLACE, EXCHANGE]))),
            "link": (2, lambda: os.link(path(), path(), follow_symlinks=False)),
            "symlink": (1, lambda: path().symlink_to(dice.choice("abcd"))),
            "chmod": (1, lambda: path().chmod(0o700 | dice.randrange(0o100))),
            "stat": (1, lambda: facts_of(path().lstat())),
            "list": (1, lambda: sorted(os.listdir(path()))),
            "xattr": (1, self.xattr),
        }

    def run(self):
        """Gives its name, and its result or error."""
        operations = self.operations()
        [name] = self.dice.choices(list(operations), [weight for weight, _ in operations.values()])
        try:
            return name, "ok", operations[name][1]()
        except OSError as error:
            return name, errno.errorcode[error.errno], None


def compare(seed, steps, local, mounts, after_step=lambda: None):
    """Gives how often each operation had each outcome."""
    dice, counts = random.Random(seed), Counter()
    for number in range(steps):
        expected = Step(f"{seed} {number}", local).run()
        assert Step(f"{seed} {number}", dice.choice(mounts)).run() == expected, f"step {number}"
        counts[expected[:2]] += 1
        after_step()
    return counts
