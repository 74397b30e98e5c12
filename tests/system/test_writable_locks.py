"""Locks and appends of several nodes that write beside one dataset."""

import fcntl
import mmap
import os
import signal
import sqlite3
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from harness import errno_of, stopped, wait_until
from holders import obedient, silent

AT_ONCE = fcntl.LOCK_EX | fcntl.LOCK_NB
both_kinds_of_lock = pytest.mark.parametrize("lock", [fcntl.flock, fcntl.lockf])
both_layers = pytest.mark.parametrize("name", ["old", "new"])


def mount_two(cluster, source, *options):
    (source / "old").write_text("0")
    cluster.stage(source)
    tops = [cluster.mount("--writable=v", *options, at=f"node{n}") / "set" for n in range(2)]
    (tops[0] / "new").write_text("0")
    for top in tops * 50:  # Enough opens for the kernel to stop telling of them, if it may.
        assert (top / "old").read_text() == "0"
    return tops


@pytest.fixture
def nodes(cluster, source):
    return mount_two(cluster, source)


@both_layers
@both_kinds_of_lock
def test_a_lock_excludes_other_nodes_and_hands_over_the_data(nodes, lock, name):
    def count(top):
        with (top / name).open("r+b", 0) as file:
            for _ in range(60):
                lock(file, fcntl.LOCK_EX)
                os.pwrite(file.fileno(), b"%d" % (int(os.pread(file.fileno(), 9, 0)) + 1), 0)
                lock(file, fcntl.LOCK_UN)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(count, nodes))
    assert (nodes[0] / name).read_text() == "120"


@both_layers
@both_kinds_of_lock
def test_a_lock_outlasts_a_change_and_a_new_name_and_ends_with_its_close(nodes, lock, name):
    with (nodes[0] / name).open("r+b", 0) as held:
        lock(held, AT_ONCE)
        held.write(b"1")
        (nodes[0] / name).rename(nodes[0] / "moved")
        with (nodes[1] / "moved").open("r+b") as wanted:
            assert errno_of(lock, wanted, AT_ONCE) == "EAGAIN"
            held.close()
            assert errno_of(lock, wanted, AT_ONCE) is None


def test_readers_share_a_lock_on_an_unchanged_file_and_copy_nothing(cluster, nodes):
    before = cluster.volume_state("v")["used_bytes"]
    with (nodes[0] / "old").open() as one, (nodes[1] / "old").open() as other:
        for file in [one, other]:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        cluster.finish(cluster.spawn("flock", "-n", nodes[0] / "old", "true"), 1)
    cluster.finish(cluster.spawn("flock", "--wait", 10, nodes[0] / "old", "true"))
    assert cluster.volume_state("v")["used_bytes"] == before


def test_a_reader_s_lock_is_free_elsewhere_as_soon_as_its_file_is_closed(nodes):
    holder = (nodes[0] / "old").open("rb", 0)
    for turn in range(1, 300):
        following = (nodes[turn % 2] / "old").open("rb", 0)
        holder.close()
        holder = following
        assert errno_of(fcntl.flock, holder, AT_ONCE) is None
    holder.close()


def test_a_file_that_another_node_has_removed_can_still_be_locked(cluster, nodes):
    with (nodes[1] / "new").open("r+") as file:
        (nodes[0] / "new").unlink()
        cluster.run("umount", nodes[0].parent)
        time.sleep(3)  # By then the service has freed what nobody holds.
        fcntl.flock(file, AT_ONCE)
        assert (os.fstat(file.fileno()).st_nlink, file.read()) == (0, "0")


def test_any_close_ends_a_process_s_posix_locks_and_a_death_ends_all(cluster, nodes):
    with (nodes[0] / "new").open("r+") as one, (nodes[1] / "new").open("r+") as other:
        fcntl.lockf(one, AT_ONCE)
        (nodes[0] / "new").open().close()
        assert errno_of(fcntl.lockf, other, AT_ONCE) is None
    holder = cluster.spawn("flock", "-F", nodes[0] / "lock", "sh", "-c", "echo; exec sleep 99")
    holder.stdout.readline()
    cluster.finish(cluster.spawn("flock", "--wait", 0.3, nodes[1] / "lock", "true"), 1)
    waiter = cluster.spawn("flock", nodes[1] / "lock", "true")
    holder.kill()
    cluster.finish(waiter)


