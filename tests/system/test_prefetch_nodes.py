"""What the mounts of a job of many nodes fetch. Counts only: speed is the benchmark's."""

import multiprocessing
import os
import random

import pytest
from harness import KIB, MIB
from trees import make_files


def shuffled(names, epoch, rank, ranks):
    return random.Random(epoch).sample(names, len(names))[rank::ranks]


def strided(names, _epoch, rank, ranks):
    return names[rank::ranks]


def stretch(names, _epoch, rank, ranks):
    return names[len(names) * rank // ranks : len(names) * (rank + 1) // ranks]


def run_epoch(trees, contents, share_of, epoch=0):
    """A process for each, as ranks that list the dataset and then train in step."""
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(len(trees), timeout=120)

    def train(rank):
        assert sum(len(files) for _, _, files in os.walk(trees[rank])) == len(contents)
        for number, name in enumerate(share_of(sorted(contents), epoch, rank, len(trees))):
            if number in (0, 4, 16):
                barrier.wait()
            assert (trees[rank] / name).read_bytes() == contents[name]

    ranks = [context.Process(target=train, args=[rank]) for rank in range(len(trees))]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
    assert [rank.exitcode for rank in ranks] == [0] * len(trees)


@pytest.fixture
def slow(site):
    return site.start_cluster(store=["--max-bandwidth", 100 * MIB])


def fetched(site, mounts):
    return sum(site.json("stats", mount)["bytes_fetched"] for mount in mounts)


@pytest.mark.alone  # A rank that is kept from the cores for long is not taken for one.
@pytest.mark.parametrize(
    ("nodes", "size", "share_of"),
    [
        (2, 4 * KIB, shuffled),
        (8, 110 * KIB, shuffled),
        (32, 4 * KIB, shuffled),
        (2, 110 * KIB, strided),
        (8, 110 * KIB, stretch),
    ],
)
def test_the_nodes_of_a_job_fetch_their_shares(slow, source, nodes, size, share_of):
    contents = make_files(source, 4096 if size == 4 * KIB else 640, size)
    slow.stage(source)
    mounts = [slow.mount(at=f"node{number}") for number in range(nodes)]
    for epoch in range(2):
        before = fetched(slow, mounts)
        run_epoch([mount / "set" for mount in mounts], contents, share_of, epoch)
        assert fetched(slow, mounts) - before <= 1.3 * len(contents) * size


@pytest.mark.alone  # Likewise.
def test_jobs_that_each_read_everything_are_each_fetched_for(slow, source):
    contents = make_files(source, 4096, 4 * KIB)
    slow.stage(source)
    mounts = []
    for job in ["7", "8"]:
        slow.env["SLURM_JOB_ID"] = job
        mounts.append(slow.mount(at=f"job{job}"))

    def everything(names, _epoch, rank, _ranks):
        return shuffled(names, rank, 0, 1)

    run_epoch([mount / "set" for mount in mounts], contents, everything)
    for mount in mounts:
        assert slow.json("stats", mount)["bytes_pushed"] > len(contents) * 4 * KIB / 2
