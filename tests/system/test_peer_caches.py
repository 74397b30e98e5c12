"""The caches on the disks of a job's nodes, as one cache."""

import random
import struct

import pytest
from harness import KIB, MIB, crc32c, wait_until
from swarm import Swarm, by_read, grant
from trees import make_files

NODES, FILES, SIZE = 4, 1200, 100 * KIB + 7
TOTAL = FILES * SIZE

# A mount that is kept from the cores for half a second is taken for dead, and gone around.
pytestmark = pytest.mark.alone


@pytest.fixture
def contents(cluster, source):
    made = make_files(source, FILES, SIZE)
    cluster.stage(source)
    return made


def mount_all(site, size_bytes, nodes=range(NODES), options=()):
    def mount(node):
        cache = ["--cache-dir", site.root / f"cache{node}", "--cache-size", size_bytes]
        return site.mount(*cache, *options, at=f"node{node}")

    return Swarm(site, [mount(node) for node in nodes]).meet("set/000")


def epoch(swarm, contents, seed):
    """Gives the share of the dataset that came from the store, and unmounts."""
    order = random.Random(seed).sample(sorted(contents), len(contents))
    shares = {mount: order[rank :: len(swarm.mounts)] for rank, mount in enumerate(swarm.mounts)}

    def read(mount):
        return all(by_read(mount / "set" / name) == contents[name] for name in shares[mount])

    assert all(swarm.at_once(read))
    wait_until(lambda: swarm.total("cache_writing_bytes") == 0)
    fetched = swarm.total("bytes_fetched")
    for mount in swarm.mounts:
        swarm.site.run("umount", mount)
    return fetched / TOTAL


def cached_bytes(site):
    return sum(512 * path.lstat().st_blocks for path in site.root.glob("cache*/*/*/*"))


def test_a_dataset_that_fits_their_sum_is_kept_once_and_outlasts_the_mounts(cluster, contents):
    size_bytes = TOTAL * 3 // 4
    assert epoch(mount_all(cluster, size_bytes), contents, 1) < 1.2
    assert TOTAL <= cached_bytes(cluster) < 1.1 * TOTAL
    assert epoch(mount_all(cluster, size_bytes, reversed(range(NODES))), contents, 2) < 0.02

    # Only what the missing node kept is fetched again.
    [missing] = cluster.root.glob("cache0/*")
    its_bytes = sum(512 * path.lstat().st_blocks for path in missing.glob("*/*"))
    without_one = epoch(mount_all(cluster, size_bytes, range(1, NODES)), contents, 3)
    assert without_one < 1.2 * its_bytes / TOTAL + 0.02


def test_caches_that_are_too_small_together_still_serve_their_share(cluster, contents):
    size_bytes = 8 * MIB
    epoch(mount_all(cluster, size_bytes), contents, 1)
    kept = cached_bytes(cluster)
    assert kept <= NODES * size_bytes
    assert epoch(mount_all(cluster, size_bytes), contents, 2) < 1.15 - kept / TOTAL


def test_a_node_whose_cache_has_room_for_everything_keeps_what_it_reads(cluster, contents):
    swarm = mount_all(cluster, 2 * TOTAL)
    cluster.run("warm", swarm.mounts[0] / "set")
    wait_until(lambda: swarm.total("cache_writing_bytes") == 0)
    for mount in swarm.mounts:
        cluster.run("umount", mount)
    assert epoch(mount_all(cluster, 2 * TOTAL, [0]), contents, 1) < 0.02


def test_a_cache_that_was_filled_alone_makes_way_for_its_share(cluster, contents):
    size_bytes = TOTAL * 3 // 4
    epoch(mount_all(cluster, size_bytes, [0], ["--prefetch", "off"]), contents, 1)
    before = set(cluster.root.glob("cache0/*/*/*"))
    swarm = mount_all(cluster, size_bytes)
    assert all(by_read(swarm.mounts[1] / "set" / name) == contents[name] for name in contents)
    wait_until(lambda: swarm.total("cache_writing_bytes") == 0)
    assert swarm.total("cache_unkept_bytes") == 0
    assert before - set(cluster.root.glob("cache0/*/*/*"))


def test_a_damaged_cache_gives_its_peers_right_bytes(cluster, contents):
    epoch(mount_all(cluster, TOTAL // 2), contents, 1)
    for blob in cluster.root.glob("cache*/*/*/*"):
        with blob.open("r+b") as file:
            for offset in range(5000, blob.stat().st_size, 300_000):
                file.seek(offset)
                file.write(b"damage")
    assert epoch(mount_all(cluster, TOTAL // 2), contents, 2) > 0


def test_the_holders_of_a_grant_share_their_caches_even_those_filled_alone(cluster, contents):
    alice, size_bytes = grant(cluster, "alice"), TOTAL // 2
    epoch(mount_all(cluster, size_bytes, [0], alice), contents, 1)
    assert epoch(mount_all(cluster, size_bytes, options=alice), contents, 2) < 1.2
    assert cached_bytes(cluster) <= NODES * size_bytes
    assert epoch(mount_all(cluster, size_bytes, options=alice), contents, 3) < 0.1


def forge_a_block(path):
    """Gives it other bytes, and the checksum that goes with them."""
    with path.open("r+b") as file:
        checksums = struct.unpack("<1024I", file.read(4 * KIB))
        number = next(number for number, checksum in enumerate(checksums) if checksum)
        block = b"forgery!" * 512
        place = struct.pack("<3Q", int(path.name[:16], 16), int(path.name[16:], 16), number * 4096)
        file.seek(4 * number)
        file.write(struct.pack("<I", crc32c(place + block)))
        file.seek((number + 1) * 4096)
        file.write(block)


def test_a_holder_of_the_same_grant_cannot_pass_off_forged_blocks(cluster, contents):
    alice = grant(cluster, "alice")
    epoch(mount_all(cluster, TOTAL * 3 // 4, [0, 1], alice), contents, 1)
    for blob in cluster.root.glob("cache0/*/*/*"):
        forge_a_block(blob)
    log = cluster.root / "mounts.log"
    forger, reader = mount_all(cluster, TOTAL * 3 // 4, [0, 1], [*alice, "--log", log]).mounts
    assert all(by_read(reader / "set" / name) == contents[name] for name in contents)
    assert "is not as a store has signed it" in log.read_text()
    assert any(b"forgery!" in by_read(forger / "set" / name) for name in contents)
