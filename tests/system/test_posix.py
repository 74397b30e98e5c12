"""A mount behaves as a read-only file system should."""

import ctypes
import errno
import fcntl
import mmap
import os
import random
import sys

import pytest
from harness import GIB, KIB, MIB, mount_table
from trees import make_files, noise

CONTENT = noise(5 * MIB + 123)


@pytest.fixture
def mounted(cluster, source):
    (source / "file").write_bytes(CONTENT)
    (source / "folder").mkdir()
    cluster.stage(source)
    return cluster.mount() / "set"


def test_reads_at_any_offset_are_right_and_end_at_the_end(mounted):
    generator = random.Random(1)
    with (mounted / "file").open("rb") as file:
        for _ in range(300):
            offset = generator.randrange(len(CONTENT) + 5000)
            length = generator.choice([1, 4096, 70_000, 2 * MIB])
            assert os.pread(file.fileno(), length, offset) == CONTENT[offset : offset + length]


def test_shared_and_private_mappings_work(mounted):
    with (mounted / "file").open("rb") as file:
        private = mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE)
        shared = mmap.mmap(file.fileno(), 0, mmap.MAP_SHARED, mmap.PROT_READ)
    with private, shared:
        private[3 * MIB : 3 * MIB + 4] = b"mine"
        assert shared[:] == CONTENT
        assert private[:] == CONTENT[: 3 * MIB] + b"mine" + CONTENT[3 * MIB + 4 :]


def test_direct_reads_work(mounted):
    descriptor = os.open(mounted / "file", os.O_RDONLY | os.O_DIRECT)
    with mmap.mmap(-1, 768 * KIB) as aligned:
        content = b""
        while count := os.readv(descriptor, [aligned]):
            content += aligned[:count]
    os.close(descriptor)
    assert content == CONTENT


def test_read_locks_are_granted_and_seen_by_others(cluster, mounted):
    with (mounted / "file").open("rb") as file:
        fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        cluster.finish(cluster.spawn("flock", "-n", "--shared", mounted / "file", "true"))
        cluster.finish(cluster.spawn("flock", "-n", "--exclusive", mounted / "file", "true"), 1)


def test_a_forked_child_shares_an_open_file(cluster, mounted):
    script = (
        "import os, sys; fd = os.open(sys.argv[1], os.O_RDONLY); os.read(fd, 5)\n"
        "if os.fork(): os.wait()\n"
        "print(os.read(fd, 5).hex(), flush=True)"
    )
    printed = cluster.finish(cluster.spawn(sys.executable, "-c", script, mounted / "file")).stdout
    assert printed.split() == [CONTENT[5:10].hex(), CONTENT[10:15].hex()]


def test_seekdir_and_rewinddir_work_across_segments(cluster, source):
    names = [f"{number:05}" for number in range(5000)]
    for name in names:
        (source / name).touch()
    cluster.stage(source)
    libc = ctypes.CDLL(None)
    libc.opendir.restype = libc.readdir64.restype = ctypes.c_void_p
    libc.telldir.restype = ctypes.c_long
    stream = ctypes.c_void_p(libc.opendir(bytes(cluster.mount() / "set")))

    def next_name():
        entry = libc.readdir64(stream)
        return entry and ctypes.string_at(entry + 19).decode()

    listed = [(libc.telldir(stream), next_name()) for _ in range(3000)]
    for place, name in random.Random(1).sample(listed, 50):
        libc.seekdir(stream, ctypes.c_long(place))
        assert next_name() == name
    libc.rewinddir(stream)
    assert list(iter(next_name, None)) == [".", "..", *names]
    libc.closedir(stream)


def test_statfs_gives_the_cluster_s_figures(site, source):
    site.start_cluster(stores=2, capacity="1G")
    make_files(source, 10, MIB)
    site.stage(source)
    usage = os.statvfs(site.mount())
    assert usage.f_blocks * usage.f_frsize == 2 * GIB
    assert (usage.f_blocks - usage.f_bavail) * usage.f_frsize == site.used_bytes() > 10 * MIB
    assert (usage.f_files - usage.f_ffree, usage.f_namemax) == (12, 255)


def test_every_write_fails_with_erofs(mounted):
    file, new = mounted / "file", mounted / "new"
    writes = [
        lambda: os.open(file, os.O_WRONLY),
        lambda: os.open(file, os.O_RDWR),
        lambda: os.open(file, os.O_RDONLY | os.O_TRUNC),
        lambda: os.open(new, os.O_CREAT | os.O_WRONLY),
        lambda: os.open(mounted, os.O_TMPFILE | os.O_WRONLY),
        lambda: os.truncate(file, 0),
        lambda: os.mkdir(new),
        lambda: os.mkdir(mounted.parent / "new"),
        lambda: os.mkfifo(new),
        lambda: os.rmdir(mounted / "folder"),
        lambda: os.unlink(file),
        lambda: os.rename(file, new),
        lambda: os.link(file, new),
        lambda: os.symlink("file", new),
        lambda: os.chmod(file, 0o600),
        lambda: os.chown(file, 1, 1),
        lambda: os.utime(file),
        lambda: os.setxattr(file, "user.name", b"value"),
    ]
    for write in writes:
        with pytest.raises(OSError, match=os.strerror(errno.EROFS)):
            write()
    assert {"ro", "nosuid", "nodev"} <= set(mount_table()[mounted.parent])


def test_bad_paths_get_the_usual_errors(mounted):
    expected = {
        "missing": errno.ENOENT,
        "file/below": errno.ENOTDIR,
        "n" * 256: errno.ENAMETOOLONG,
        "../missing": errno.ENOENT,
        "../set@2": errno.ENOENT,
        "../set@01": errno.ENOENT,
    }
    for name, number in expected.items():
        with pytest.raises(OSError, match=os.strerror(number)):
            os.stat(mounted / name)


def test_a_directory_keeps_its_path_when_its_other_name_is_used(cluster, mounted):
    numbered = mounted.with_name("set@1")
    script = f"ls {numbered}/folder {mounted}/folder >/dev/null; /bin/pwd -P"
    for folder in [mounted / "folder", numbered / "folder"]:
        assert cluster.finish(cluster.spawn("sh", "-c", script, cwd=folder)).stdout == f"{folder}\n"
    assert (numbered / "file").stat().st_ino == (mounted / "file").stat().st_ino


def test_mounts_work_where_pages_have_64_kib(cluster, source):
    (source / "file").write_bytes(noise(3 * MIB))
    cluster.stage(source)
    liar, text = cluster.root / "pages.so", cluster.root / "pages.c"
    text.write_text(
        "int getpagesize(void) { return 65536; }\n"
        "unsigned long __getauxval(unsigned long);\n"
        "unsigned long getauxval(unsigned long key) { return key == 6 ? 65536 : __getauxval(key); }"
    )
    cluster.finish(cluster.spawn("cc", "-shared", "-fPIC", "-o", liar, text))
    cluster.env["LD_PRELOAD"] = str(liar)
    content = (cluster.mount() / "set/file").read_bytes()
    (cluster.volume() / "file").write_bytes(content)
    assert (cluster.mount_volume() / "file").read_bytes() == noise(3 * MIB)
