"""The cache on the node's own disk: what it saves, and that its faults cost only speed."""

import os
import random
import shutil
import signal
import stat
from contextlib import contextmanager

import pytest
from harness import KIB, MIB, need, need_root, stopped, wait_until
from trees import describe, make_awkward_tree, make_files, noise

FILES, SIZE = 400, 100 * KIB + 7
TOTAL = FILES * SIZE


class Node:
    """Mounts that share one cache."""

    def __init__(self, site):
        self.site = site
        self.directory = site.root / "cache"
        self.dice = random.Random(1)

    def mount(self, size, *options, at="mount"):
        words = ["--cache-dir", self.directory, "--cache-size", size]
        return self.site.mount(*words, *options, at=at)

    def read(self, tree, contents):
        for name in self.dice.sample(sorted(contents), len(contents)):
            assert (tree / name).read_bytes() == contents[name]

    def epoch(self, contents, size, *options, name="set"):
        """On a fresh mount. Gives the share of hits."""
        mount = self.mount(size, *options)
        self.read(mount / name, contents)
        stats = self.site.json("stats", mount)
        self.site.run("umount", mount)
        return stats["cache_hit_bytes"] / (stats["cache_hit_bytes"] + stats["bytes_fetched"])

    def blobs(self):
        return sorted(self.directory.glob("stokefs-cache-*/*/*"))

    def disk_bytes(self):
        return sum(512 * path.lstat().st_blocks for path in self.directory.glob("*/*/**/*"))


@pytest.fixture
def node(cluster):
    return Node(cluster)


@pytest.fixture
def contents(cluster, source):
    made = make_files(source, FILES, SIZE)
    cluster.stage(source)
    return made


@contextmanager
def own_disk(node, *words):
    need_root("mount a disk")
    node.directory.mkdir()
    mounting = node.site.spawn("mount", *words, node.directory)
    need(mounting.wait() == 0, f"a disk cannot be mounted: {mounting.stderr.read()}")
    try:
        yield
    finally:
        node.site.spawn("umount", "--lazy", node.directory).wait()


@pytest.mark.parametrize("prefetch", ["auto", "off"])
def test_a_later_mount_reads_any_tree_from_the_cache_alone(cluster, source, node, prefetch):
    make_awkward_tree(source)
    cluster.stage(source)
    mount = node.mount("1G", "--prefetch", prefetch)
    assert describe(mount / "set") == describe(source)
    cluster.run("umount", mount)
    mount = node.mount("1G", "--prefetch", prefetch, "--timeout", 5)
    with stopped(*cluster.stores):
        assert describe(mount / "set") == describe(source)
    assert cluster.json("stats", mount)["bytes_fetched"] == 0
    [root] = node.directory.iterdir()
    assert stat.S_IMODE(root.stat().st_mode) == 0o700


