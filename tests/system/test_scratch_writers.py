"""Nodes that write one file, or race for one name, lose nothing."""

import fcntl
import mmap
import os
import sqlite3
import struct
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy
import pytest
from harness import KIB, MIB, Daemon, descendants, errno_of, frozen, stopped, wait_until
from relay import Relay
from trees import noise


def on_both(work, mounts):
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(work, range(2), mounts))


@pytest.mark.parametrize("mode", ["ab", "a+b"])
@pytest.mark.parametrize("stays_open", [True, False])
def test_appends_keep_every_line_whole(cluster, mode, stays_open):
    mounts = cluster.volume("--drain-to", cluster.root / "target"), cluster.mount_volume()
    lines = [
        [b"%d %d %s\n" % (rank, number, b"x" * (number**2 % 9001)) for number in range(300)]
        for rank in range(2)
    ]

    def append(rank, mount):
        for some in [lines[rank]] if stays_open else [[line] for line in lines[rank]]:
            with (mount / "log").open(mode, 0) as log:
                for line in some:
                    log.write(line)
                    time.sleep(0.004)

    def follow():
        """Each of its closes has the mount send what it has gathered."""
        while not is_over.is_set():
            (mounts[0] / "log").open("ab").close()

    is_over = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(follow)
        try:
            on_both(append, mounts)
        finally:
            is_over.set()
    cluster.run("drain", "vol")
    for place in [*mounts, cluster.root / "target"]:
        found = (place / "log").read_bytes().splitlines(keepends=True)
        assert sorted(found, key=lambda line: line[:1]) == lines[0] + lines[1]


@pytest.mark.parametrize(
    ("shape", "is_empty", "memory"),
    [((400, 100), True, "1G"), ((90_000, 1), False, "1G"), ((40_001, 1000), False, "64M")],
    ids=["rows", "bytes", "more than memory"],
)
def test_nodes_fill_alternate_rows_through_mappings(cluster, shape, is_empty, memory):
    cluster.run("scratch", "create", "vol")
    mounts = [cluster.mount_volume("--memory", memory, at=name) for name in ["one", "other"]]
    first = numpy.frombuffer(noise(shape[0] * shape[1]), "u1").reshape(shape) * (not is_empty)
    (mounts[0] / "array").write_bytes(first.tobytes())
    script = f"""
import numpy, sys
rank, array = int(sys.argv[2]), numpy.memmap(sys.argv[1], "u1", "r+", shape={shape})
for turn in range(2):
    array[rank::2] += rank + 1
    print(flush=True)
    input()
    array.flush()
"""
    ranks = [
        cluster.spawn(sys.executable, "-c", script, mount / "array", rank, stdin=-1)
        for rank, mount in enumerate(mounts)
    ]
    for _ in range(2):
        assert [rank.stdout.readline() for rank in ranks] == ["\n", "\n"]
        for rank in ranks:
            print(file=rank.stdin, flush=True)
    for rank in ranks:
        cluster.finish(rank)
    first[0::2] += 2
    first[1::2] += 4
    assert [(mount / "array").read_bytes() == first.tobytes() for mount in mounts] == [True, True]


@pytest.mark.parametrize("pause", [0, 12], ids=["at once", "later"])
def test_a_mapping_keeps_what_another_node_has_written_into_its_page(cluster, mounts, pause):
    content = bytearray(noise(MIB))
    (mounts[0] / "file").write_bytes(content)
    with (mounts[0] / "file").open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        for turn in range(2):
            mapped[turn] = content[turn] = content[turn] ^ 1
            with (mounts[1] / "file").open("r+b") as other:
                os.pwrite(other.fileno(), b"other%d" % turn, 100)
            content[100:106] = b"other%d" % turn
            time.sleep(pause * (1 - turn))
            mapped.flush()
    assert (mounts[1] / "file").read_bytes() == content
    (mounts[0] / "file").unlink()
    cluster.wait_until_empty()


def test_a_mapping_of_a_direct_file_keeps_another_node_s_later_write(mounts):
    (mounts[0] / "file").write_bytes(bytes(MIB))

    def write_elsewhere(text, offset):
        with (mounts[1] / "file").open("r+b") as other:
            os.pwrite(other.fileno(), text, offset)

    direct = os.open(mounts[0] / "file", os.O_RDWR | os.O_DIRECT)
    with mmap.mmap(direct, 0) as mapped:
        write_elsewhere(b"first", 100)
        wait_until(lambda: mapped[100:105] == b"first")
        write_elsewhere(b"later", 100)
        mapped[0] = 1
        mapped.flush()
    os.close(direct)
    assert (mounts[1] / "file").read_bytes()[:105] == b"\1" + bytes(99) + b"later"