@pytest.mark.parametrize(
    ("name", "how", "length"),
    [("x.lock", AT_ONCE, 1), ("x-lock", AT_ONCE, 0), ("x-lock", fcntl.LOCK_EX, 1)],
)
def test_a_lock_that_only_resembles_lmdb_s_excludes_other_nodes(nodes, name, how, length):
    with (nodes[0] / name).open("w") as held, (nodes[1] / name).open("w") as wanted:
        fcntl.lockf(held, how, length)
        assert errno_of(fcntl.lockf, wanted, AT_ONCE) == "EAGAIN"


@pytest.mark.parametrize("node", [0, 1])
@pytest.mark.parametrize("how", [AT_ONCE, fcntl.LOCK_EX])
def test_another_program_that_locks_as_lmdb_does_is_still_excluded(cluster, nodes, node, how):
    holder, rival = obedient(cluster, nodes[0]), obedient(cluster, nodes[node])
    assert holder(f"file = open('old-lock', 'w'); fcntl.lockf(file, {how}, 1)") == "ok"
    assert rival(f"file = open('old-lock', 'w'); fcntl.lockf(file, {AT_ONCE}, 1)") == "EAGAIN"
    assert [holder("file.close()"), rival(f"fcntl.lockf(file, {how}, 1)")] == ["ok"] * 2


def test_a_first_lock_waits_through_an_outage_of_the_service(cluster, nodes):
    with (nodes[0] / "new").open("r+") as file, ThreadPoolExecutor() as pool:
        with stopped(cluster.meta):
            locking = pool.submit(errno_of, fcntl.lockf, file, AT_ONCE)
            time.sleep(7)
        assert locking.result() is None


@pytest.mark.parametrize("cause", ["silence", "death"])
def test_a_process_that_has_lost_a_lock_cannot_write_through_a_mapping(site, source, cause):
    site.start_cluster(meta=["--mount-lease", 3])
    nodes = mount_two(site, source)
    (nodes[0] / "own").write_text("0")
    loser, bystander = obedient(site, nodes[0]), obedient(site, nodes[0])
    assert loser("lock = open('old', 'r+'); fcntl.flock(lock, fcntl.LOCK_EX)") == "ok"
    for do, name in [(loser, "new"), (bystander, "own")]:
        assert do(f"file = open('{name}', 'r+b'); pages = mmap.mmap(file.fileno(), 0)") == "ok"
    with (nodes[1] / "old").open("r+") as lock:
        if cause == "silence":
            with silent(site, nodes[0].parent):
                fcntl.flock(lock, fcntl.LOCK_EX)
            wait_until(lambda: loser("os.utime('own')") == "EIO")
        else:
            os.kill(site.worker(nodes[0].parent), signal.SIGKILL)
            fcntl.flock(lock, fcntl.LOCK_EX)
    assert [do("pages[:] = b'1'; pages.flush()") for do in [loser, bystander]] == ["EIO", "ok"]
    assert loser("pages.close(); lock.close()") == "ok"
    assert [(top / name).read_text() for top in nodes for name in ["new", "own"]] == list("0101")


@both_layers
@pytest.mark.parametrize("options", [[], ["--local-locks"]])
def test_a_mapping_reaches_what_another_node_has_added(cluster, source, name, options):
    nodes = mount_two(cluster, source, *options)
    script = """
import ctypes, os, sys
libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_void_p
fd = os.open(sys.argv[1], os.O_RDONLY)  # Python's own mmap would ask for the size again.
print(ctypes.string_at(libc.mmap(None, 1 << 20, 1, 1, fd, ctypes.c_long(0)) + int(sys.argv[2]), 4))
"""
    for offset in [10_000, 20_000]:
        (nodes[0] / name).write_bytes(bytes(offset) + b"last")
        reader = cluster.spawn(sys.executable, "-c", script, nodes[1] / name, offset)
        assert cluster.finish(reader).stdout == "b'last'\n"


@both_layers
def test_an_open_finds_all_that_a_busy_writer_elsewhere_has_written(cluster, nodes, name):
    script = """
import itertools, os, sys
fd = os.open(sys.argv[1], os.O_WRONLY)
for offset in itertools.count(1):
    os.pwrite(fd, b"1", offset)
"""
    cluster.spawn(sys.executable, "-c", script, nodes[0] / name)
    for _ in range(300):
        size = (nodes[0] / name).stat().st_size
        fd = os.open(nodes[1] / name, os.O_RDONLY)
        found = os.read(fd, 1 << 20)
        os.close(fd)
        assert found.startswith(b"0".ljust(size, b"1"))