@pytest.mark.parametrize("first", ["auto", "off"])
def test_a_cache_of_half_the_dataset_gives_half_of_every_shuffled_epoch(node, contents, first):
    node.epoch(contents, TOTAL // 2, "--prefetch", first)
    for prefetch in ["auto", "off", "auto"]:
        assert 0.45 < node.epoch(contents, TOTAL // 2, "--prefetch", prefetch) < 0.6
        assert node.disk_bytes() <= TOTAL // 2


def test_a_dataset_in_use_keeps_its_place_and_one_that_is_not_makes_way(
    cluster, source, node, contents
):
    cluster.stage(source, "other")
    size = TOTAL + 2 * MIB
    mount = node.mount(size)
    node.read(mount / "set", contents)
    node.read(mount / "other", contents)
    cluster.run("umount", mount)
    assert node.epoch(contents, size) == 1
    assert node.epoch(contents, size, name="other") < 0.5
    assert node.epoch(contents, size, name="other") == 1
    assert node.disk_bytes() <= size


@pytest.mark.parametrize("reader", ["another mount", "a killed worker"])
def test_a_dataset_stays_that_was_read_by(cluster, source, node, contents, reader):
    cluster.stage(source, "other")
    (source / "000/000000").write_bytes(b"small")
    cluster.stage(source / "000/000000", "small")
    size = TOTAL + 2 * MIB
    node.epoch(contents, size)
    mount = node.mount(size)
    if reader == "another mount":
        node.read(mount / "small", {"000000": b"small"})
        node.read(node.mount(size, at="second") / "set", contents)
    else:
        node.read(mount / "set", contents)
        os.kill(cluster.json("stats", mount)["worker_pid"], signal.SIGKILL)
    node.read(mount / "other", contents)
    cluster.run("umount", mount)
    assert node.epoch(contents, size) == 1


def test_misses_that_wait_for_a_silent_store_do_not_hold_up_hits(cluster, source, node, contents):
    node.epoch(contents, "1G")
    make_files(cluster.root / "large", 24, MIB)
    cluster.stage(cluster.root / "large", "large")
    mount = node.mount("1G", "--memory", "64M", "--timeout", 60)
    large = sorted((mount / "large").glob("*/*"))
    with stopped(*cluster.stores):
        words = ["bs=1M", "iflag=direct", "of=/dev/null"]
        misses = [cluster.spawn("dd", f"if={file}", *words) for file in large]
        wait_until(lambda: cluster.json("stats", mount)["bytes_requested"] == 24 * MIB)
        node.read(mount / "set", contents)
        assert all(miss.poll() is None for miss in misses)
    for miss in misses:
        cluster.finish(miss)


def test_a_removed_dataset_makes_way_at_once(cluster, source, node, contents):
    cluster.stage(source, "other")
    mount = node.mount(TOTAL + 2 * MIB)
    node.read(mount / "set", contents)
    cluster.run("rm", "set", "--force")
    wait_until(lambda: os.listdir(mount) == ["other"])
    node.read(mount / "other", contents)
    cluster.run("umount", mount)
    assert node.epoch(contents, TOTAL + 2 * MIB, name="other") == 1


def test_a_smaller_size_shrinks_the_cache_and_spares_other_files(node, contents):
    node.directory.mkdir()
    (node.directory / ("0" * 32)).write_text("mine")
    node.epoch(contents, "1G")
    node.epoch(contents, TOTAL // 4)
    assert 0 < node.disk_bytes() <= TOTAL // 4
    assert (node.directory / ("0" * 32)).read_text() == "mine"


def flip_bytes(blobs):
    for blob in blobs:
        content = bytearray(blob.read_bytes())
        for place in range(100, len(content), 300_001):
            content[place] ^= 1
        blob.write_bytes(content)


def swap(blobs):
    first = blobs[0].read_bytes()
    blobs[0].write_bytes(blobs[1].read_bytes())
    blobs[1].write_bytes(first)


def replace_by(make):
    def damage(blobs):
        blobs[0].unlink()
        make(blobs[0])

    return damage


DAMAGE = {
    "flipped": flip_bytes,
    "swapped": swap,
    "cut": lambda blobs: [os.truncate(blob, 5000 * i) for i, blob in enumerate(blobs)],
    "zeroed": lambda blobs: [blob.write_bytes(bytes(blob.stat().st_size)) for blob in blobs],
    "noise": lambda blobs: [blob.write_bytes(noise(blob.stat().st_size)) for blob in blobs],
    "pipe": replace_by(os.mkfifo),
    "folder": replace_by(os.mkdir),
    "link": replace_by(lambda path: path.symlink_to("../../../elsewhere")),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_cache_gives_right_bytes_and_is_mended(node, contents, kind):
    size = TOTAL + 2 * MIB
    node.epoch(contents, size)
    DAMAGE[kind](node.blobs())
    assert node.epoch(contents, size) < 1
    assert node.epoch(contents, size) == 1
    assert not (node.directory / "elsewhere").exists()
    assert kind != "flipped" or "has damaged blocks" in node.site.mount_log.read_text()


def test_a_cache_that_vanishes_under_a_mount_is_begun_again(cluster, source, node, contents):
    cluster.stage(source, "other")
    mount = node.mount("1G")
    node.read(mount / "set", contents)
    wait_until(lambda: shutil.rmtree(node.directory, True) or not node.directory.exists())
    node.read(mount / "other", contents)
    cluster.run("umount", mount)
    assert node.blobs()


def test_a_full_disk_costs_only_hits(node, contents):
    with own_disk(node, "-t", "tmpfs", "-o", "size=12M", "tmpfs"):
        node.epoch(contents, "1G")
        assert 0.1 < node.epoch(contents, "1G") < 0.4
        assert shutil.disk_usage(node.directory).free > 0
        assert "its disk is nearly full" in node.site.mount_log.read_text()


def test_a_disk_without_o_direct_holds_a_cache(node, contents):
    with own_disk(node, "-t", "ramfs", "ramfs"):
        node.epoch(contents, "1G")
        assert node.epoch(contents, "1G") == 1


def test_reads_go_on_while_the_disk_of_the_cache_hangs(cluster, node, contents):
    image = cluster.root / "image"
    cluster.finish(cluster.spawn("mkfs.ext4", "-q", image, "100M"))
    with own_disk(node, "-o", "loop", image):
        mount = node.mount("1G", "--memory", "32M")
        cluster.finish(cluster.spawn("fsfreeze", "--freeze", node.directory))
        try:
            cluster.finish(
                cluster.spawn(
                    "timeout", 60, "diff", "-r", mount / "set", "source", cwd=cluster.root
                )
            )
        finally:
            cluster.finish(cluster.spawn("fsfreeze", "--unfreeze", node.directory))
        cluster.run("umount", mount)


def test_a_second_mount_reads_the_cache_and_later_takes_it_over(cluster, source, node, contents):
    cluster.stage(source, "other")
    first = node.mount("1G", at="first")
    node.read(first / "set", contents)
    second = node.mount("1G", at="second")
    node.read(second / "set", contents)
    assert cluster.json("stats", second)["cache_hit_bytes"] > TOTAL / 2
    wait_until(lambda: "another mount is writing" in cluster.mount_log.read_text())
    cluster.run("umount", first)
    before = len(node.blobs())
    node.read(second / "other", contents)
    cluster.run("umount", second)
    assert len(node.blobs()) > before


def test_killed_workers_leave_a_cache_that_gives_right_bytes(cluster, node, contents):
    mount = node.mount("1G")
    loop = """while ! test -e stop; do for f in mount/set/*/*; do
        dd if=$f iflag=direct bs=1M status=none | cmp - source/${f#mount/set/}; done; done"""
    reader = cluster.spawn("sh", "-ec", loop, cwd=cluster.root)
    for kills in range(1, 11):
        fetched = cluster.json("stats", mount)["bytes_requested"]
        wait_until(
            lambda fetched=fetched: cluster.json("stats", mount)["bytes_requested"] > fetched
        )
        os.kill(cluster.json("stats", mount)["worker_pid"], signal.SIGKILL)
        wait_until(lambda kills=kills: cluster.json("stats", mount)["worker_restarts"] == kills)
    (cluster.root / "stop").touch()
    cluster.finish(reader)
    cluster.run("umount", mount)
    node.epoch(contents, "1G")
    assert node.epoch(contents, "1G") == 1


def test_a_directory_that_cannot_hold_a_cache_is_refused_by_name(cluster, node):
    (cluster.root / "file").touch()
    planted = cluster.root / "planted"
    planted.mkdir()
    (planted / f"stokefs-cache-1-uid{os.geteuid()}").symlink_to(cluster.root)
    for directory, reason in {
        "file": "ot a directory",
        "mount/cache": "would hide it",
        "planted": "not a directory of your own",
    }.items():
        words = ["--cache-dir", cluster.root / directory, "--cache-size", "1G"]
        message = cluster.fails("mount", cluster.root / "mount", *words)
        assert reason in message
        assert "--cache-dir" in message
