"""What the fault run's writers do on a volume, and what each call should make of a tree.

The calls run in a process of their own. A tree is each path's content, or None for a folder.
"""

import fcntl
import hashlib
import os
import time

OPEN_LOGS = {}


def read_uncached(path):
    with path.open("rb", buffering=0) as file:
        content = file.read()
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return content


def digest(content):
    return None if content is None else (len(content), hashlib.sha1(content).hexdigest())


def read_tree(root):
    tree = {}
    for entry in list(os.scandir(root)):
        if entry.is_dir():
            tree[entry.name] = None
            inner = read_tree(root / entry.name)
            tree |= {f"{entry.name}/{path}": content for path, content in inner.items()}
        else:
            tree[entry.name] = read_uncached(root / entry.name)
    return tree


def digests(tree):
    return {path: digest(content) for path, content in tree.items()}


def read_digests(root):
    return digests(read_tree(root))


def patched(content, offset, piece):
    if not piece:
        return content
    return content[:offset].ljust(offset, b"\0") + piece + content[offset + len(piece) :]


def is_partly_patched(found, content, offset, piece):
    """A write that fails may have stored its beginning, and nothing else."""
    stored = found[offset : offset + len(piece)]
    low, high = 0, len(stored)
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if stored[:middle] == piece[:middle] else (low, middle - 1)
    return found == patched(content, offset, piece[:low])


def write(path, mode, offset, piece, syncs):
    with path.open(mode) as file:
        file.seek(offset)
        file.write(piece)
        if syncs:
            file.flush()
            os.fsync(file.fileno())


def append_and_sync(path, piece):
    """The file stays open, so only the fsync can have made the piece durable."""
    if path not in OPEN_LOGS:
        OPEN_LOGS[path] = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    assert os.write(OPEN_LOGS[path], piece) == len(piece)
    os.fsync(OPEN_LOGS[path])


def close_logs():
    while OPEN_LOGS:
        os.close(OPEN_LOGS.popitem()[1])


def add_under_lock(path, record, seconds):
    """Two nodes that both held the lock would write at one offset. The name says which kind."""
    with path.open("r+b", buffering=0) as file:
        if path.name == "flock":
            fcntl.flock(file, fcntl.LOCK_EX)
        else:
            fcntl.lockf(file, fcntl.LOCK_EX)
        end = len(file.read())
        time.sleep(seconds)
        assert os.pwrite(file.fileno(), record, end) == len(record)
