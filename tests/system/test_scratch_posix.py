"""A volume is a POSIX file system: it does what a local directory does."""

import mmap
import os
import socket
import stat
import sys
import time

import pytest
from harness import GIB, KIB, MIB, errno_of, need_root, wait_until
from model import compare, shape_of
from trees import describe, make_awkward_tree, noise


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_random_operations_on_two_mounts_match_a_local_directory(cluster, mounts, source, seed):
    counts = compare(seed, 1500, source, mounts)
    assert len([name for name, outcome in counts if outcome == "ok"]) == 14
    assert {"EEXIST", "EISDIR", "ENOENT", "ENOTDIR"} <= {outcome for _, outcome in counts}
    assert shape_of(mounts[0]) == shape_of(mounts[1]) == shape_of(source)
    cluster.finish(cluster.spawn("sh", "-c", "rm -r ./*", cwd=mounts[0]))
    cluster.wait_until_empty()
    wait_until(lambda: [cluster.volume_state()[key] for key in ["used_bytes", "inodes"]] == [0, 0])


def test_every_kind_of_file_survives_a_copy_and_a_restart(cluster, mounts, source):
    make_awkward_tree(source)
    cluster.finish(cluster.spawn("cp", "-a", source, mounts[0] / "copy"))
    for daemon in [cluster.meta, *cluster.stores]:
        daemon.kill()
        daemon.start()
    assert describe(mounts[1] / "copy") == describe(source)


def test_special_files_and_long_names(mounts):
    one, other = mounts
    os.mkfifo(one / "pipe")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(one / "socket"))
    kinds = {each.name: stat.S_IFMT(each.stat().st_mode) for each in os.scandir(other)}
    assert kinds == {"pipe": stat.S_IFIFO, "socket": stat.S_IFSOCK}
    for call in [os.mkdir, os.stat, os.unlink, lambda path: os.rename(one / "pipe", path)]:
        assert errno_of(call, one / ("n" * 256)) == "ENAMETOOLONG"


AS_USERS = """
import errno, os, stat, sys
os.chdir(sys.argv[1])
os.umask(0)
def by(uid, code, groups=()):
    if os.fork() == 0:
        os.setgroups(groups)
        os.setgid(uid)
        os.setuid(uid)
        try:
            exec(code)
            print(uid, code, "ok", flush=True)
        except OSError as error:
            print(uid, code, errno.errorcode[error.errno], flush=True)
        os._exit(0)
    os.wait()
    for name in ["open/f", "open/d", "sticky/f", "team/f", "team/d"]:
        if os.path.exists(name):
            status = os.stat(name)
            print(" ", name, oct(status.st_mode), status.st_uid, status.st_gid, flush=True)
for name, mode in {"open": 0o777, "sticky": 0o1777, "closed": 0o700, "team": 0o2777}.items():
    os.mkdir(name)
    os.chmod(name, mode)
os.chown("team", 0, 77)
by(1, "open('closed/f', 'w')")
by(1, "os.listdir('closed')")
by(1, "os.close(os.open('open/f', os.O_CREAT, 0o640))")
for code in ["open('open/f')", "os.truncate('open/f', 0)", "os.chmod('open/f', 0o777)",
             "os.chown('open/f', 2, -1)", "os.utime('open/f')", "os.utime('open/f', (1, 1))",
             "os.setxattr('open/f', 'user.a', b'')"]:
    by(2, code)
by(1, "os.chown('open/f', 2, -1)")
by(1, "os.chown('open/f', -1, 9)")
by(1, "os.chown('open/f', -1, 9)", [9])
by(1, "os.chmod('open/f', 0o6777)")
for code in ["os.write(os.open('open/f', os.O_WRONLY), b'x')", "open('open/f', 'w')",
             "os.truncate('open/f', 5)", "os.utime('open/f')"]:
    by(0, "os.chmod('open/f', 0o6777)")
    by(2, code)
by(0, "os.chown('open/f', 3, 3)")
by(1, "open('sticky/f', 'w')")
for code in ["os.unlink('sticky/f')", "os.rename('sticky/f', 'open/g')",
             "os.rename('open/f', 'sticky/f')"]:
    by(2, code)
by(1, "os.mkdir('open/d', 0o555)")
by(2, "os.rename('open/d', 'team/d')")
by(1, "os.close(os.open('team/f', os.O_CREAT, 0o2755))")
by(1, "os.mkdir('team/d', 0o755)")
by(1, "os.write(os.open('open/read-only', os.O_CREAT | os.O_WRONLY, 0o444), b'x')")
by(1, "os.mknod('open/device', stat.S_IFCHR, 3)")
"""


def test_permissions_are_those_of_a_local_directory(cluster, source):
    need_root("act as other users")
    cluster.run("scratch", "create", "vol")
    local, ours = (
        cluster.finish(cluster.spawn(sys.executable, "-c", AS_USERS, root)).stdout.splitlines()
        for root in [source, cluster.mount_volume("--allow-other")]
    )
    assert ours == local
    assert {line.split()[-1] for line in ours} >= {"ok", "EACCES", "EPERM"}


