"""Mounts that feed each other. Counts only: speed is the benchmark's."""

import json
import os
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from harness import KIB, MIB, PROGRAM, Daemon, errno_of, wait_until
from hosts import ROUTER, Router
from swarm import Swarm, by_mapping, by_read, grant
from trees import describe, make_awkward_tree, make_files, noise, outgrow_memory

WEIGHTS = noise(48 * MIB + 123)
PATH = "set/weights"
ALL_PROTOCOLS, SO_RCVBUFFORCE = 3, 33
SLOW = ["--max-bandwidth", "40M"]

# A mount that is kept from the cores for half a second is taken for dead, and gone around.
counts_copies = pytest.mark.alone


@pytest.fixture
def slow(site, source):
    (source / "weights").write_bytes(WEIGHTS)
    site.start_cluster(store=SLOW).stage(source)
    return site


def copies(swarm):
    return swarm.total("bytes_fetched") / len(WEIGHTS)


def listening_ports(pid):
    sockets = {os.readlink(each) for each in Path(f"/proc/{pid}/fd").iterdir()}
    rows = [line.split() for line in Path(f"/proc/{pid}/net/tcp").read_text().splitlines()[1:]]
    return [row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets]


@counts_copies
@pytest.mark.parametrize(("way", "has_grant"), [(by_read, 0), (by_mapping, 0), (by_mapping, 1)])
def test_eight_nodes_take_one_copy_from_the_store(slow, way, has_grant):
    swarm = Swarm.mounted(slow, 8, *(grant(slow, "alice") if has_grant else [])).meet(PATH)
    swarm.load(PATH, WEIGHTS, way)
    assert 1 <= copies(swarm) <= 1.3
    assert swarm.total("peer_bytes_served") >= swarm.total("peer_bytes_fetched") > 6 * len(WEIGHTS)
    assert max(swarm.stats("peer_bytes_served")) <= 3.1 * len(WEIGHTS)


@counts_copies
def test_ranks_that_start_one_after_another_share_what_their_job_has_mounted(slow):
    swarm = Swarm.mounted(slow, 5, "--dataset", "set")
    wait_until(lambda: set(swarm.stats("peers")) == {4})
    assert all(by_read(mount / PATH) == WEIGHTS for mount in swarm.mounts)
    assert copies(swarm) <= 1.1


@counts_copies
def test_a_checkpoint_is_shared_and_a_change_to_it_shows(site):
    site.start_cluster(store=SLOW)
    writer = site.volume()
    (writer / "last.ckpt").write_bytes(WEIGHTS)
    swarm = Swarm.mounted(site, 4, "--scratch", "vol")
    wait_until(lambda: set(swarm.stats("peers")) == {4})
    swarm.load("last.ckpt", WEIGHTS)
    assert copies(swarm) + site.json("stats", writer)["bytes_fetched"] / len(WEIGHTS) <= 1.3
    with (writer / "last.ckpt").open("r+b") as file:
        os.pwrite(file.fileno(), noise(MIB), 5 * MIB)
    swarm.load("last.ckpt", WEIGHTS[: 5 * MIB] + noise(MIB) + WEIGHTS[6 * MIB :])


@counts_copies
@pytest.mark.parametrize("has_grant", [False, True])
def test_the_index_comes_from_the_service_about_once(cluster, source, has_grant):
    contents = make_files(source, 12_000, 0)
    cluster.stage(source)
    swarm = Swarm.mounted(cluster, 6, *(grant(cluster, "alice") if has_grant else []))

    def from_service():
        return swarm.total("index_bytes_fetched") - swarm.total("peer_index_bytes_fetched")

    swarm.meet("set/000")
    before_they_met = from_service()
    counts = swarm.at_once(lambda mount: sum(len(names) for *_, names in os.walk(mount / "set")))
    assert counts == [len(contents)] * 6
    assert from_service() - before_they_met < 2 * max(swarm.stats("index_bytes_fetched"))


@pytest.mark.parametrize("options", [[], ["--prefetch", "off"], ["--memory", "16M"]], ids=str)
def test_every_kind_of_file_reads_right_through_peers(site, source, options):
    make_awkward_tree(source)
    site.start_cluster(meta=["--encrypt"], store=SLOW).stage(source)
    swarm = Swarm.mounted(site, 4, *options)
    assert swarm.at_once(lambda mount: describe(mount / "set")) == [describe(source)] * 4
    assert swarm.total("peer_bytes_fetched") > 0


