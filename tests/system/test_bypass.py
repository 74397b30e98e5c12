"""Which reads go past the page cache, and that every way of reading is right either way."""

import mmap
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from disks import flip
from harness import KIB, MIB, errno_of, need, wait_until
from trees import make_files, make_shards, noise


@pytest.fixture(autouse=True)
def recent_kernel():
    release = tuple(map(int, os.uname().release.split(".")[:2]))
    need(release >= (6, 9), "on Linux before 6.9 not every mount bypasses the page cache")


@pytest.fixture
def shards(cluster, source):
    contents = make_shards(source, 12, 5 * MIB)
    cluster.stage(source)
    return contents


def read_whole(path, step=MIB):
    with open(path, "rb", buffering=0) as file:
        return b"".join(iter(lambda: file.read(step), b""))


def counter(cluster, mount, name="bytes_direct"):
    return cluster.json("stats", mount)[name]


def size_of(contents):
    return sum(map(len, contents.values()))


def has_fetched(cluster, mount, count):
    """Or a few pages more, since the kernel may drop some from its cache at any time."""
    return count <= counter(cluster, mount, "bytes_fetched") < count + MIB


def test_shards_stream_once_and_are_cached_when_they_are_read_again(cluster, shards):
    mount = cluster.mount()
    for passes_fetched in [1, 2, 2]:
        assert {name: read_whole(mount / "set" / name) for name in shards} == shards
        assert counter(cluster, mount) == size_of(shards)
        assert has_fetched(cluster, mount, passes_fetched * size_of(shards))


def test_a_version_that_fits_is_cached_at_its_first_read(cluster, source):
    (source / "shard").write_bytes(noise(9 * MIB))
    cluster.stage(source)
    mount = cluster.mount()
    assert read_whole(mount / "set/shard") == read_whole(mount / "set/shard") == noise(9 * MIB)
    assert (counter(cluster, mount), counter(cluster, mount, "bytes_fetched")) == (0, 9 * MIB)


@pytest.mark.parametrize("sharing", [mmap.MAP_SHARED, mmap.MAP_PRIVATE], ids=["shared", "private"])
def test_a_mapping_is_right_and_only_its_own_file_is_cached_after_it(cluster, shards, sharing):
    mount = cluster.mount()
    with (mount / "set/shard00").open("rb", buffering=0) as file:
        assert file.read(MIB) == shards["shard00"][:MIB]
        with mmap.mmap(file.fileno(), 0, sharing, mmap.PROT_READ) as mapped:
            assert mapped[:] == shards["shard00"]
    for name in ["shard00", "shard01"]:
        assert read_whole(mount / "set" / name) == shards[name]
    assert counter(cluster, mount) == MIB + len(shards["shard01"])


def test_small_reads_of_three_files_send_later_opens_through_the_cache(cluster, shards):
    mount, names = cluster.mount(), list(shards)[:5]
    for name in names:
        assert read_whole(mount / "set" / name, 16 * KIB) == shards[name]
    assert counter(cluster, mount) == sum(len(shards[name]) for name in names[:3])


def test_python_gets_a_large_buffer_only_while_files_are_read_in_order(cluster, shards):
    mount = cluster.mount()
    last = mount / "set/shard11"
    usual = last.stat().st_blksize
    for name in list(shards)[:8]:
        read_whole(mount / "set" / name)
    wait_until(lambda: last.stat().st_blksize == 256 * KIB)
    with (mount / "set/shard10").open("rb", buffering=0) as file:
        for turn in range(12):
            os.pread(file.fileno(), KIB, (1 + turn % 2 * 3) * MIB + turn * 8 * KIB)
    wait_until(lambda: last.stat().st_blksize == usual)


def test_ranks_that_read_one_file_at_once_share_its_fetch(cluster, shards):
    mount = cluster.mount()
    with ThreadPoolExecutor(8) as ranks:
        read = list(ranks.map(read_whole, [mount / "set/shard00"] * 8))
    assert read == [shards["shard00"]] * 8
    assert counter(cluster, mount, "bytes_fetched") <= 2 * len(shards["shard00"])


def test_many_tiny_files_end_the_requests_for_opens_and_shards_stay_right(cluster, source):
    shards = make_shards(source, 2, 3 * MIB)
    tiny = make_files(source, 3000, 100)
    cluster.stage(source)
    mount = cluster.mount()
    with (mount / "set/shard00").open("rb", buffering=0) as held:
        for _ in range(2):
            before = counter(cluster, mount, "fuse_requests")
            assert {name: read_whole(mount / "set" / name) for name in tiny} == tiny
        assert counter(cluster, mount, "fuse_requests") - before < 100
        assert held.read() == shards["shard00"]
    assert read_whole(mount / "set/shard01") == shards["shard01"]
    assert counter(cluster, mount) == len(shards["shard00"])