def test_times_change_as_in_a_local_directory(mounts, source):
    def changed_times(root):
        (root / "folder").mkdir()
        (root / "elsewhere").mkdir()
        file = root / "folder/file"
        file.write_text("text")
        watched = {
            name: os.open(root / name, os.O_RDONLY) for name in ["folder", "elsewhere", file]
        }
        steps = [
            lambda: file.write_text("more"),
            lambda: os.truncate(file, 1),
            lambda: file.chmod(0o600),
            lambda: os.chown(file, -1, os.getegid()),
            lambda: os.utime(file),
            lambda: os.setxattr(file, "user.a", b"b"),
            lambda: os.link(file, root / "elsewhere/link"),
            lambda: os.unlink(root / "elsewhere/link"),
            lambda: errno_of(os.mkdir, file),
            lambda: file.open("a").close(),
            lambda: (root / "folder/link").symlink_to("x"),
            lambda: file.rename(root / "elsewhere/file"),
        ]

        def times():
            found = map(os.fstat, watched.values())
            return [time for each in found for time in [each.st_mtime_ns, each.st_ctime_ns]]

        changes = []
        for step in steps:
            before = times()
            time.sleep(0.02)
            step()
            changes.append([now > then for now, then in zip(times(), before, strict=True)])
        for fd in watched.values():
            os.close(fd)
        return changes

    assert changed_times(mounts[0]) == changed_times(source)


def test_a_time_set_while_writes_wait_is_kept(mounts):
    with (mounts[0] / "file").open("wb", buffering=0) as file:
        file.write(noise(MIB))
        os.utime(file.fileno(), ns=(1, 2))
    assert (mounts[1] / "file").stat().st_mtime_ns == 2


def test_a_file_with_no_name_can_be_given_one(cluster, mounts):
    def name(fd, path):
        os.link(f"/proc/self/fd/{fd}", path, src_dir_fd=fd, follow_symlinks=True)

    flags = os.O_TMPFILE | os.O_RDWR
    kept, barred = (os.open(mounts[0], flags | extra, 0o640) for extra in [0, os.O_EXCL])
    for fd in [kept, barred]:
        os.write(fd, noise(MIB))
    assert (os.listdir(mounts[1]), os.fstat(kept).st_nlink) == ([], 0)
    time.sleep(1.5)
    name(kept, mounts[0] / "file")
    assert errno_of(name, barred, mounts[0] / "other") == "ENOENT"
    assert (os.fstat(kept).st_nlink, os.fstat(kept).st_mode & 0o777) == (1, 0o640)
    for fd in [kept, barred]:
        os.close(fd)
    wait_until(lambda: cluster.volume_state()["inodes"] == 1)
    assert (mounts[1] / "file").read_bytes() == noise(MIB)


def test_holes_take_no_room(cluster, mounts):
    with (mounts[0] / "file").open("wb") as file:
        file.seek(5000 * GIB)
        file.write(b"end")
    with (mounts[1] / "file").open("rb") as file:
        assert os.pread(file.fileno(), 9, 5000 * GIB - 2) == b"\0\0end"
        assert os.pread(file.fileno(), 9 * MIB, GIB) == bytes(9 * MIB)
    assert (mounts[1] / "file").stat().st_blocks == 1
    assert cluster.volume_state()["used_bytes"] == 3


def test_a_mapping_is_written_after_its_descriptor_is_closed(mounts):
    content = noise(3 * MIB + 5)
    with (mounts[0] / "file").open("w+b") as file:
        file.truncate(len(content))
        mapped = mmap.mmap(file.fileno(), 0)
    with mapped:
        mapped[:] = content
    assert (mounts[1] / "file").read_bytes() == content


def test_a_listing_ends_though_each_entry_is_renamed_as_it_comes(mounts):
    names = {f"{number:04}" * 20 for number in range(700)}
    for name in names:
        (mounts[0] / name).touch()
    seen = []
    for entry in os.scandir(mounts[1]):
        seen.append(entry.name)
        os.rename(entry.path, entry.path + "+")
    assert sorted(seen) == sorted(names)


def test_extended_attributes_have_a_limit_and_one_namespace(mounts):
    file = mounts[0] / "file"
    file.touch()
    os.setxattr(file, "user.large", noise(60 * KIB))
    assert errno_of(os.setxattr, file, "user.more", noise(9 * KIB)) == "ENOSPC"
    assert errno_of(os.setxattr, file, "trusted.a", b"") in ("ENOTSUP", "EPERM")
    assert os.getxattr(mounts[1] / "file", "user.large") == noise(60 * KIB)


def test_a_volume_can_be_staged(cluster, mounts, source):
    make_awkward_tree(source)
    cluster.finish(cluster.spawn("cp", "-a", source, mounts[0] / "out put"))
    staged = cluster.staged("scratch://vol/out put", "set")
    assert staged["digest"] == cluster.staged(source, "local")["digest"]
    assert describe(cluster.mount() / "set") == describe(source)
    assert cluster.staged("scratch://vol//out put/", "set")["version"] == 1
    (mounts[1] / "out put/sizes/1").write_text("x")
    assert cluster.staged("scratch://vol/out put", "set")["bytes_sent"] == 1
    assert cluster.staged("scratch://vol/out put/sizes/4096", "lone")["bytes"] == 4096
    assert 'no "absent"' in cluster.fails("stage", "scratch://vol/absent", "other")
    assert 'no volume "absent"' in cluster.fails("stage", "scratch://absent", "other")
