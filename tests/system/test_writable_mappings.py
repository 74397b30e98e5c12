"""Shared mappings of one file on several nodes that write beside a dataset."""

import fcntl
import json
import mmap
import os
import random
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy
import pytest
from harness import frozen
from holders import obedient

CONTENT = random.Random(1).randbytes(5 * mmap.PAGESIZE + 100)

# A file of the dataset, one that has been copied, and one that a node has made.
each_kind_of_file = pytest.mark.parametrize("name", ["old", "copied", "new"])


@pytest.fixture
def nodes(cluster, source):
    for name in ["old", "copied"]:
        (source / name).write_bytes(CONTENT)
    cluster.stage(source)
    tops = [cluster.mount("--writable=v", at=f"node{n}") / "set" for n in range(3)]
    (tops[0] / "copied").chmod(0o640)
    (tops[0] / "new").write_bytes(CONTENT)
    return tops


@pytest.fixture(params=["nodes", "mounts"], ids=["writable", "volume"])
def tops(request):
    return request.getfixturevalue(request.param)


def mapper(cluster, top, name):
    """A process whose kernel has all of the file's pages."""
    do = obedient(cluster, top)
    opening = f"file = open('{name}', 'r+b', 0); pages = mmap.mmap(file.fileno(), 0); pages[:]"
    assert do(opening) == "ok"
    return do


def changed(content, changes):
    after = bytearray(content)
    for offset, data in changes.items():
        after[offset : offset + len(data)] = data
    return bytes(after)


@each_kind_of_file
@pytest.mark.parametrize("ending", ["pages.flush()", "pages.close(); file.close()"])
def test_nodes_that_write_other_bytes_of_a_page_keep_each_other_s(cluster, nodes, name, ending):
    mappers = [mapper(cluster, top, name) for top in nodes]
    changes = {}
    for number, do in enumerate(mappers):
        for offset in [number * 10, len(CONTENT) - 3 - number * 10]:
            changes[offset] = b"#%d#" % number
            assert do(f"pages[{offset}:{offset + 3}] = {changes[offset]}") == "ok"
    assert [do(ending) for do in mappers] == ["ok"] * 3
    assert [(top / name).read_bytes() for top in nodes] == [changed(CONTENT, changes)] * 3


@each_kind_of_file
def test_a_mapping_keeps_a_write_and_an_append_from_elsewhere(cluster, nodes, name):
    do = mapper(cluster, nodes[1], name)
    assert do("pages[0] = pages[-1] = 35") == "ok"
    with (nodes[2] / name).open("r+b") as file:
        file.seek(5)
        file.write(b"write")
    with (nodes[2] / name).open("ab") as file:
        file.write(b"append")
    wanted = changed(CONTENT, {0: b"#", 5: b"write", len(CONTENT) - 1: b"#append"})
    assert (nodes[1] / name).read_bytes() == wanted
    assert do("assert pages[5:10] == b'write'; pages[1] = 35; pages.flush()") == "ok"
    assert (nodes[2] / name).read_bytes() == changed(wanted, {1: b"#"})


def test_a_changed_last_byte_outlasts_the_news_of_another_node_s_copy(cluster, nodes):
    do = mapper(cluster, nodes[1], "old")
    assert do("pages[-1] ^= 1") == "ok"
    (nodes[2] / "old").chmod(0o600)
    assert do("os.fstat(file.fileno()); pages.flush()") == "ok"
    assert (nodes[2] / "old").read_bytes() == CONTENT[:-1] + bytes([CONTENT[-1] ^ 1])


@each_kind_of_file
@pytest.mark.parametrize("lock", ["flock", "lockf"])
def test_a_lock_shows_a_mapping_what_the_last_holder_wrote(cluster, nodes, name, lock):
    mappers = [mapper(cluster, top, name) for top in nodes]
    step = f"fcntl.{lock}(file, fcntl.LOCK_EX); pages[7] = (pages[7] + 1) % 256; pages.flush()"
    for do in mappers * 10:
        assert do(f"{step}; fcntl.{lock}(file, fcntl.LOCK_UN)") == "ok"
    assert (nodes[0] / name).read_bytes() == changed(CONTENT, {7: bytes([(CONTENT[7] + 30) % 256])})


def test_ranks_fill_their_rows_of_one_array_at_once(cluster, nodes):
    script = """
import sys, numpy
rank, table = int(sys.argv[2]), numpy.load(sys.argv[1], mmap_mode="r+")
for row in range(rank, len(table), 3):
    table[row] = row
    if row % 1000 < 3:
        table.flush()
"""
    numpy.save(nodes[0] / "features.npy", numpy.full((20_000, 25), -1, numpy.int32))
    ranks = [
        cluster.spawn(sys.executable, "-c", script, top / "features.npy", rank)
        for rank, top in enumerate(nodes)
    ]
    for rank in ranks:
        cluster.finish(rank)
    assert numpy.load(nodes[1] / "features.npy").tolist() == [[row] * 25 for row in range(20_000)]