def test_a_mapping_can_undo_a_write(mounts):
    (mounts[0] / "file").write_bytes(bytes(8 * KIB))
    with (mounts[0] / "file").open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        assert mapped[0] == 0
        with (mounts[1] / "file").open("r+b") as other:
            os.pwrite(other.fileno(), b"other", 100)
        time.sleep(3)
        os.pwrite(file.fileno(), b"ab", 0)
        mapped[0] = 0
        mapped.flush()
    assert (mounts[1] / "file").read_bytes()[:105] == b"\0b" + bytes(98) + b"other"


def test_sqlite_in_wal_mode_loses_no_committed_row(mounts):
    def connect(mount):
        return closing(sqlite3.connect(mount / "runs.db", timeout=1, isolation_level=None))

    def insert(rank, mount):
        committed = 0
        while committed < 200:
            try:
                with connect(mount) as database:
                    database.execute("pragma synchronous = normal")
                    for _ in range(50 - committed % 50):
                        database.execute("insert into runs values (?, ?)", (rank, committed))
                        committed += 1
            except sqlite3.OperationalError:
                time.sleep(0.05)

    with connect(mounts[0]) as database, connect(mounts[0]) as neighbour:
        assert database.execute("pragma journal_mode = wal").fetchone() == ("wal",)
        database.execute("create table runs (rank, number)")
        assert neighbour.execute("select count(*) from runs").fetchone() == (0,)
    on_both(insert, mounts)
    for mount in mounts:
        with connect(mount) as database:
            assert database.execute("select count(*) from runs").fetchone() == (400,)
            assert database.execute("pragma integrity_check").fetchone() == ("ok",)


@pytest.mark.parametrize("make", [os.mkdir, os.mknod], ids=["folder", "file"])
def test_of_two_renames_one_wins(mounts, make):
    """The second is held at a random point, which is now and then between its two lookups."""
    start = threading.Barrier(2)

    def rename(rank, mount):
        outcomes = []
        for turn in range(400):
            if rank == 0:
                make(mount / f"{turn}.tmp")
            start.wait(60)
            time.sleep(turn % 20 * 0.00005 * rank)
            outcomes.append(errno_of(os.rename, mount / f"{turn}.tmp", mount / str(turn)))
        return outcomes

    assert {frozenset(pair) for pair in zip(*on_both(rename, mounts), strict=True)} == {
        frozenset([None, "ENOENT"])
    }


def test_of_two_renames_onto_a_name_that_keeps_changing_one_wins(mounts):
    """The kernel then looks that name up twice."""
    barrier = threading.Barrier(2)

    def rename(rank, mount):
        outcomes = []
        for turn in range(1000):
            if rank == 0:
                (mount / "x.tmp").touch()
            barrier.wait(60)
            time.sleep(turn % 10 * 0.00003 * rank)
            outcomes.append(errno_of(os.rename, mount / "x.tmp", mount / "x"))
            barrier.wait(60)
        return outcomes

    assert {frozenset(pair) for pair in zip(*on_both(rename, mounts), strict=True)} == {
        frozenset([None, "ENOENT"])
    }


@pytest.mark.parametrize("name_it", [os.rename, os.link])
def test_a_new_name_shows_what_has_been_written(mounts, name_it):
    with (mounts[0] / "tmp").open("wb", 0) as file:
        for content in [b"first", noise(MIB)]:
            file.write(content)
            name_it(mounts[0] / "tmp", mounts[0] / "final")
            assert (mounts[1] / "final").read_bytes().endswith(content)
            os.rename(mounts[0] / "final", mounts[0] / "tmp")
            (mounts[0] / "final").unlink(missing_ok=True)


def test_a_lock_has_a_mapping_show_the_other_node_s_writes(mounts):
    (mounts[0] / "sum").write_bytes(bytes(8))
    with (mounts[0] / "sum").open("r+b") as one, (mounts[1] / "sum").open("r+b") as other:
        sums = {file: numpy.memmap(file, "f8", "r+") for file in [one, other]}
        for file in [one, other] * 10:
            fcntl.flock(file, fcntl.LOCK_EX)
            sums[file][0] += 0.1
            sums[file].flush()
            fcntl.flock(file, fcntl.LOCK_UN)
        del sums
    assert numpy.fromfile(mounts[0] / "sum")[0] == pytest.approx(2)


def test_a_rename_onto_another_name_of_the_same_file_succeeds(mounts):
    (mounts[0] / "file").touch()
    os.link(mounts[0] / "file", mounts[0] / "link")
    os.rename(mounts[1] / "file", mounts[1] / "link")
    assert sorted(os.listdir(mounts[0])) == ["file", "link"]


