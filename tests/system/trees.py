"""Source trees for tests, and a way to compare trees."""

import hashlib
import json
import os
import random
import stat

from harness import KIB, MIB

RECORD = ".stokefs-drain-record"


def noise(size, seed=0):
    return random.Random(f"{size} {seed}").randbytes(size)


def make_files(root, count, size):
    """Gives each file's content by its path from the root."""
    contents = {f"{number // 500:03}/{number:06}": noise(size, number) for number in range(count)}
    write_files(root, contents)
    return contents


def make_awkward_tree(root, large=True):
    """One of everything that a dataset can hold."""
    sizes = [0, 1, 4095, 4096, 4097, 10_000]
    if large:
        sizes += [256 * KIB, 512 * KIB + 1, 4 * MIB - 1, 4 * MIB, 9 * MIB + 3]
    (root / "sizes").mkdir()
    for size in sizes:
        (root / "sizes" / str(size)).write_bytes(noise(size))
    names = [b"with space", b"new\nline", b"\xff\xfe", "é".encode(), "e\u0301".encode(), b"-x"]
    for name in [*names, b"n" * 255, b"a.b", b"a0", b"A", b"set@1", b"back\\slash"]:
        (root / os.fsdecode(name)).write_bytes(name)
    (root / "a/b/c/empty").mkdir(parents=True)
    (root / "a/b/c/deep").write_text("deep")
    (root / "relative").symlink_to("a/b/c/deep")
    (root / "a/to-folder").symlink_to("../sizes")
    (root / "dangling").symlink_to("nothing")
    (root / "long-target").symlink_to("x/" * 2047 + "x")
    os.link(root / "sizes/4097", root / "a/second-link")
    os.link(root / "sizes/4097", root / "third-link")
    os.link(root / "relative", root / "linked-link", follow_symlinks=False)
    if os.geteuid() == 0:
        os.chown(root / "a0", 1234, 4_000_000_000)
        os.chown(root / "dangling", 5, 6, follow_symlinks=False)
        os.chown(root / "a/b", 7, 8)
    for name, mode in {
        "A": 0o400,
        "a.b": 0o6755,
        "a/b/c": 0o1777,
        "sizes": 0o550,
        "": 0o751,
    }.items():
        (root / name).chmod(mode)
    for number, path in enumerate([root, *sorted(root.rglob("*"))]):
        os.utime(path, ns=(0, 1_700_000_000_123_456_789 + number), follow_symlinks=False)
    os.utime(root / "a0", ns=(0, -86_400_000_000_001))
    os.utime(root / "A", ns=(0, 5_000_000_000_999_999_999))


def names_in(folder):
    """But for a drain's record."""
    return sorted(set(os.listdir(folder)) - {RECORD})


def describe(root):
    """Everything about a tree that StokeFS promises to keep, by path."""
    found, first_names = {}, {}
    pending = [""]
    while pending:
        name = pending.pop()
        path = os.path.join(root, name)
        status = os.lstat(path)
        facts = {
            "mode": oct(status.st_mode),
            "owner": [status.st_uid, status.st_gid],
            "mtime_ns": status.st_mtime_ns,
        }
        if stat.S_ISDIR(status.st_mode):
            pending += sorted(os.path.join(name, child) for child in names_in(path))
        else:
            facts |= {"size": status.st_size, "links": status.st_nlink}
        facts["same_as"] = first_names.setdefault(status.st_ino, name)
        if stat.S_ISLNK(status.st_mode):
            facts["target"] = os.readlink(path)
        elif stat.S_ISREG(status.st_mode):
            with open(path, "rb") as file:
                facts["sha256"] = hashlib.file_digest(file, "sha256").hexdigest()
        found[name] = facts
    return found


def describe_volume(root):
    """And all else that a volume keeps."""
    found = describe(root)
    for name, facts in found.items():
        path = os.path.join(root, name)
        status = os.lstat(path)
        facts |= {"atime_ns": status.st_atime_ns, "ctime_ns": status.st_ctime_ns}
        facts |= {"blocks": status.st_blocks, "device": status.st_rdev}
        if not stat.S_ISLNK(status.st_mode):
            facts["xattrs"] = {each: os.getxattr(path, each).hex() for each in os.listxattr(path)}
    return found


def describe_restored(root, target):
    """What a restore gives to any user. Only a record has the folders' times, and the top."""
    found = without(describe(root), "owner")
    if not (target / RECORD).exists():
        del found[""]
        for facts in found.values():
            if "size" not in facts:
                del facts["mtime_ns"]
    return found


def digest_of(description):
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()


def without(description, *keys):
    return {
        path: {key: value for key, value in facts.items() if key not in keys}
        for path, facts in description.items()
    }


def write_files(root, contents):
    for name, content in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)


def contents_of(root):
    """Each regular file's bytes, by path."""
    files = [path for path in root.rglob("*") if path.is_file() and not path.is_symlink()]
    return {
        str(path.relative_to(root)): path.read_bytes() for path in files if RECORD not in path.parts
    }


def outgrow_memory(root):
    """Adds a hole that makes the tree larger than this machine's memory."""
    with (root / "hole").open("wb") as file:
        file.truncate(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))


def make_shards(root, count, size):
    """Gives their contents by name. They are large files of a tree that does not fit in memory."""
    contents = {f"shard{number:02}": noise(size + 1001 * number, number) for number in range(count)}
    write_files(root, contents)
    outgrow_memory(root)
    return contents