def test_sqlite_loses_no_row_of_two_nodes(cluster, source):
    with closing(sqlite3.connect(source / "db")) as database:
        database.execute("create table rows (number)")
    script = """
import sqlite3, sys
database = sqlite3.connect(sys.argv[1], timeout=120, isolation_level=None)
for _ in range(40):
    database.execute("insert into rows select count(*) from rows")
"""
    nodes = mount_two(cluster, source)
    for writer in [cluster.spawn(sys.executable, "-c", script, top / "db") for top in nodes]:
        cluster.finish(writer)
    with closing(sqlite3.connect(nodes[0] / "db")) as database:
        assert [row for (row,) in database.execute("select * from rows")] == list(range(80))


def test_sqlite_s_wal_index_of_a_dataset_is_for_one_node_at_a_time(cluster, source):
    (source / "db-shm").write_bytes(bytes(200))
    nodes = mount_two(cluster, source)
    with (nodes[0] / "db-shm").open("r+") as one, (nodes[1] / "db-shm").open("r+") as other:
        fcntl.lockf(one, fcntl.LOCK_SH, 1, 128)
        assert errno_of(fcntl.lockf, other, fcntl.LOCK_SH | fcntl.LOCK_NB, 1, 128) == "EAGAIN"


@pytest.mark.parametrize("options", [[], ["--local-locks"]])
def test_an_append_that_ends_a_page_is_stored_when_it_returns(cluster, source, options):
    nodes = mount_two(cluster, source, *options)
    (nodes[0] / "log").write_bytes(bytes(mmap.PAGESIZE - 4))
    worker = cluster.worker(nodes[0].parent)
    with (nodes[0] / "log").open("ab", 0) as log:
        log.write(b"last")
        os.kill(worker, signal.SIGKILL)
    assert (nodes[1] / "log").read_bytes()[-4:] == b"last"


def test_a_reader_on_the_appender_s_node_sees_each_append(nodes):
    with (nodes[0] / "new").open("a+b", 0) as log, (nodes[0] / "new").open("rb", 0) as reader:
        assert reader.read() == b"0"
        for text in [b"one", b"two"]:
            log.write(text)
            assert reader.read() == text
        assert os.pread(log.fileno(), 9, 0) == b"0onetwo"


def test_a_descriptor_can_begin_to_append_after_its_open(cluster, nodes):
    script = """
import fcntl, os, sys
fd = os.open(sys.argv[1], os.O_WRONLY)
fcntl.fcntl(fd, fcntl.F_SETFL, os.O_APPEND)
os.write(fd, b"1")
"""
    (nodes[1] / "log").write_text("0")
    cluster.finish(cluster.spawn("timeout", 30, sys.executable, "-c", script, nodes[0] / "log"))
    assert (nodes[1] / "log").read_text() == "01"


def test_local_locks_hold_on_each_node_by_itself(cluster, source):
    nodes = mount_two(cluster, source, "--local-locks")
    with (nodes[0] / "new").open() as one, (nodes[1] / "new").open() as other:
        assert [errno_of(fcntl.flock, file, AT_ONCE) for file in [one, other]] == [None, None]
        cluster.finish(cluster.spawn("flock", "-n", nodes[0] / "new", "true"), 1)
    refusal = cluster.run("mount", cluster.root / "x", "--local-locks", status=2).stderr
    assert "--writable" in refusal


@pytest.mark.parametrize("how", ["mount", "run"])
def test_a_volume_that_has_one_mount_leaves_locks_to_the_kernel(cluster, source, how):
    (source / "old").write_text("0")
    cluster.stage(source)
    if how == "mount":
        mount = cluster.mount("--writable")
    else:
        mount = cluster.root / "point"
        cluster.start("run", "--writable", "--dataset", "set", "--mount", mount, "cat", stdin=-1)
        wait_until((mount / "set").exists)
    with (mount / "set/old").open() as file:
        fcntl.flock(file, AT_ONCE)
        assert "FLOCK" in Path(f"/proc/self/fdinfo/{file.fileno()}").read_text()