def test_warm_fills_the_cache_with_a_part_of_such_a_version(cluster, shards):
    mount = cluster.mount()
    cluster.run("warm", mount / "set/shard03")
    assert read_whole(mount / "set/shard03") == shards["shard03"]
    assert counter(cluster, mount) == 0
    assert has_fetched(cluster, mount, len(shards["shard03"]))


def test_a_direct_reader_goes_on_through_deaths_of_the_worker(cluster, shards):
    mount = cluster.mount()

    def read_slowly():
        pieces = []
        with (mount / "set/shard00").open("rb", buffering=0) as file:
            while piece := file.read(100 * KIB):
                pieces.append(piece)
                time.sleep(0.02)
        return b"".join(pieces)

    with ThreadPoolExecutor(1) as reader:
        reading = reader.submit(read_slowly)
        wait_until(lambda: counter(cluster, mount) > 0)
        for _ in range(3):
            os.kill(cluster.worker(mount), signal.SIGKILL)
        assert reading.result() == shards["shard00"]
    assert counter(cluster, mount) >= len(shards["shard00"])


@pytest.mark.parametrize("loops", ["1", "3"])
def test_damage_fails_a_direct_read_and_no_other(cluster, shards, loops):
    marker = shards["shard00"][3 * MIB + 100 :][:32]
    [blob] = [blob for blob in cluster.stores[0].blobs() if marker in blob.read_bytes()]
    flip(blob, blob.read_bytes().find(marker))
    cluster.env["STOKEFS_LOOPS"] = loops
    with (cluster.mount() / "set/shard00").open("rb", buffering=0) as file:
        assert file.read(3 * MIB) == shards["shard00"][: 3 * MIB]
        assert errno_of(file.read, MIB) == "EIO"
        assert os.pread(file.fileno(), MIB, 4 * MIB) == shards["shard00"][4 * MIB :]


def test_a_checkpoint_is_loaded_directly_once_and_then_through_the_cache(cluster, mounts):
    content = noise(20 * MIB)
    (mounts[0] / "model").write_bytes(content)
    for passes_fetched in [1, 2, 2]:
        assert read_whole(mounts[1] / "model") == content
        assert has_fetched(cluster, mounts[1], passes_fetched * len(content))


def test_a_direct_handle_of_a_volume_maps_and_sees_this_node_s_changes(mounts):
    content = noise(20 * MIB)
    (mounts[0] / "model").write_bytes(content)
    with (mounts[1] / "model").open("rb", buffering=0) as direct:
        with mmap.mmap(direct.fileno(), 0, mmap.MAP_SHARED, mmap.PROT_READ) as mapped:
            assert mapped[:] == content
        with (mounts[1] / "model").open("r+b", buffering=0) as writer:
            os.pwrite(writer.fileno(), b"written", MIB)
            with mmap.mmap(writer.fileno(), 0) as mapped:
                mapped[2 * MIB : 2 * MIB + 6] = b"mapped"
                assert os.pread(direct.fileno(), 7, MIB) == b"written"
                assert os.pread(direct.fileno(), 6, 2 * MIB) == b"mapped"


def test_small_reads_of_a_volume_send_later_opens_through_the_cache(cluster, mounts):
    for name in ["table", "next"]:
        (mounts[0] / name).write_bytes(noise(16 * MIB))
    with (mounts[1] / "table").open("rb", buffering=0) as table:
        assert b"".join(table.read(512) for _ in range(100)) == noise(16 * MIB)[:51200]
    assert read_whole(mounts[1] / "next") == noise(16 * MIB)
    fetched = counter(cluster, mounts[1], "bytes_fetched")
    assert read_whole(mounts[1] / "next") == noise(16 * MIB)
    assert has_fetched(cluster, mounts[1], fetched)


def test_a_mount_whose_versions_all_fit_soon_leaves_opens_to_the_kernel(cluster, source):
    tiny = make_files(source, 300, 0)
    cluster.stage(source)
    mount = cluster.mount()
    assert len(os.listdir(mount / "set/000")) == len(tiny)
    for name in tiny:
        os.close(os.open(mount / "set" / name, os.O_RDONLY))
    assert counter(cluster, mount, "fuse_requests") < 100
