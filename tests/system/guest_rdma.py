"""StokeFS over real verbs. `tests/run rdma` runs these in its guest, whose network they need."""

import json
import os
import socket
import subprocess
import time
from collections import Counter
from contextlib import contextmanager, suppress

import pytest
from harness import BUILD, KIB, MIB, need, stopped, wait_until
from swarm import Swarm
from trees import describe, make_files, noise

HOST = os.environ.get("STOKEFS_RDMA_HOST")
LISTEN = ["--listen", f"{HOST}:0"]
PLAIN_USER = ["prlimit", f"--memlock={8 * MIB}", "setpriv", "--bounding-set=-ipc_lock"]
ALL_PROTOCOLS, SO_RCVBUFFORCE = 3, 33
ROCE_PORT = (4791).to_bytes(2, "big")
LARGE = noise(20 * MIB)


@pytest.fixture(autouse=True)
def data(source):
    need(HOST, "it needs the guest of tests/run rdma")
    make_files(source, 100, 10 * KIB)
    (source / "large").write_bytes(LARGE)


@contextmanager
def losing(percent):
    """Of RDMA's packets, each way. TCP's are left alone."""

    def set_loss(share):
        for link in ["near", "far"]:
            script = f"tc qdisc change dev {link} parent 1:4 netem limit 100000 loss {share}%"
            subprocess.run(script.split(), check=True)

    set_loss(percent)
    try:
        yield
    finally:
        set_loss(0)


def dropped_packets():
    words = subprocess.check_output(["tc", "-s", "qdisc", "show", "dev", "far"], text=True).split()
    return int(words[words.index("(dropped") + 1].rstrip(","))


def pinned_kib(pid):
    with open(f"/proc/{pid}/status") as status:
        return int(next(line for line in status if line.startswith("VmPin")).split()[1])


def assert_all_came_over_rdma(site, mount, source):
    assert describe(mount / "set") == describe(source)
    stats = site.json("stats", mount)
    assert stats["transport"] == "rdma"
    assert stats["rdma_bytes_fetched"] == stats["bytes_fetched"] > len(LARGE)


def test_the_transport_conforms(site):
    site.finish(site.spawn(BUILD / "tests/rdma_tests"))


def test_a_mount_s_budget_lasts_for_256_stores(site):
    print(site.finish(site.spawn(BUILD / "tests/rdma_tests", "[many_stores]")).stdout)


def test_a_store_s_budget_lasts_for_10000_clients(site):
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    need(memory > 10 * 1024 * MIB, "the guest gets enough memory only on a host with over 14 GiB")
    # A server takes half as many connections as it may have descriptors.
    crowd = site.spawn("prlimit", "--nofile=65536", BUILD / "tests/rdma_tests", "[many_clients]")
    out, err = crowd.communicate(timeout=1500)
    assert crowd.returncode == 0, out + err
    print(out)


def test_the_library_reads_over_rdma_and_its_forked_children_over_tcp(site, source):
    (source / "large").unlink()
    site.start_cluster(store=[*LISTEN, "--transport", "rdma"]).stage(source)
    site.finish(site.spawn(BUILD / "tests/api_client", "batches", "set", source))
    site.add_store("8G", *LISTEN)
    site.run("retire", site.stores[0].id())
    site.finish(site.spawn(BUILD / "tests/api_client", "forks", "set", source))


def test_stores_write_into_registered_memory_and_faults_fall_back_to_copying(site, source):
    (source / "large").write_bytes(LARGE[: 5 * MIB])
    for number in range(10):
        (source / f"medium{number}").write_bytes(noise(300 * KIB + number))
    site.start_cluster(stores=2, store=LISTEN).stage(source, "set", "--replicas", 2)
    words = [BUILD / "tests/api_client", "registered", "set", source]
    client = site.spawn(*words, stdin=subprocess.PIPE)

    def counts():
        return [int(word) for word in client.stdout.readline().split()]

    def next_round():
        print(file=client.stdin, flush=True)
        return counts()

    totals = [counts()]

    def a_round_lands_whole():
        totals.append(next_round())
        (old_landed, old_fetched), (landed, fetched) = totals[-2:]
        return landed - old_landed == fetched - old_fetched > 0

    # After a slow moment, a store's bytes are copied for a while.
    wait_until(a_round_lands_whole, 60)
    with stopped(site.stores[0]):
        assert next_round()[1] > totals[-1][1]
    for blob in site.stores[1].blobs():
        with blob.open("r+b") as file:
            for place in range(5000, blob.stat().st_size, 40_000):
                os.pwrite(file.fileno(), b"damage", place)
    landed, fetched = next_round()
    assert 0 < landed < fetched
    site.finish(client)

    limited = site.spawn(*PLAIN_USER, *words, stdin=subprocess.DEVNULL)
    assert site.finish(limited).stdout.split()[0] == "0"


