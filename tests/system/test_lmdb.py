"""LMDB on several nodes, which cannot share the memory of its lock file."""

import fcntl
import mmap
import os
import signal

import lmdb
import pytest
from harness import errno_of, wait_until
from holders import obedient, silent

REFUSAL = "No locks available"
both_layouts = pytest.mark.parametrize("in_folder", [True, False])


class User:
    """A process with the database `db`. Each call gives "ok", or LMDB's message."""

    def __init__(self, site, top, in_folder=True):
        self.do = obedient(site, top)
        self.in_folder = in_folder
        assert self.do("import lmdb") == "ok"

    def open(self, options="", name="db"):
        return self.do(f"db = lmdb.open('{name}', subdir={self.in_folder}, {options})")

    def put(self, key):
        return self.do(f"with db.begin(write=True) as txn: txn.put({key!r}, {key!r} * 9000)")

    def has(self, *keys):
        wanted = f"[(key, key * 9000) for key in {keys!r}]"
        return self.do(f"with db.begin() as txn: assert list(txn.cursor()) == {wanted}, 'differs'")

    def close(self):
        return self.do("db.close()")


def beside_a_dataset(site, source, in_folder=True, is_staged=True):
    (source / "other").write_text("other")
    if is_staged:
        with lmdb.open(str(source / "db"), subdir=in_folder) as db, db.begin(write=True) as txn:
            txn.put(b"0", b"0" * 9000)
    site.stage(source)
    return [site.mount("--writable=v", at=f"node{n}") / "set" for n in range(2)]


@both_layouts
def test_nodes_read_a_dataset_s_database_at_once_and_write_it_in_turn(cluster, source, in_folder):
    one, other = (
        User(cluster, top, in_folder) for top in beside_a_dataset(cluster, source, in_folder)
    )
    assert [one.open(), other.open(), one.has(b"0"), other.has(b"0")] == ["ok"] * 4
    assert REFUSAL in one.put(b"x")
    assert "since another node has it open" in cluster.mount_log.read_text()
    assert [other.has(b"0"), other.close(), one.put(b"1")] == ["ok"] * 3
    assert REFUSAL in other.open("readonly=True")
    assert [one.put(b"2"), one.close(), other.open(), other.put(b"3"), other.close()] == ["ok"] * 5
    for user in [one, other]:
        assert [user.open("readonly=True"), user.has(b"0", b"1", b"2", b"3")] == ["ok"] * 2


@pytest.mark.parametrize("options", ["", "writemap=True"])
def test_a_new_database_is_read_everywhere_once_its_writers_have_closed_it(
    cluster, source, options
):
    tops = beside_a_dataset(cluster, source, is_staged=False)
    first, second, reader, far = (User(cluster, tops[node]) for node in [0, 0, 0, 1])
    assert [first.open(options), second.open(options), reader.open("readonly=True")] == ["ok"] * 3
    assert [first.put(b"1"), second.put(b"2"), first.close()] == ["ok"] * 3
    assert REFUSAL in far.open(options)
    assert [second.close(), far.open("readonly=True")] == ["ok"] * 2
    assert [reader.has(b"1", b"2"), far.has(b"1", b"2")] == ["ok"] * 2


def test_a_writable_mapping_is_refused_while_another_node_reads(cluster, source):
    one, other = (User(cluster, top) for top in beside_a_dataset(cluster, source))
    assert one.open("readonly=True") == "ok"
    assert REFUSAL in other.open("writemap=True")
    assert one.has(b"0") == "ok"


def test_a_change_that_is_refused_changes_and_copies_nothing(cluster, source):
    tops = beside_a_dataset(cluster, source)
    one, other = (User(cluster, top) for top in tops)
    assert [one.open(), other.open()] == ["ok"] * 2
    with (tops[0] / "db/data.mdb").open("r+b") as data:
        assert errno_of(data.truncate, 0) == "ENOLCK"
    assert errno_of((tops[0] / "db/data.mdb").write_bytes, b"another") == "ENOLCK"
    for top in tops:
        assert (top / "db/data.mdb").read_bytes() == (source / "db/data.mdb").read_bytes()
    assert list(cluster.mount("--scratch", "v", at="volume").rglob("data.mdb")) == []


