"""Real programs write on one mount and read on another."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import h5py
import numpy
import pytest
from harness import ROOT, current_python
from trees import describe, make_awkward_tree, make_files


def test_pytorch_and_safetensors(cluster, mounts):
    script = [current_python(), ROOT / "tests/system/checkpoint.py"]
    cluster.env["GLOO_SOCKET_IFNAME"] = "lo"
    ranks = [cluster.spawn(*script, mounts[rank], mounts[1 - rank], rank) for rank in range(2)]
    for rank in ranks:
        cluster.finish(rank)
    assert {"__0_0.distcp", "__1_0.distcp"} < {each.name for each in mounts[0].glob("sharded/*")}


def test_h5py(mounts):
    rows = numpy.random.default_rng(1).random((600, 900))
    with h5py.File(mounts[0] / "data.h5", "w") as file:
        file.create_dataset("rows", (0, 900), "f8", maxshape=(None, 900), chunks=(7, 90))
        with pytest.raises(OSError, match="lock"):
            h5py.File(mounts[1] / "data.h5", "r+")
    for turn in range(6):
        with h5py.File(mounts[turn % 2] / "data.h5", "r+") as file:
            file["rows"].resize(100 * (turn + 1), 0)
            file["rows"][-100:] = rows[100 * turn : 100 * (turn + 1)]
    with h5py.File(mounts[0] / "data.h5") as file:
        assert (file["rows"][:] == rows).all()


def test_sqlite_from_two_nodes_at_once(mounts):
    def connect(mount):
        return closing(sqlite3.connect(mount / "runs.db", timeout=120, isolation_level=None))

    def insert(mount):
        with connect(mount) as database:
            for _ in range(40):
                database.execute("begin immediate")
                database.execute("insert into runs select count(*), randomblob(5000) from runs")
                database.execute("commit")

    with connect(mounts[0]) as database:
        database.execute("create table runs (number primary key, notes)")
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(insert, mounts))
        assert database.execute("select count(*), max(number) from runs").fetchone() == (80, 79)
        assert database.execute("pragma integrity_check").fetchone() == ("ok",)


def test_rsync(cluster, mounts, source):
    make_awkward_tree(source)
    cluster.finish(cluster.spawn("rsync", "-aH", f"{source}/", mounts[0] / "copy"))
    assert describe(mounts[1] / "copy") == describe(source)
    again = cluster.spawn("rsync", "-aHic", f"{source}/", mounts[1] / "copy")
    assert cluster.finish(again).stdout == ""


def test_git(cluster, mounts, source):
    def git(folder, *words):
        settings = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
        return cluster.finish(cluster.spawn("git", "-C", folder, *settings, *words)).stdout

    make_files(source, 300, 3000)
    for words in [["init"], ["add", "."], ["commit", "-m", "Add files"]]:
        git(source, *words)
    git(mounts[0], "clone", f"file://{source}", "clone")
    assert git(mounts[1] / "clone", "status", "--short") == ""
    git(mounts[1] / "clone", "gc")
    git(mounts[0] / "clone", "fsck", "--strict")


@pytest.mark.parametrize(
    "job",
    [
        "--rw=write --bs=1M --size=48M",
        "--rw=randrw --bsrange=512-200k --size=8M",
        "--rw=randwrite --bs=64k --size=8M --ioengine=libaio --direct=1 --iodepth=8",
        "--rw=randwrite --bs=4k --size=8M --ioengine=mmap",
    ],
)
def test_fio_verifies(cluster, mounts, job):
    words = ["fio", "--name=job", "--numjobs=2", "--verify=crc32c", *job.split()]
    cluster.finish(cluster.spawn(*words, f"--directory={mounts[0]}", cwd=cluster.root))
    if "randrw" not in job:
        words += [f"--directory={mounts[1]}", "--verify_only"]
        cluster.finish(cluster.spawn(*words, cwd=cluster.root))
