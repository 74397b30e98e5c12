"""Where copies go, and what readers and stages see when a store fails them."""

import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from disks import Disk
from harness import KIB, MIB, free_port, frozen, stopped, wait_until
from hosts import ROUTER, Router
from metrics import samples
from trees import describe, make_files, noise


@pytest.fixture
def contents(source):
    made = make_files(source, 600, 40 * KIB)
    made["large"] = noise(40 * MIB)
    (source / "large").write_bytes(made["large"])
    return made


def on_hosts(site, stores_on_each):
    """Gives the hosts. The metadata service is on the router."""
    router = Router(site)
    site.start_cluster(stores=0, meta=["--listen", f"{ROUTER}:0"])
    hosts = [router.add_host() for _ in stores_on_each]
    for host, count in zip(hosts, stores_on_each, strict=True):
        for _ in range(count):
            site.add_store("8G", "--listen", "eth0:0", launcher=host.launcher)
    return hosts


def read_all(tree, contents):
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda name: (tree / name).read_bytes(), contents)
        assert all(got == wanted for got, wanted in zip(found, contents.values(), strict=True))


def test_the_cluster_has_a_default_and_a_stage_can_choose(site, source, contents):
    site.start_cluster(stores=3, meta=["--replicas", 2])
    for options, replicas in [([], 2), (["--replicas", 1], 1), (["--replicas", 3], 3)]:
        assert site.json("stage", source, "set", *options)["replicas"] == replicas
        assert site.copies() == {replicas}
        [listed] = site.json("ls")["datasets"]
        assert (listed["replicas"], listed["health"]) == (replicas, "ok")
        site.run("rm", "set")
        site.wait_until_empty()


def test_replicas_that_cannot_be_had_are_refused(site, source):
    site.start_cluster(stores=2, capacity="20M")
    (source / "file").write_bytes(noise(24 * MIB))
    assert "3 replicas need 3 stores" in site.fails("stage", source, "set", "--replicas", 3)
    assert "each of 2 copies" in site.fails("stage", source, "set", "--replicas", 2)
    for wrong in ["0", "9", "two"]:
        assert "1 to 8" in site.run("stage", source, "set", "--replicas", wrong, status=2).stderr
    assert site.labels() == []


def test_copies_go_to_different_hosts(site, source, contents):
    on_hosts(site, [2, 2])
    site.stage(source, "set", "--replicas", 2)
    assert site.copies() == {2}
    assert site.copies(site.stores[:2]) == site.copies(site.stores[2:]) == {1}


def test_copies_on_one_host_spread_to_a_new_one(site, source, contents):
    hosts = on_hosts(site, [2, 0])
    site.stage(source, "set", "--replicas", 2)
    names = site.stores[0].blob_names()
    newcomer = site.add_store("8G", "--listen", "eth0:0", launcher=hosts[1].launcher)
    wait_until(lambda: newcomer.blob_names() == names and site.copies() == {2})


def test_stores_get_shares_by_their_speed_and_a_new_one_joins_in(site, source):
    site.start_cluster(stores=0)
    with (source / "file").open("wb") as file:
        file.write(bytes(14 * 4 * MIB))
    for rate in ["20M", "40MiB/s"]:
        site.add_store("8G", "--max-bandwidth", rate)
    mount = site.mount()
    site.add_store("8G", "--max-bandwidth", "80m")
    site.stage(source)
    assert [len(store.blobs()) for store in site.stores] == [2, 4, 8]
    assert site.stores[2].status()["speed_bytes_per_s"] == 80 * MIB
    assert describe(mount / "set") == describe(source)


def test_reads_spread_over_the_replicas(site, source, contents):
    site.start_cluster(stores=2, store=["--max-bandwidth", "200M"])
    site.stage(source, "set", "--replicas", 2)
    read_all(site.mount("--prefetch", "off") / "set", contents)
    total = sum(map(len, contents.values()))
    wait_until(lambda: all(store.status()["read_bytes"] > total / 4 for store in site.stores))


@pytest.mark.parametrize("fault", ["kill", "stop", "partition"])
def test_an_epoch_goes_on_without_one_store(site, source, contents, fault):
    hosts = on_hosts(site, [1, 1, 1])
    site.stage(source, "set", "--replicas", 2)
    mount = site.mount("--timeout", 20)
    with (mount / "set/large").open("rb", buffering=0) as large:
        start = large.read(10 * MIB)
        if fault == "partition":
            hosts[0].cut_off()
        else:
            site.stores[0].process.send_signal(
                signal.SIGKILL if fault == "kill" else signal.SIGSTOP
            )
        assert start + large.read() == contents["large"]
    read_all(mount / "set", contents)
    wait_until(lambda: site.health() == "degraded")
    assert "set@1 is degraded" in site.run("status").stdout
    assert site.json("verify", "set")["unreachable_copies"] == len(site.stores[0].blobs())