def test_a_truncation_by_name_keeps_no_other_node_out(cluster, source):
    tops = beside_a_dataset(cluster, source)
    one, other = (User(cluster, top) for top in tops)
    assert one.open() == "ok"
    os.truncate(tops[0] / "db/data.mdb", 1 << 20)
    assert [other.open(), other.has(b"0")] == ["ok"] * 2


def test_a_writer_whose_lock_file_was_replaced_leaves_no_lock_behind(cluster, source):
    tops = beside_a_dataset(cluster, source, is_staged=False)
    one, near, other = (User(cluster, tops[node]) for node in [0, 0, 1])
    assert [one.open(), one.put(b"1")] == ["ok"] * 2
    (tops[0] / "snapshot").mkdir()
    os.link(tops[0] / "db/data.mdb", tops[0] / "snapshot/data.mdb")
    assert [near.open(name="snapshot"), one.put(b"2"), near.close(), one.close()] == ["ok"] * 4
    assert [other.open(), other.has(b"1", b"2")] == ["ok"] * 2


def test_a_database_stays_guarded_when_its_folder_is_renamed(cluster, source):
    tops = beside_a_dataset(cluster, source, is_staged=False)
    one, near, other = (User(cluster, tops[node]) for node in [0, 0, 1])
    assert [one.open(), one.put(b"1"), one.close(), one.open(), other.open()] == ["ok"] * 5
    (tops[0] / "db").rename(tops[0] / "moved")
    assert REFUSAL in one.put(b"x")
    assert [other.close(), near.open(name="moved"), near.put(b"2"), one.put(b"3")] == ["ok"] * 4
    assert near.has(b"1", b"2", b"3") == "ok"


def test_a_database_whose_data_file_is_a_link_is_for_one_node_at_a_time(cluster, source):
    tops = beside_a_dataset(cluster, source)
    (tops[0] / "db/data.mdb").rename(tops[0] / "blob")
    (tops[0] / "db/data.mdb").symlink_to("../blob")
    one, other = (User(cluster, top) for top in tops)
    assert one.open() == "ok"
    assert REFUSAL in other.open()
    assert [one.put(b"1"), one.close(), other.open(), other.has(b"0", b"1")] == ["ok"] * 4


def test_a_reader_of_one_database_writes_other_files_and_databases(cluster, source):
    tops = beside_a_dataset(cluster, source)
    users = [User(cluster, top) for top in tops]
    for rank, user in enumerate(users):
        assert user.open() == "ok"
        assert user.do(f"shared, db = db, lmdb.open('own{rank}')") == "ok"
    assert [user.put(b"1") for user in users] == ["ok"] * 2
    assert [user.do("open('other', 'ab', 0).write(b'+')") for user in users] == ["ok"] * 2


def test_a_reader_that_has_waited_for_a_writer_sees_all_that_it_wrote(cluster, source):
    tops = beside_a_dataset(cluster, source)
    one, other = (User(cluster, top) for top in tops)
    assert [one.open(), one.put(b"1")] == ["ok"] * 2
    with (tops[1] / "db/data.mdb").open("rb") as cached:
        cached.read()
        assert other.do("def open_it(): global db; db = lmdb.open('db', readonly=True)") == "ok"
        assert other.do("opening = threading.Thread(target=open_it); opening.start()") == "ok"
        assert other.do("opening.join(0.5); assert opening.is_alive()") == "ok"
        assert [one.put(b"2"), one.close(), other.do("opening.join()")] == ["ok"] * 3
        assert other.has(b"0", b"1", b"2") == "ok"


def test_a_reader_sees_what_was_written_between_its_open_and_its_lock(cluster, source):
    tops = beside_a_dataset(cluster, source)
    writer = User(cluster, tops[0])
    with (tops[1] / "db/data.mdb").open("rb") as data, (tops[1] / "db/lock.mdb").open("r+") as lock:
        shown = mmap.mmap(data.fileno(), 0, prot=mmap.PROT_READ)
        before = shown[:]
        assert [writer.open(), writer.put(b"1"), writer.close()] == ["ok"] * 3
        fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB, 1)
        assert shown[:] == (tops[0] / "db/data.mdb").read_bytes()[: len(before)] != before
        shown.close()


