"""What a mount fetches under a plan. Counts only: speed is the benchmark's."""

import json
import mmap
import os
import random
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import KIB, MIB, stopped, wait_until
from trees import describe, make_awkward_tree, make_files

FILES, SIZE = 4000, 10 * KIB


class Job:
    def __init__(self, site, contents, *options):
        self.site, self.contents = site, contents
        self.mount = site.mount(*options)
        self.tree = self.mount / "set"

    def shuffled(self, seed=1):
        return random.Random(seed).sample(sorted(self.contents), len(self.contents))

    def plan(self, names, *options, status=0):
        order = self.site.root / "order"
        order.write_text("".join(f"{name}\n" for name in names))
        return self.site.run("plan", self.tree, "--order", order, *options, status=status)

    def list(self):
        assert sum(len(files) for _, _, files in os.walk(self.tree)) == len(self.contents)

    def read(self, names):
        for name in names:
            assert (self.tree / name).read_bytes() == self.contents[name]

    def stats(self):
        return self.site.json("stats", self.mount)


@pytest.fixture
def contents(cluster, source):
    made = make_files(source, FILES, SIZE)
    cluster.stage(source)
    return made


@pytest.fixture
def job(cluster, contents):
    return Job(cluster, contents)


@pytest.mark.parametrize("lists", [True, False])
def test_one_rank_gets_just_its_files_and_all_of_them_ahead(job, lists):
    if lists:
        job.list()
    share = job.shuffled()[::2]
    assert job.plan(share).stdout == f"planned {len(share)} files\n"
    job.read(share)
    stats = job.stats()
    assert stats["plan_bytes_fetched"] == len(share) * SIZE
    # The kernel may drop a pushed page before its turn, and ask for it again.
    assert len(share) * SIZE <= stats["bytes_fetched"] < len(share) * SIZE * 1.02
    assert not lists or stats["bytes_pushed"] > 0


def test_workers_that_are_far_apart_are_each_followed(cluster, contents):
    job = Job(cluster, contents, "--memory", "32M")
    job.list()
    order = job.shuffled()
    job.plan(order)
    job.read(order[worker * 1000 + i] for i in range(1000) for worker in range(4))
    stats = job.stats()
    assert FILES * SIZE * 0.9 < stats["plan_bytes_fetched"] <= stats["bytes_fetched"]
    assert stats["bytes_fetched"] < FILES * SIZE * 1.1


def test_jobs_share_one_copy_and_a_warm_epoch_fetches_nothing(job):
    job.list()
    orders = [job.shuffled(seed) for seed in [1, 1, 2]]
    for order in orders:
        job.plan(order)
    with ThreadPoolExecutor() as pool:
        list(pool.map(job.read, orders))
    cold = job.stats()["bytes_fetched"]
    assert cold < FILES * SIZE * 1.05
    job.plan(job.shuffled(3))
    job.read(job.shuffled(3))
    assert job.stats()["bytes_fetched"] <= cold * 1.01


def test_a_plan_goes_on_beyond_a_long_stretch_that_is_cached(job):
    order = job.shuffled()
    job.plan(order[:100])
    job.read(order[:100])
    job.plan(order[:100] * 300 + order[100:])
    wait_until(lambda: job.stats()["plan_bytes_fetched"] > 200 * SIZE)


def test_an_abandoned_plan_costs_one_window_and_a_wrong_one_no_byte(job):
    job.plan(job.shuffled())
    wait_until(lambda: job.stats()["bytes_fetched"] > 0)
    job.read(job.shuffled()[:1])
    assert job.stats()["bytes_fetched"] < 12 * MIB
    job.read(job.shuffled(2))
    assert job.stats()["bytes_fetched"] < 2 * FILES * SIZE


def test_a_huge_plan_is_cut_and_keeps_no_other_out(cluster, contents):
    job = Job(cluster, contents, "--memory", "96M")
    first, second = job.shuffled()[:2000], job.shuffled()[2000:]
    huge = job.plan(first * 150, "--json")
    assert "no more --memory" in huge.stderr
    counts = json.loads(huge.stdout)
    assert counts["files"] + counts["left_out"] == 300_000
    assert 0 < counts["left_out"] < 250_000
    assert json.loads(job.plan(second, "--json").stdout)["files"] == 2000
    job.read(second + first)


def test_a_direct_reader_is_soon_served_from_the_mount_s_memory(job):
    job.list()
    job.plan(job.shuffled())
    with mmap.mmap(-1, 16 * KIB) as memory:
        for name in job.shuffled():
            descriptor = os.open(job.tree / name, os.O_RDONLY | os.O_DIRECT)
            assert memory[: os.readv(descriptor, [memory])] == job.contents[name]
            os.close(descriptor)
    assert job.stats()["bytes_fetched"] < FILES * SIZE * 1.3