@each_kind_of_file
def test_a_mapping_from_before_a_worker_s_death_undoes_no_write(cluster, nodes, name):
    do = mapper(cluster, nodes[0], name)
    os.kill(cluster.worker(nodes[0].parent), signal.SIGKILL)
    assert do("pages[0] = 35; pages.flush()") == "ok"
    with (nodes[1] / name).open("r+b") as file:
        file.seek(5)
        file.write(b"write")
    assert do("pages[-1] = 35; pages.flush()") == "ok"
    assert do("pages[1] = 35; pages.flush()") == "EIO"
    wanted = changed(CONTENT, {0: b"#", 5: b"write", len(CONTENT) - 1: b"#"})
    assert (nodes[2] / name).read_bytes() == wanted
    assert do("pages.close()") == mapper(cluster, nodes[0], name)("pages[1] = 35; pages.flush()")
    assert (nodes[2] / name).read_bytes() == changed(wanted, {1: b"#"})


def test_a_changed_last_byte_outlasts_a_size_that_fallocate_has_set(cluster, nodes):
    do = obedient(cluster, nodes[0])
    for step in [
        "import ctypes; libc = ctypes.CDLL(None); libc.mmap.restype = ctypes.c_void_p",
        "fd = os.open('made', os.O_RDWR | os.O_CREAT); os.posix_fallocate(fd, 0, 8192)",
        # Python's own mmap would ask for the size first.
        "at = libc.mmap(None, 8192, 3, 1, fd, ctypes.c_long(0)); ctypes.memset(at + 8191, 35, 1)",
    ]:
        assert do(step) == "ok"
    with (nodes[1] / "made").open("r+b") as file:
        file.write(b"x")
    assert do("os.fstat(fd); os.fsync(fd)") == "ok"
    assert (nodes[2] / "made").read_bytes() == b"x" + bytes(8190) + b"#"


def test_a_mapping_can_put_back_the_bytes_of_a_hole(cluster, tops):
    (tops[0] / "holey").write_bytes(CONTENT)
    do = mapper(cluster, tops[0], "holey")
    with (tops[1] / "holey").open("r+b") as file:
        file.write(b"x")
    assert do("fcntl.flock(file, fcntl.LOCK_EX); before = pages[:]") == "ok"
    punch = "fallocate(file.fileno(), 3, ctypes.c_long(100), ctypes.c_long(9000))"
    assert do(f"import ctypes; assert ctypes.CDLL(None).{punch} == 0") == "ok"
    assert do("assert pages[100:9100] == bytes(9000); pages[:] = before; pages.flush()") == "ok"
    assert (tops[1] / "holey").read_bytes() == b"x" + CONTENT[1:]


@pytest.mark.parametrize("options", [[], ["--local-locks"]])
def test_prefetching_puts_no_original_over_a_mapping_s_change(cluster, source, options):
    names = [f"{folder}/{number}" for folder in range(8) for number in range(64)]
    for name in names:
        (source / name).parent.mkdir(exist_ok=True)
        (source / name).write_bytes(b"." * 5000)
    cluster.stage(source)
    for folder in range(8):
        top = cluster.mount(f"--writable=v{folder}", *options, at=f"node{folder}") / "set"
        paths = sorted((top / str(folder)).iterdir())
        with ExitStack() as stack:
            files = [stack.enter_context(path.open("r+b")) for path in paths]
            mappings = [stack.enter_context(mmap.mmap(file.fileno(), 0)) for file in files]
            for pages in mappings:
                pages[0] = pages[-1] = ord("#")
        assert {path.read_bytes() for path in paths} == {b"#" + b"." * 4998 + b"#"}


def test_a_mapping_does_not_undo_another_node_s_truncation(cluster, tops):
    (tops[0] / "cut").write_bytes(CONTENT)
    do = mapper(cluster, tops[0], "cut")
    assert do("pages[10] = pages[200] = pages[5000] = 35") == "ok"
    os.truncate(tops[1] / "cut", 100)
    assert do("pages.flush()") == "ok"
    assert (tops[1] / "cut").read_bytes() == changed(CONTENT[:100], {10: b"#"})