@pytest.mark.parametrize("choice", ["auto", "rdma"])
def test_stage_mount_and_compare(site, source, choice):
    site.start_cluster(stores=2, store=[*LISTEN, "--transport", choice])
    assert [store["transport"] for store in site.json("status")["stores"]] == ["rdma"] * 2
    staged = site.run("stage", source, "set", "--transport", choice, "--json")
    assert json.loads(staged.stdout)["transport"] == "rdma", staged.stderr
    assert_all_came_over_rdma(site, site.mount("--transport", choice), source)
    assert site.run("doctor").stdout.count("over RDMA") == 2
    site.run("retire", site.stores[0].id())
    site.run("verify", "set")


@pytest.mark.parametrize("choice", ["auto", "tcp"])
def test_peers_feed_each_other(site, source, choice):
    (source / "large").write_bytes(LARGE[: 12 * MIB])
    site.start_cluster(store=[*LISTEN, "--max-bandwidth", "4M"]).stage(source)
    swarm = Swarm.mounted(site, 3, "--transport", choice).meet("set/large")
    swarm.load("set/large", LARGE[: 12 * MIB])
    fetched = swarm.total("peer_bytes_fetched")
    assert fetched > 0
    assert swarm.total("peer_rdma_bytes_fetched") == (fetched if choice == "auto" else 0)


@pytest.mark.parametrize("options", [[], ["--no-encrypt"]], ids=["default", "plain"])
def test_only_without_encryption_do_bytes_show_on_the_fabric(site, source, options):
    telling = b"a telling line\n" * 10
    (source / "large").write_bytes(telling * 5000)
    site.start_cluster(meta=[*LISTEN, *options], store=[*LISTEN, "--transport", "rdma"])
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(ALL_PROTOCOLS)) as tap:
        tap.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 64 * MIB)
        tap.bind(("far", 0))
        site.stage(source)
        mount = site.mount()
        assert describe(mount / "set") == describe(source)
        tap.setblocking(False)
        packets = []
        with suppress(BlockingIOError):
            while True:
                packets.append(tap.recv(64 * KIB))
    assert site.json("stats", mount)["transport"] == "rdma"
    assert sum(map(len, packets)) > len(telling) * 5000
    assert any(telling in packet for packet in packets) == bool(options)


def test_auto_takes_tcp_where_one_end_lacks_rdma_and_a_demand_is_refused(site, source):
    site.start_cluster(store=[*LISTEN, "--transport", "tcp"])
    site.add_store("8G", *LISTEN)
    assert site.json("stage", source, "set")["transport"] == "rdma+tcp"
    assert "has no RDMA" in site.fails("stage", source, "set", "--transport", "rdma")
    mount = site.mount("--transport", "tcp")
    assert (mount / "set/large").read_bytes() == LARGE
    assert site.json("stats", mount)["rdma_bytes_fetched"] == 0
    site.add_store("8G", *LISTEN, "--transport", "rdma")
    assert "RDMA alone" in site.fails("mount", site.root / "other", "--transport", "tcp")
    assert "--listen" in site.fails("store", "--dir", site.root / "new", "--transport", "rdma")


def test_a_killed_store_is_left_and_a_restarted_one_is_waited_for(site, source):
    site.start_cluster(stores=2, store=[*LISTEN, "--transport", "rdma"])
    site.stage(source, "set", "--replicas", 2)
    mount = site.mount("--timeout", 60)
    with (mount / "set/large").open("rb", buffering=0) as large:
        first = large.read(MIB)
        site.stores[0].kill()
        assert first + large.read() == LARGE
    site.stores[1].kill()
    reader = site.spawn("diff", "-r", mount / "set", source)
    site.stores[1].start()
    site.finish(reader)


