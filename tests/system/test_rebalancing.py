"""Old data spreads to stores that are added."""

import subprocess
import time
from contextlib import contextmanager

import pytest
from disks import Disk
from harness import MIB, wait_until
from trees import describe, make_files, noise

FAST = ["--max-bandwidth", "100M"]  # Below any disk's speed, so that the stores count as equal.
PROMPT = ["--repair-after", 1, "--repair-bandwidth", "400M"]


def sizes(site):
    return [store.status()["used_bytes"] for store in site.stores]


@contextmanager
def read_only(folder):
    """Even for root."""
    subprocess.run(["chattr", "-R", "+i", folder], check=True)
    yield
    subprocess.run(["chattr", "-R", "-i", folder], check=True)


def settle(site, replicas):
    wait_until(lambda: "rebalancing has ended" in site.meta.log.read_text(), 120)
    wait_until(lambda: not site.json("status")["rebalancing"] and site.copies() == {replicas})


@pytest.mark.parametrize(("replicas", "stores"), [(1, 4), (2, 4), (2, 6)])
def test_each_dataset_and_volume_is_spread_under_its_readers(site, source, replicas, stores):
    site.start_cluster(stores=2, meta=PROMPT, store=FAST)
    make_files(source, 160, MIB)
    site.stage(source, "set", "--replicas", replicas)
    of_dataset = set().union(*(store.blob_names() for store in site.stores))
    volume = site.volume("--replicas", replicas)
    (volume / "file").write_bytes(noise(32 * MIB))
    mount, before = site.mount(), [store.blob_names() for store in site.stores]
    assert (mount / "set/000/000000").read_bytes() == (source / "000/000000").read_bytes()
    site.meta.kill()  # So that it meets all new stores at once.
    site.meta.start("--no-rebalance")
    while len(site.stores) < stores:
        site.add_store("8G", *FAST)
    site.meta.kill()
    site.meta.start()
    settle(site, replicas)

    counts = [len(store.blob_names() & of_dataset) for store in site.stores]
    assert min(counts) >= 0.75 * sum(counts) / stores
    assert min(sizes(site)) > 0.8 * sum(sizes(site)) / stores
    assert all(store.blob_names() <= old for store, old in zip(site.stores, before, strict=False))
    assert describe(mount / "set") == describe(source)
    assert (site.mount_volume() / "file").read_bytes() == noise(32 * MIB)
    assert site.json("verify", "set")["damaged_copies"] == 0


def test_a_small_store_is_filled_only_halfway(site, source):
    make_files(source, 160, MIB)
    site.start_cluster(meta=PROMPT, store=FAST).stage(source)
    site.add_store("60M", *FAST)
    settle(site, 1)
    assert 20 * MIB < sizes(site)[1] <= 30 * MIB


def test_it_can_be_turned_off(site, source):
    make_files(source, 60, MIB)
    site.start_cluster(meta=[*PROMPT, "--no-rebalance"], store=FAST).stage(source)
    site.add_store("8G", *FAST)
    time.sleep(3)
    assert sizes(site)[1] == 0


def test_it_waits_for_a_store_that_cannot_write_and_then_goes_on(site, source):
    make_files(source, 60, MIB)
    site.start_cluster(meta=[*PROMPT, "--no-rebalance"], store=FAST).stage(source)
    disk = Disk(site, "store1")
    site.add_store("8G", *FAST)
    with read_only(disk.point / "blobs"):
        site.meta.kill()
        site.meta.words = site.meta.words[:-1]
        site.meta.start()
        wait_until(lambda: "rebalancing waits" in site.meta.log.read_text())
        assert not site.json("status")["rebalancing"]
    settle(site, 1)
    assert sizes(site)[1] > 20 * MIB
