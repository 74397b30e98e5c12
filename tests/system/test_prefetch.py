"""What a mount fetches, and how many requests it needs. Counts only: speed is the benchmark's."""

import json
import os
import random

import pytest
from harness import BUILD, KIB, MIB
from trees import make_files, noise

FILES = 6000


@pytest.fixture
def contents(cluster, source):
    made = make_files(source, FILES, 4 * KIB)
    cluster.stage(source)
    return made


def reader(cluster, *words):
    return json.loads(cluster.finish(cluster.spawn(BUILD / "tests/reader", *words)).stdout)["sum"]


def epoch(cluster, tree):
    return reader(cluster, "epoch", tree)


def read(path):
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, MIB)
    finally:
        os.close(descriptor)


@pytest.mark.alone  # Some machines take back cached pages that are idle for seconds.
@pytest.mark.usefixtures("contents")
def test_a_cold_epoch_is_fetched_in_groups_and_a_warm_one_needs_no_requests(cluster, source):
    mount = cluster.mount()
    assert epoch(cluster, mount / "set") == epoch(cluster, source)
    cold = cluster.json("stats", mount)
    assert FILES * 4 * KIB <= cold["bytes_fetched"] < FILES * 4 * KIB * 1.1
    assert cold["bytes_pushed"] > FILES * 4 * KIB * 0.9
    assert epoch(cluster, mount / "set") == epoch(cluster, source)
    warm = cluster.json("stats", mount)
    assert warm["fuse_requests"] - cold["fuse_requests"] < 50
    assert warm["bytes_fetched"] == cold["bytes_fetched"]


def test_listing_and_reading_a_few_files_fetches_just_those(cluster, contents):
    mount = cluster.mount()
    assert sum(len(files) for _, _, files in os.walk(mount / "set")) == FILES
    for name in random.Random(1).sample(sorted(contents), 10):
        assert read(mount / "set" / name) == contents[name]
    assert cluster.json("stats", mount)["bytes_fetched"] == 10 * 4 * KIB


@pytest.mark.parametrize("memory", ["16M", "256M"])
def test_files_opened_with_no_listing_are_not_fetched_over_and_over(cluster, contents, memory):
    mount = cluster.mount("--memory", memory)
    for name in random.Random(1).sample(sorted(contents), FILES):
        assert read(mount / "set" / name) == contents[name]
    assert cluster.json("stats", mount)["bytes_fetched"] < FILES * 4 * KIB * 1.5


def test_a_large_file_is_fetched_once_in_order_and_sparingly_at_random(cluster, source):
    content = noise(40 * MIB)
    for name in ["in-order", "at-random"]:
        (source / name).write_bytes(content)
    cluster.stage(source)
    mount = cluster.mount()
    with (mount / "set/at-random").open("rb", buffering=0) as file:
        for page in random.Random(1).sample(range(10_000), 100):
            assert os.pread(file.fileno(), 4096, page * 4096) == content[page * 4096 :][:4096]
    sparing = cluster.json("stats", mount)["bytes_fetched"]
    assert sparing <= 2 * 100 * 4096
    assert (mount / "set/in-order").read_bytes() == content
    assert cluster.json("stats", mount)["bytes_fetched"] - sparing < len(content) * 1.1


@pytest.mark.parametrize("size", [110 * KIB, 500 * KIB])
def test_a_few_larger_files_are_fetched_alone(cluster, source, size):
    make_files(source, 200, size)
    cluster.stage(source)
    mount = cluster.mount()
    for name in [f"000/{number:06}" for number in range(0, 200, 20)]:
        assert read(mount / "set" / name) == (source / name).read_bytes()
    assert cluster.json("stats", mount)["bytes_fetched"] == 10 * size


@pytest.mark.alone
def test_unlisted_files_beyond_the_budget_are_fetched_little_more_than_once(cluster, source):
    made = make_files(source, 1000, 110 * KIB)
    cluster.stage(source)
    mount = cluster.mount("--memory", "96M")
    for name in random.Random(1).sample(sorted(made), len(made)):
        assert read(mount / "set" / name) == made[name]
    assert cluster.json("stats", mount)["bytes_fetched"] < 1.3 * 1000 * 110 * KIB


@pytest.mark.alone
@pytest.mark.parametrize(("count", "most_fetched"), [(10, 10), (80, 130), (200, 220)])
def test_files_of_some_mib_bring_unread_neighbours_from_the_other_stores(
    site, source, count, most_fetched
):
    made = make_files(source, 200, MIB)
    site.start_cluster(stores=3, store=["--max-bandwidth", "200M"]).stage(source)
    mount = site.mount()
    assert sum(len(files) for _, _, files in os.walk(mount / "set")) == len(made)
    for name in random.Random(1).sample(sorted(made), count):
        assert (mount / "set" / name).read_bytes() == made[name]
    stats = site.json("stats", mount)
    assert stats["bytes_fetched"] <= most_fetched * MIB
    assert (stats["bytes_pushed"] > 20 * MIB) == (count > 10)


def test_scattered_page_faults_fetch_only_what_the_kernel_asks_for(cluster, source):
    make_files(source, 8, 16 * MIB)
    cluster.stage(source)
    mount = cluster.mount()
    settings = ["mmap=1", "block=16384", "count=200"]
    assert reader(cluster, "random", mount / "set", *settings) == reader(
        cluster, "random", source, *settings
    )
    stats = cluster.json("stats", mount)
    assert stats["bytes_fetched"] == stats["bytes_requested"] > 0


@pytest.mark.parametrize(
    "how",
    [
        ["parts", "readers=8", "mmap=1"],
        ["parts", "block=1000000"],
        ["interleave", "readers=3", "block=70000"],
        ["epoch", "direct=1"],
    ],
    ids=" ".join,
)
@pytest.mark.parametrize("memory", ["16M", "1G"])
def test_readers_side_by_side_in_large_files_get_right_bytes(cluster, source, how, memory):
    make_files(source, 6, 17 * MIB + 5)
    cluster.stage(source)
    mount = cluster.mount("--memory", memory)
    pattern, *settings = how
    assert reader(cluster, pattern, mount / "set", *settings) == reader(
        cluster, pattern, source, *settings
    )
    stats = cluster.json("stats", mount)
    assert stats["bytes_fetched"] < 2 * stats["bytes_requested"]


@pytest.mark.usefixtures("contents")
def test_with_prefetch_off_only_what_is_asked_for_is_fetched(cluster, source):
    (source / "large").write_bytes(noise(20 * MIB))
    cluster.stage(source)
    mount = cluster.mount("--prefetch", "off")
    with (mount / "set/large").open("rb") as file:
        file.read(5 * MIB)
    stats = cluster.json("stats", mount)
    assert stats["bytes_fetched"] == stats["bytes_requested"]
    # The kernel may drop pages at any time, and then asks for them again.
    mount = cluster.mount("--prefetch", "off", at="fresh")
    assert epoch(cluster, mount / "set") == epoch(cluster, source)
    stats = cluster.json("stats", mount)
    assert stats["bytes_fetched"] == stats["bytes_requested"]
    assert 0 <= stats["bytes_requested"] - (FILES * 4 * KIB + 20 * MIB) < MIB
    assert (stats["bytes_pushed"], stats["prefetch"]) == (0, "off")