def test_a_killed_client_gives_the_store_its_memory_back(site, source):
    def pinned():
        return pinned_kib(site.stores[0].process.pid)

    site.start_cluster(store=[*LISTEN, "--max-bandwidth", "2M"])
    idle = pinned()
    staging = site.start("stage", source, "set")
    wait_until(lambda: pinned() > idle)
    staging.kill()
    wait_until(lambda: pinned() == idle)


def test_lost_packets_change_no_byte(site, source):
    site.start_cluster(store=[*LISTEN, "--transport", "rdma"])
    before = dropped_packets()
    with losing(0.5):
        site.stage(source, "set", "--timeout", 200)
        assert_all_came_over_rdma(site, site.mount(), source)
    assert dropped_packets() > before


def test_a_short_pause_of_the_fabric_does_not_end_rdma(site, source):
    site.start_cluster(store=LISTEN).stage(source)
    mount = site.mount("--prefetch", "off")
    assert describe(mount / "set/000") == describe(source / "000")
    with losing(100):
        reader = site.spawn("cmp", mount / "set/large", source / "large")
        time.sleep(0.8)
    site.finish(reader)
    assert_all_came_over_rdma(site, mount, source)


def test_an_epoch_goes_over_to_tcp_when_the_link_dies_and_back_when_it_mends(site, source):
    site.start_cluster(store=LISTEN)
    site.stage(source)
    mount = site.mount("--timeout", 60, "--prefetch", "off")
    with (mount / "set/large").open("rb", buffering=0) as large:
        first = large.read(MIB)
        assert site.json("stats", mount)["transport"] == "rdma"
        with losing(100):
            assert first + large.read() == LARGE
            assert site.json("stats", mount)["transport"] == "tcp"
            assert site.json("stage", source, "other")["transport"] == "tcp"
    wait_until(lambda: site.json("stats", mount)["transport"] == "rdma", 120)
    before = site.json("stats", mount)["rdma_bytes_fetched"]
    assert describe(mount / "set/000") == describe(source / "000")
    assert site.json("stats", mount)["rdma_bytes_fetched"] > before


def test_8_mib_of_locked_memory_are_enough(site, source):
    site.launcher = PLAIN_USER
    site.start_cluster(stores=2, store=LISTEN)
    assert site.json("stage", source, "set", "--replicas", 2)["transport"] == "rdma"
    assert_all_came_over_rdma(site, site.mount(), source)
    assert "ulimit -l" in site.run("doctor").stdout


def test_with_no_locked_memory_auto_takes_tcp(site, source):
    site.start_cluster(store=LISTEN)
    site.launcher = [PLAIN_USER[0], "--memlock=65536", *PLAIN_USER[2:]]
    assert site.json("stage", source, "set")["transport"] == "tcp"
    assert "locked memory" in site.fails(
        "stage", source, "other", "--transport", "rdma", "--timeout", 2
    )


def test_a_scratch_volume_is_written_and_read_over_rdma(site):
    site.start_cluster(store=[*LISTEN, "--transport", "rdma"])
    (site.volume() / "file").write_bytes(LARGE)
    other = site.mount_volume("--peers", "off")
    assert (other / "file").read_bytes() == LARGE
    assert site.json("stats", other)["rdma_bytes_fetched"] >= len(LARGE)


@contextmanager
def further_addresses(*addresses, reachable=True):
    """Of the servers' device. Without a route over the link, the clients' cannot reach them."""

    def ip(script):
        subprocess.run(["sh", "-ec", script], check=True)

    rules = ["iif lo", "iif near", "oif near"]
    for each in addresses:
        ip(f"ip address add {each}/32 dev far")
        ip(f"ip route add {each} dev near src 10.88.0.1 table 1")
        for rule in rules:
            ip(f"ip rule add priority 10 {rule} to {each} lookup 1")
        if not reachable:
            ip(f"ip route replace unreachable {each} table 1")
    try:
        yield
    finally:
        for each in addresses:
            for rule in rules:
                ip(f"ip rule delete priority 10 {rule} to {each} lookup 1")
            ip(f"ip route delete {each} table 1; ip address delete {each}/32 dev far")