@pytest.mark.parametrize("erasure", ["cut", "cut and grown", "hole"])
def test_nor_an_erasure_that_comes_while_its_pages_are_sent(cluster, tops, erasure):
    size = 16 * mmap.PAGESIZE
    (tops[0] / "cut").write_bytes(b"." * (size // 2))  # So small that no store has it.
    with (tops[0] / "cut").open("ab") as file:
        file.write(b"." * (size // 2))
    do = mapper(cluster, tops[0], "cut")
    with (tops[1] / "cut").open("r+b", 0) as file:
        file.write(b".")
    assert (tops[0] / "cut").read_bytes() == b"." * size  # Now it knows of another writer.
    assert do("pages[::mmap.PAGESIZE] = b'#' * 16") == "ok"
    with ThreadPoolExecutor() as pool, frozen(cluster.stores[0].process.pid):
        flushing = pool.submit(do, "pages.flush()")
        time.sleep(0.5)
        if erasure == "hole":
            cluster.finish(cluster.spawn("fallocate", "-pl", size, tops[1] / "cut"))
        else:
            os.truncate(tops[1] / "cut", 0)
            os.truncate(tops[1] / "cut", 0 if erasure == "cut" else size)
    assert flushing.result() == "ok"
    content = (tops[1] / "cut").read_bytes()
    assert (len(content), content.count(b".")) == (0 if erasure == "cut" else size, 0)


@pytest.mark.parametrize("is_copied_first", [False, True])
def test_writers_follow_a_dataset_s_file_that_another_node_renames(cluster, nodes, is_copied_first):
    do = mapper(cluster, nodes[0], "old")
    assert do("pages[0] = 35") == "ok"
    with (nodes[1] / "old").open("ab", 0) as appended:
        if is_copied_first:
            (nodes[2] / "old").chmod(0o600)
        (nodes[2] / "old").rename(nodes[2] / "moved")
        (nodes[2] / "old").write_text("other")
        appended.write(b"end")
    assert do("pages.close()") == "ok"
    assert (nodes[2] / "moved").read_bytes() == b"#" + CONTENT[1:] + b"end"
    assert (nodes[0] / "old").read_text() == "other"


def test_a_killed_writer_ends_only_when_its_pages_are_stored(cluster, tops):
    path = tops[0] / "filled"
    path.write_bytes(bytes(1 << 20))
    script = """
import mmap, sys
file = open(sys.argv[1], "r+b")
pages = mmap.mmap(file.fileno(), 0)
pages[:] = b"#" * len(pages)
print(flush=True)
input()
"""
    writer = cluster.spawn(sys.executable, "-c", script, path, stdin=-1)
    writer.stdout.readline()
    with frozen(cluster.stores[0].process.pid):
        writer.kill()
        time.sleep(1)
        assert writer.poll() is None
    writer.wait(20)
    assert (tops[1] / "filled").read_bytes() == b"#" * (1 << 20)
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def test_a_file_can_be_mapped_again_while_its_last_close_is_under_way(tops):
    mine, theirs = tops[0] / "again", tops[1] / "again"
    mine.write_bytes(bytes(600))
    place = os.open(mine, os.O_PATH)  # So that no lookup delays the opens.
    with theirs.open("r+b", 0) as other:
        for at in range(0, 600, 2):
            with open(f"/proc/self/fd/{place}", "r+b", 0) as file:
                with mmap.mmap(file.fileno(), 0) as pages:
                    pages[at] = 1
                    os.pwrite(other.fileno(), b"\2", at + 1)
                    os.fsync(other.fileno())
                    pages.flush()
                fcntl.flock(file, fcntl.LOCK_EX)
                file.read()
    os.close(place)
    assert theirs.read_bytes() == b"\1\2" * 300


# Each rank has ten bytes of every thirty. It prints what it has written there.
MIXER = """
import fcntl, json, mmap, os, random, sys
path, rank = sys.argv[1], int(sys.argv[2])
chance, written = random.Random(rank), {}
for _ in range(10):
    with open(path, "r+b", 0) as file, mmap.mmap(file.fileno(), 0) as pages:
        for _ in range(60):
            at, data = chance.randrange(len(pages) // 30) * 30 + rank * 10, chance.randbytes(10)
            written[at] = data.hex()
            if chance.random() < 0.1:
                os.pwrite(file.fileno(), data, at)
            else:
                pages[at : at + 10] = data
            if chance.random() < 0.1:
                chance.choice([pages.flush, file.read, lambda: fcntl.flock(file, fcntl.LOCK_SH)])()
        assert all(pages[at : at + 10].hex() == data for at, data in written.items())
print(json.dumps(list(written.items())))
"""


@each_kind_of_file
def test_a_random_mix_of_writes_reads_and_locks_loses_no_byte(cluster, nodes, name):
    ranks = [
        cluster.spawn(sys.executable, "-c", MIXER, top / name, rank)
        for rank, top in enumerate(nodes)
    ]
    written = [each for rank in ranks for each in json.loads(cluster.finish(rank).stdout)]
    wanted = changed(CONTENT, {at: bytes.fromhex(data) for at, data in written})
    assert [(top / name).read_bytes() for top in nodes] == [wanted] * 3
