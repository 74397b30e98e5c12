"""Processes that spread their work over several event loops."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import MIB, need, stopped, wait_until
from trees import make_shards, noise, outgrow_memory


def read_all(folder, names):
    with ThreadPoolExecutor(4) as readers:
        contents = readers.map(Path.read_bytes, [folder / name for name in names])
        return dict(zip(names, contents, strict=True))


@pytest.mark.parametrize("io", ["io_uring", "epoll"])
@pytest.mark.parametrize("meta", [["--no-encrypt"], ["--encrypt"]], ids=["plain", "encrypted"])
def test_eight_loops_stage_read_write_and_read_back(site, source, meta, io):
    site.env |= {"STOKEFS_LOOPS": "8", "STOKEFS_IO": io}
    site.start_cluster(stores=2, meta=meta)
    shards = make_shards(source, 6, 7 * MIB)
    site.stage(source)
    mount = site.mount()
    for _ in range(2):  # Past the page cache, and through it.
        assert read_all(mount / "set", list(shards)) == shards
    assert site.json("stats", mount)["event_loops"] == 8
    (site.volume() / "model").write_bytes(noise(24 * MIB))
    assert (site.mount_volume() / "model").read_bytes() == noise(24 * MIB)


def test_reads_on_other_loops_outlast_a_store_s_pause_and_its_death(site, source):
    site.env["STOKEFS_LOOPS"] = "4"
    site.start_cluster(stores=2, store=["--max-bandwidth", "20M"])
    shards = make_shards(source, 8, 7 * MIB)
    site.stage(source, "set", "--replicas", 2)
    mount = site.mount()

    def wait_for_bytes(count):
        wait_until(lambda: site.json("stats", mount)["bytes_fetched"] >= count)

    with ThreadPoolExecutor(1) as reader:
        reading = reader.submit(read_all, mount / "set", list(shards))
        wait_for_bytes(8 * MIB)
        with stopped(site.stores[0]):
            wait_for_bytes(24 * MIB)
        site.stores[1].kill()
        assert reading.result() == shards


@pytest.mark.alone  # The mount must get most of a core.
def test_a_busy_mount_adds_a_loop_and_a_quiet_one_gives_it_up(site, source):
    need(len(os.sched_getaffinity(0)) > 1, "there is only one core")
    site.env.pop("STOKEFS_LOOPS", None)
    site.start_cluster()
    outgrow_memory(source)  # With a hole, the mount never waits for a store.
    site.stage(source)
    mount = site.mount()
    read = ["dd", f"if={mount}/set/hole", "of=/dev/null", "bs=1M", "iflag=direct"]

    def loops_after(readers, blocks):
        for reader in [site.spawn(*read, f"count={blocks}") for _ in range(readers)]:
            site.finish(reader)
        return site.json("stats", mount)["event_loops"]

    wait_until(lambda: loops_after(4, 500) > 1)
    wait_until(lambda: time.sleep(0.2) or loops_after(1, 1) == 1)


@pytest.mark.parametrize("count", ["0", "65", "many"])
def test_a_wrong_number_of_loops_is_refused(cluster, count):
    message = cluster.fails("ls", env=cluster.env | {"STOKEFS_LOOPS": count})
    assert f'STOKEFS_LOOPS is "{count}"' in message