def test_a_new_description_gets_no_lock_of_one_that_is_released_late(cluster, mounts):
    """The kernel gives the new one the old one's memory, and so its number."""

    def lock(file, start):
        wanted = struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, start, 1, 0)
        return errno_of(fcntl.fcntl, file, fcntl.F_OFD_SETLK, wanted)

    (mounts[1] / "file").write_bytes(noise(MIB))
    with (mounts[1] / "file").open("r+b") as other:
        for turn in range(0, 60, 2):
            with (mounts[0] / "file").open("r+b") as old:
                assert lock(old, turn) is None
                os.posix_fadvise(old.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
                os.posix_fadvise(old.fileno(), 0, 64 * KIB, os.POSIX_FADV_WILLNEED)
            with (mounts[0] / "file").open("r+b") as new:
                assert lock(new, turn + 1) is None
                assert (lock(other, turn), lock(other, turn + 1)) == (None, "EAGAIN")


SUSPENDED_JOB = """
import os, tempfile
os.chdir(os.environ["STOKEFS_SCRATCH"])
with open("log", "ab", 0) as log, open("weights", "wb", 0) as weights:
    with tempfile.TemporaryFile(dir=".") as unnamed:
        unnamed.write(b"u" * 99999)
        unnamed.flush()
        log.write(b"before\\n")
        print(os.getcwd(), flush=True)
        for number in range(200):
            weights.write(bytes([number]) * (1 << 20))
        log.write(b"after\\n")
        os.fsync(unnamed.fileno())
        os.posix_fadvise(unnamed.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        assert os.pread(unnamed.fileno(), 1 << 20, 0) == b"u" * 99999
"""


def test_a_job_that_is_suspended_beyond_its_lease_and_its_timeout_goes_on(site):
    site.start_cluster(meta=["--mount-lease", 2], store=["--max-bandwidth", "100M"])
    target = site.root / "target"
    words = ["--scratch", "vol", "--drain-to", target, "--mount-option", "timeout=8"]
    job = site.start("run", *words, "--", sys.executable, "-c", SUSPENDED_JOB)
    stats = site.json("stats", job.stdout.readline().strip())
    time.sleep(0.5)
    everyone = [job.pid, *descendants(job.pid), stats["supervisor_pid"], stats["worker_pid"]]
    with frozen(*everyone, waits=False):
        wait_until(lambda: site.volume_state()["mounts"] == [])
        time.sleep(9)
    site.finish(job)
    assert (target / "log").read_text() == "before\nafter\n"
    is_whole = (target / "weights").read_bytes() == b"".join(bytes([n]) * MIB for n in range(200))
    assert is_whole


def test_a_mount_that_is_cut_off_beyond_its_lease_goes_on_and_does_nothing_twice(site):
    relay = Relay(site)
    site.meta = Daemon(site, "meta", "meta", "--mount-lease", 1, *relay.options())
    site.add_store()
    mount = site.volume()
    worker = site.worker(mount)
    with (mount / "log").open("ab", 0) as log, ThreadPoolExecutor(1) as pool:
        log.write(b"before\n")
        with stopped(site.meta):
            syncing = pool.submit(os.fsync, log.fileno())
            time.sleep(0.3)
            relay.losing_until = time.monotonic() + 1.5
        with frozen(worker):
            wait_until(lambda: "has lapsed" in site.meta.log.read_text())
            time.sleep(1.5)
        syncing.result()
        log.write(b"after\n")
    assert (mount / "log").read_text() == "before\nafter\n"


def test_a_lapse_spares_mappings_and_a_file_whose_lock_was_given_back(site):
    site.start_cluster(meta=["--mount-lease", 2])
    mounts = site.volume(), site.mount_volume()
    (mounts[0] / "array").write_bytes(bytes(KIB))
    with (mounts[0] / "log").open("wb", 0) as log, (mounts[0] / "array").open("r+b") as array:
        for command in [fcntl.LOCK_EX, fcntl.LOCK_UN]:
            fcntl.lockf(log, command, 10, 5)
        with mmap.mmap(array.fileno(), 0) as mapped:
            mapped[0] = 1
            with frozen(site.worker(mounts[0])):
                wait_until(lambda: "has lapsed" in site.meta.log.read_text())
                with (mounts[1] / "array").open("r+b") as other:
                    os.pwrite(other.fileno(), b"\2", 1)
            mapped.flush()
        log.write(b"after")
    assert (mounts[1] / "array").read_bytes()[:2] == b"\1\2"
    assert (mounts[1] / "log").read_text() == "after"