def test_reading_a_file_s_start_twice_costs_no_other_file_its_fetch(job):
    job.plan(job.shuffled())
    with mmap.mmap(-1, 16 * KIB) as memory:
        for name in job.shuffled():
            descriptor = os.open(job.tree / name, os.O_RDONLY | os.O_DIRECT)
            os.preadv(descriptor, [memoryview(memory)[: 8 * KIB]], 0)
            assert memory[: os.preadv(descriptor, [memory], 0)] == job.contents[name]
            os.close(descriptor)
    assert job.stats()["bytes_fetched"] < FILES * SIZE * 1.3


def test_every_kind_of_file_reads_right_under_a_plan(cluster, source):
    make_awkward_tree(source)
    cluster.stage(source)
    mount = cluster.mount("--cache-dir", cluster.root / "cache", "--cache-size", "1G")
    files = [path.relative_to(source) for path in source.rglob("*") if path.is_file()]
    paths = [mount / "set" / path for path in [*files, "a/to-folder/4096", "a/../sizes/1"]]
    planner = cluster.start("plan", mount, "--order", "-", "-0", "--json", stdin=subprocess.PIPE)
    out, _ = planner.communicate("\0".join(map(str, paths)), timeout=60)
    assert json.loads(out) == {"files": len(paths), "unusable": 0, "left_out": 0}
    assert describe(mount / "set") == describe(source)
    total = sum((source / path).stat().st_size for path in files)
    assert 0 < cluster.json("stats", mount)["plan_bytes_fetched"] <= total


def test_lists_are_taken_as_people_save_them(job):
    one, two, three, four = job.shuffled()[:4]
    order = job.site.root / "order"
    text = f"{one}\n\n./{two}\nmount/set/{three}\n{job.tree}/{four}"
    for encoding, newline in [("utf-8-sig", "\r\n"), ("utf-8", "\r"), ("utf-16", "\r\n")]:
        order.write_text(text, encoding, newline=newline)
        counts = job.site.json("plan", "mount/set/", "--order", order, cwd=job.site.root)
        assert counts == {"files": 4, "unusable": 0, "left_out": 0}


def test_bad_input_is_named(job, source):
    site, good = job.site, job.shuffled()[0]
    some = job.plan([good, "absent", "000", "/etc/passwd", "../../source", "x" * 70_000])
    assert some.stdout == "planned 1 file\n"
    assert 'skipped 5 paths of no file that you may read, the first being "absent"' in some.stderr
    assert '"/elsewhere"' in job.plan(["/elsewhere"], status=1).stderr
    assert "add -0" in job.plan([f"{good}\0{good}"], status=1).stderr
    assert job.plan([]).stdout == "planned 0 files\n"
    assert "absent" in site.fails("plan", job.tree, "--order", site.root / "absent")
    assert "not on a StokeFS mount" in site.fails("plan", source, "--order", "/dev/null")
    off = site.mount("--prefetch", "off", at="off")
    assert "--prefetch off" in site.fails("plan", off / "set", "--order", "/dev/null")


def test_a_damaged_file_fails_alone(job):
    [store] = job.site.stores
    victim = job.shuffled()[5]
    needle = job.contents[victim][5000:5016]
    for blob in store.blobs():
        if (at := blob.read_bytes().find(needle)) >= 0:
            with blob.open("r+b") as file:
                os.pwrite(file.fileno(), bytes([needle[0] ^ 1]), at)
    names = sorted(job.contents)
    near = names[max(names.index(victim) - 1, 0) :][:3]  # They may share its block.
    job.plan(job.shuffled())
    with pytest.raises(OSError, match="Input/output"):
        job.read([victim])
    job.read(name for name in job.shuffled() if name not in near)


def test_readers_go_on_when_the_worker_dies_or_a_store_is_silent(job):
    job.list()
    order = job.shuffled()
    for first in range(0, FILES, 400):
        with stopped(*job.site.stores):
            job.plan(order[first:])
        job.read(order[first : first + 100])
        os.kill(job.stats()["worker_pid"], signal.SIGKILL)
        job.read(order[first + 100 : first + 400])


def test_a_silent_store_holds_up_no_planned_file_of_another(site, source):
    site.start_cluster(stores=2)
    contents = make_files(source, 2000, SIZE)
    site.stage(source)
    job = Job(site, contents)
    held = b"".join(blob.read_bytes() for blob in site.stores[0].blobs())
    order = job.shuffled()
    marks = {name: [contents[name][at:][:12] for at in (0, SIZE - 12)] for name in order[:60]}
    sound = [name for name in marks if all(mark in held for mark in marks[name])]
    assert 0 < len(sound) < 60
    with stopped(site.stores[1]):
        job.plan(order)
        job.read(sound)


def test_a_plan_of_a_removed_version_gives_estale(job):
    job.list()
    order = job.shuffled()
    job.plan(order)
    with (job.tree / order[-1]).open("rb") as last:
        job.site.run("rm", "set", "--force")
        wait_until(lambda: not Path(job.tree).exists())
        with pytest.raises(OSError, match="Stale"):
            last.read()