def test_a_read_is_hedged_against_a_store_that_has_become_slow(site, source, contents):
    site.start_cluster(stores=2, store=["--max-bandwidth", "500M"])
    site.stage(source, "set", "--replicas", 2)
    mount = site.mount()
    (mount / "set/large").stat()
    # Without the service, the mount does not hear of the new speed.
    address = site.stores[0].status()["address"]
    site.meta.kill()
    site.stores[0].kill()
    site.stores[0].words = ["store", "--max-bandwidth", "1M", "--listen", address]
    site.stores[0].start()
    wait_until(lambda: site.stores[0].log.read_text().count("listening at") == 2)
    assert (mount / "set/large").read_bytes() == contents["large"]
    assert site.json("stats", mount)["hedged_reads"] > 0


def test_an_epoch_goes_on_through_a_restart_of_the_metadata_service(site, source, contents):
    site.start_cluster(stores=2)
    site.stage(source, "set", "--replicas", 2)
    mount = site.mount("--timeout", 20)
    assert len(list((mount / "set").rglob("*"))) > len(contents)
    site.meta.kill()
    site.stores[0].kill()
    read_all(mount / "set", contents)
    site.meta.start()
    wait_until(lambda: site.health() == "degraded")


@pytest.mark.parametrize("fault", ["kill", "stop"])
def test_a_stage_goes_round_a_store_that_fails_it(site, source, contents, fault):
    site.start_cluster(stores=3)
    with stopped(site.stores[0]):
        staging = site.start("stage", source, "set", "--replicas", 2)
        wait_until(lambda: site.used_bytes() > 0)
        if fault == "kill":
            site.stores[0].kill()
        site.finish(staging)
        assert site.copies(site.stores[1:]) == {2}
        site.run("verify", "set")
    if fault == "kill":
        site.stores[0].start()
    site.wait_for_stores()
    site.run("rm", "set")
    site.wait_until_empty()


def test_writes_that_reach_a_store_after_it_has_been_gone_round_leave_nothing(site):
    site.start_cluster(stores=2)
    port = free_port()
    late = site.add_store("8G", "--metrics", f"127.0.0.1:{port}")
    volume = site.volume("--replicas", 2)
    with stopped(late), (volume / "file").open("wb", 0) as file:
        file.write(noise(24 * MIB))
        late.kill()
        os.fsync(file.fileno())
    with frozen(site.worker(volume)):
        late.start()
        site.wait_for_stores()
        wait_until(lambda: late.status()["used_bytes"] == 0)
    wait_until(lambda: samples(port)["stokefs_store_written_bytes_total"] > 0)
    (volume / "file").unlink()
    site.wait_until_empty()


@pytest.mark.parametrize("fault", ["fill", "fail"])
def test_a_disk_that_is_full_or_fails_stops_neither_reads_nor_stages(site, source, contents, fault):
    disk = Disk(site, "store0")
    site.start_cluster(stores=3, store=["--max-bandwidth", "200M"])
    site.stage(source, "old", "--replicas", 2)
    with stopped(site.stores[0]):
        before = site.used_bytes()
        staging = site.start("stage", source, "new", "--replicas", 2)
        wait_until(lambda: site.used_bytes() > before)
        getattr(disk, fault)()
    site.finish(staging)
    mount = site.mount("--timeout", 20)
    read_all(mount / "old", contents)
    read_all(mount / "new", contents)
    assert site.health("new") == "ok"


def test_a_stage_with_nowhere_else_to_go_names_the_store_and_the_cause(cluster, source, contents):
    shutil.rmtree(cluster.stores[0].directory / "incoming")
    message = cluster.fails("stage", source, "set")
    assert f"the store at {cluster.stores[0].status()['address']} cannot write" in message
    assert cluster.labels() == []
    cluster.wait_until_empty()


def test_rdma_that_is_demanded_and_missing_is_named(cluster, source):
    (source / "file").write_text("content")
    assert cluster.json("stage", source, "set")["transport"] == "tcp"
    assert cluster.json("stats", cluster.mount("--transport", "tcp"))["transport"] == "tcp"
    for words in [["stage", source, "set"], ["mount", cluster.root / "other"]]:
        assert "RDMA" in cluster.fails(*words, "--transport", "rdma")
        assert "auto, tcp or rdma" in cluster.run(*words, "--transport", "ib", status=2).stderr
    assert "RDMA" in cluster.fails("store", "--dir", cluster.root / "new", "--transport", "rdma")