@contextmanager
def tapped():
    """Gives a function that gives the IP headers of RDMA's packets on the link so far."""
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(ALL_PROTOCOLS)) as tap:
        tap.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 128 * MIB)
        tap.bind(("far", 0))
        tap.setblocking(False)

        def headers():
            with suppress(BlockingIOError):
                while True:
                    packet = tap.recv(64)
                    if packet[23] == socket.IPPROTO_UDP and packet[36:38] == ROCE_PORT:
                        yield packet[14:34]

        yield lambda: list(headers())


def test_a_store_on_a_wildcard_is_read_over_each_rdma_address_that_connects(site, source):
    with further_addresses("10.88.0.3"), further_addresses("10.88.0.4", reachable=False):
        site.start_cluster(store=["--listen", "0.0.0.0:0", "--advertise", "127.0.0.1"])
        [store] = site.json("status")["stores"]
        assert sorted(store["rdma_addresses"]) == [f"10.88.0.{each}" for each in [1, 2, 3, 4]]
        site.stage(source)
        mount = site.mount()
        assert describe(mount / "set/000") == describe(source / "000")
        wait_until(lambda: site.json("stats", mount)["transport"] == "rdma")
        time.sleep(2)  # For the trials of the other addresses.
        before = site.json("stats", mount)["rdma_bytes_fetched"]
        with tapped() as headers:
            assert (mount / "set/large").read_bytes() == LARGE
            senders = Counter(socket.inet_ntoa(header[12:16]) for header in headers())
        assert site.json("stats", mount)["rdma_bytes_fetched"] - before > len(LARGE) / 2
        assert min(senders["10.88.0.2"], senders["10.88.0.3"]) > 100


def test_packets_of_both_directions_carry_the_type_of_service(site, source):
    (source / "large").unlink()
    site.env |= {"STOKEFS_RDMA_TOS": "106", "STOKEFS_RDMA_ACK_TIMEOUT": "20"}
    site.start_cluster(store=[*LISTEN, "--transport", "rdma"]).stage(source)
    mount = site.mount()
    with tapped() as headers:
        assert describe(mount / "set") == describe(source)
        classes = Counter((socket.inet_ntoa(each[12:16]), each[1] >> 2) for each in headers())
    assert {each for each, _ in classes.most_common(2)} == {("10.88.0.1", 26), (HOST, 26)}


def test_idle_connections_give_their_memory_back_at_both_ends(site, source):
    site.start_cluster(store=LISTEN)
    idle = pinned_kib(site.stores[0].process.pid)
    site.stage(source)
    mount = site.mount("--prefetch", "off")
    assert describe(mount / "set/000") == describe(source / "000")
    worker = site.worker(mount)
    assert pinned_kib(worker) > 0
    wait_until(
        lambda: (pinned_kib(worker), pinned_kib(site.stores[0].process.pid)) == (0, idle), 60
    )
    assert_all_came_over_rdma(site, mount, source)


def test_doctor_connects_through_each_device_and_the_store_logs_its_events(site, source):
    def link(script):
        subprocess.run(["sh", "-ec", script], check=True)

    def detail(device, status=0):
        checks = site.json("doctor", status=status)["checks"]
        return {each["name"]: each["detail"] for each in checks}[device]

    site.start_cluster(store=LISTEN).stage(source / "000")
    link("ip link add spare up type veth peer name spare2; ip link set spare2 up")
    try:
        link("rdma link add rxe_spare type rxe netdev spare")
        assert "no IP address" in detail("RDMA rxe_spare")
        link("ip address add 10.77.0.1/32 dev spare")
        assert "carried a message" in detail("RDMA rxe_spare")
        store = site.add_store("8G", "--listen", "10.77.0.1:0")
        assert "over RDMA" in detail(f"store {store.status()['address']}")
        link("ip link set spare down")
        wait_until(lambda: "rxe_spare reports" in store.log.read_text())
        store.kill()
        assert "link is down" in detail("RDMA rxe_spare", status=1)
    finally:
        link("rdma link delete rxe_spare; ip link delete spare")