@counts_copies
def test_nodes_that_read_different_files_soon_leave_each_other_alone(site, source):
    contents = make_files(source, 2400, 32 * KIB)
    site.start_cluster(store=SLOW).stage(source)
    swarm = Swarm.mounted(site, 4, "--prefetch", "off").meet("set/000")
    shares = {mount: sorted(contents)[rank::4] for rank, mount in enumerate(swarm.mounts)}
    swarm.at_once(lambda mount: [by_read(mount / "set" / name) for name in shares[mount]])
    assert swarm.total("peer_bytes_fetched") < swarm.total("bytes_fetched") / 4


def test_with_the_option_off_a_mount_listens_to_nobody(slow):
    sharing, private = slow.mount(at="sharing"), slow.mount("--peers", "off", at="private")
    assert listening_ports(slow.worker(sharing)) == []
    swarm = Swarm(slow, [sharing, private])
    swarm.load(PATH, WEIGHTS)
    assert swarm.stats("peers") == swarm.stats("peer_bytes_fetched") == [0, 0]
    [address] = listening_ports(slow.worker(sharing))
    assert address.startswith("0100007F:")
    assert listening_ports(slow.worker(private)) == []
    assert "neither off nor auto" in slow.run("mount", "x", "--peers", "no", status=2).stderr


def test_only_mounts_of_one_grant_and_one_slurm_job_are_peers(slow):
    alice, bob = grant(slow, "alice"), grant(slow, "bob")
    mounts = [slow.mount(*held, at=f"node{n}") for n, held in enumerate([alice, alice, bob, []])]
    slow.env["SLURM_JOB_ID"] = "7"
    swarm = Swarm(slow, [*mounts, slow.mount(*alice, at="job")])
    for mount in swarm.mounts:
        (mount / PATH).stat()
    wait_until(lambda: swarm.stats("peers") == [1, 1, 0, 0, 0])
    swarm.load(PATH, WEIGHTS)
    assert swarm.stats("peer_bytes_served")[2:] == swarm.stats("peer_bytes_fetched")[2:] == [0] * 3
    assert swarm.total("peer_bytes_fetched") > 0


def test_a_revoked_grant_gets_nothing_from_its_peers_memory(slow):
    swarm = Swarm.mounted(slow, 2, *grant(slow, "alice"), "--timeout", 20).meet(PATH)
    assert by_read(swarm.mounts[0] / PATH) == WEIGHTS
    slow.run("revoke", "alice")
    before = swarm.total("peer_bytes_served")
    assert errno_of(by_read, swarm.mounts[1] / PATH) is not None
    assert swarm.stats("peers") == [0, 0]
    assert swarm.total("peer_bytes_served") == before


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"])
def test_a_peer_s_fault_in_the_middle_of_a_load_is_no_error(slow, fault):
    swarm = Swarm.mounted(slow, 5).meet(PATH)
    others, victim = Swarm(slow, swarm.mounts[1:]), slow.worker(swarm.mounts[0])
    with ThreadPoolExecutor() as pool:
        loading = pool.submit(others.load, PATH, WEIGHTS)
        wait_until(lambda: others.total("peer_bytes_fetched") > 0)
        os.kill(victim, fault)
        try:
            loading.result()
        finally:
            if fault == signal.SIGSTOP:
                wait_until(lambda: set(others.stats("peers")) == {3})
                os.kill(victim, signal.SIGCONT)
    swarm.meet(PATH).load(PATH, WEIGHTS)


def test_peers_go_on_without_the_metadata_service_and_meet_again_after_its_restart(slow):
    swarm = Swarm.mounted(slow, 3).meet(PATH)
    slow.meta.kill()
    swarm.load(PATH, WEIGHTS)
    assert swarm.total("peer_bytes_fetched") > 0
    slow.meta.start()
    Swarm(slow, [*swarm.mounts, slow.mount(at="late")]).meet(PATH)