@pytest.mark.parametrize("options", ["", "writemap=True"])
@pytest.mark.parametrize("cause", ["silence", "death"])
def test_a_writer_whose_mount_has_lost_the_database_cannot_commit(site, source, cause, options):
    site.start_cluster(meta=["--mount-lease", 3])
    tops = beside_a_dataset(site, source)
    one, other = (User(site, top) for top in tops)
    assert [one.open(options), one.put(b"1")] == ["ok"] * 2
    if cause == "silence":
        with silent(site, tops[0].parent):
            assert [other.open(), other.put(b"2"), other.close()] == ["ok"] * 3
    else:
        os.kill(site.worker(tops[0].parent), signal.SIGKILL)
        assert [other.open(), other.put(b"2"), other.close()] == ["ok"] * 3
    assert "Input/output error" in one.put(b"x")
    assert one.close() == "ok"
    wait_until(lambda: one.open() == "ok")
    assert [one.put(b"3"), one.has(b"0", b"1", b"2", b"3")] == ["ok"] * 2


def test_a_refused_commit_is_not_seen_after_another_node_has_only_read(site, source):
    site.start_cluster(meta=["--mount-lease", 3])
    tops = beside_a_dataset(site, source)
    one, other = (User(site, top) for top in tops)
    assert [one.open("writemap=True, sync=False"), one.put(b"1")] == ["ok"] * 2
    assert one.do("db.sync(True)") == "ok"
    with silent(site, tops[0].parent):
        assert [other.open("readonly=True"), other.close()] == ["ok"] * 2
    wait_until(lambda: one.do("os.utime('other')") == "EIO")
    assert one.put(b"x") == "ok"
    assert "Input/output error" in one.do("db.sync(True)")
    assert one.close() == "ok"
    wait_until(lambda: one.open() == "ok")
    assert [one.has(b"0", b"1"), one.put(b"2"), one.close()] == ["ok"] * 3
    assert [other.open(), other.has(b"0", b"1", b"2")] == ["ok"] * 2


@both_layouts
def test_a_volume_s_database_is_for_one_node_at_a_time(cluster, mounts, in_folder):
    one, near, other = (User(cluster, mounts[node], in_folder) for node in [0, 0, 1])
    assert [one.open(), near.open(), one.put(b"1"), near.put(b"2"), one.close()] == ["ok"] * 5
    for options in ["", "readonly=True"]:
        assert REFUSAL in other.open(options)
    assert "another node has open the LMDB database" in cluster.mount_log.read_text()
    assert [near.close(), other.open(), other.put(b"3"), other.close()] == ["ok"] * 4
    for user in [one, other]:
        assert [user.open("readonly=True, lock=False"), user.has(b"1", b"2", b"3")] == ["ok"] * 2


# As under memory pressure, the kernel writes the lock file's pages back and gives them up.
EVICT = """
import ctypes
libc = ctypes.CDLL(None)
for line in open("/proc/self/maps"):
    if line.endswith("lock.mdb\\n"):
        begin, end = (int(address, 16) for address in line.split()[0].split("-"))
        span = ctypes.c_void_p(begin), ctypes.c_size_t(end - begin)
        assert libc.msync(*span, 4) == libc.madvise(*span, mmap.MADV_DONTNEED) == 0
os.posix_fadvise(lock, 0, 0, os.POSIX_FADV_DONTNEED)
"""


def test_a_node_s_table_of_readers_outlasts_the_page_cache(cluster, source):
    users = [User(cluster, top) for top in beside_a_dataset(cluster, source)]
    for user in users:
        assert [user.open("readonly=True"), user.has(b"0")] == ["ok"] * 2
        assert user.do("lock = os.open('db/lock.mdb', os.O_RDONLY); before = db.readers()") == "ok"
    assert [user.do(f"exec({EVICT!r})") for user in users] == ["ok"] * 2
    for user in users:
        assert [user.do("assert db.readers() == before, 'differs'"), user.has(b"0")] == ["ok"] * 2