@pytest.fixture
def hosts(site, source):
    """Four, with a mount each, in a pool that encrypts."""
    router = Router(site)
    site.meta = Daemon(site, "meta", "meta", "--listen", f"{ROUTER}:0")
    site.add_store("8G", "--listen", f"{ROUTER}:0", *SLOW)
    (source / "weights").write_bytes(WEIGHTS)
    site.stage(source)
    points = [site.root / f"node{number}" for number in range(4)]
    for point in points:
        cache = ["--cache-dir", point.with_suffix(".cache"), "--cache-size", "40M"]
        site.run("mount", point, *cache, launcher=router.add_host().launcher)
    return router, Swarm(site, points).meet(PATH)


@counts_copies
def test_nodes_behind_a_firewall_read_from_the_stores_and_fill_their_own_caches(hosts):
    router, swarm = hosts
    router.shell("ip rule add from 10.99.0.0/24 to 10.99.0.0/24 blackhole pref 9")
    router.shell("ip rule add iif lo lookup main pref 8")
    swarm.load(PATH, WEIGHTS)
    assert swarm.total("peer_bytes_fetched") == 0 < swarm.total("peer_failures")
    wait_until(lambda: swarm.total("cache_writing_bytes") == 0)
    for mount in swarm.mounts:
        blobs = mount.with_suffix(".cache").glob("*/*/*")
        assert sum(512 * blob.stat().st_blocks for blob in blobs) > 30 * MIB


@counts_copies
def test_what_peers_send_is_encrypted_as_the_cluster_s_traffic_is(hosts):
    router, swarm = hosts
    with router.network():
        tap = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(ALL_PROTOCOLS))
    tap.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 256 * MIB)

    def read_start(mount):
        with (mount / PATH).open("rb") as file:
            return file.read(256 * KIB)

    with tap:
        assert swarm.at_once(read_start) == [WEIGHTS[: 256 * KIB]] * 4
        tap.setblocking(False)
        seen = bytearray()
        with suppress(BlockingIOError):
            while True:
                seen += tap.recv(128 * KIB)
    assert len(seen) > swarm.total("peer_bytes_fetched") > 0
    assert not any(WEIGHTS[at : at + 32] in seen for at in range(0, 256 * KIB, 16 * KIB))


@counts_copies
def test_intercepted_readers_of_one_file_share_it_too(site, source):
    (source / "weights").write_bytes(WEIGHTS)
    outgrow_memory(source)
    site.start_cluster(store=SLOW).stage(source)
    script = (
        'test -e "$STOKEFS_MOUNT/set/weights" && echo ready && read go && '
        'dd if="$STOKEFS_MOUNT/set/weights" bs=1M status=none | cmp - "$1" && '
        'echo read && read go && LD_PRELOAD= "$0" stats "$STOKEFS_MOUNT" --json'
    )
    job = ["--", "sh", "-c", script, PROGRAM, source / "weights"]
    runs = [
        site.start(
            "run",
            "--intercept",
            "--dataset",
            "set",
            "--mount",
            site.root / f"node{n}",
            *job,
            stdin=subprocess.PIPE,
        )
        for n in range(4)
    ]
    for step in ["ready", "read"]:
        assert [run.stdout.readline() for run in runs] == [f"{step}\n"] * 4
        for run in runs:
            print(file=run.stdin, flush=True)
    stats = [json.loads(site.finish(run).stdout) for run in runs]
    from_store = sum(each["bytes_fetched"] + each["bytes_intercepted"] for each in stats)
    assert from_store <= 1.5 * len(WEIGHTS)


@counts_copies
def test_top_and_the_profile_show_what_came_from_peers(slow):
    swarm = Swarm.mounted(slow, 4).meet(PATH)
    top = slow.start("top", *swarm.mounts, "--json", "--interval", 1)
    top.stdout.readline()

    def profile(mount):
        words = ["dd", f"if={mount / PATH}", "of=/dev/null", "bs=1M"]
        return json.loads(slow.run("profile", mount, "--json", "--", *words).stdout)

    profiles = swarm.at_once(profile)
    fetched = sum(each["peer_fetched_bytes"] for each in profiles)
    assert 2 * len(WEIGHTS) < fetched <= swarm.total("peer_bytes_fetched")
    assert "peers" in [each["cause"] for each in profiles]
    assert sum(each["peer_served_bytes"] for each in profiles) > 0

    def shows_sharing():
        rows = json.loads(top.stdout.readline())["mounts"]
        return any(row["peers"] == 3 and row["peer_fetched_bytes_per_s"] > 0 for row in rows)

    wait_until(shows_sharing)
