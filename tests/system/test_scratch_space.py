"""Volumes' commands, their room, and their copies."""

import os
import random
import re
import shutil
import time

import pytest
from disks import HEADER, flip
from harness import KIB, MIB, errno_of, stopped, wait_until
from hosts import Router
from trees import noise


def fill(path):
    """Gives the error that ends it, and how much had been accepted."""
    with path.open("wb", buffering=0) as file:
        while not (error := errno_of(file.write, noise(MIB))):
            pass
        return error, file.tell()


def test_create_can_be_repeated_and_refuses_other_settings(cluster):
    racing = [cluster.start("scratch", "create", "vol", "--quota", "1M") for _ in range(3)]
    for each in racing:
        cluster.finish(each)
    assert cluster.json("scratch", "create", "vol")["quota_bytes"] == MIB
    assert cluster.json("scratch", "create", "vol", "--quota", "2M")["quota_bytes"] == 2 * MIB
    assert cluster.json("scratch", "create", "vol", "--quota", "none")["quota_bytes"] is None
    assert "has 1 replica" in cluster.fails("scratch", "create", "vol", "--replicas", 2)
    assert "does not drain" in cluster.fails("scratch", "create", "vol", "--drain-to", cluster.root)
    assert "need 2 stores" in cluster.fails("scratch", "create", "two", "--replicas", 2)
    assert "valid volume name" in cluster.fails("scratch", "create", "a/b")
    assert "drains nowhere" in cluster.fails("drain", "vol")
    assert "scratch ls" in cluster.fails("mount", cluster.root / "m", "--scratch", "absent")
    assert [line.split()[0] for line in cluster.run("scratch", "ls").stdout.splitlines()] == [
        "VOLUME",
        "vol",
    ]


def test_two_hosts_make_two_replicas_the_default(site):
    router = Router(site)
    site.start_cluster(stores=0, meta=["--listen", "10.99.0.1:0"])
    host = router.add_host()
    for _ in range(2):
        site.add_store("1G", "--listen", "eth0:0", launcher=host.launcher)
    assert site.json("scratch", "create", "one")["replicas"] == 1
    site.add_store("1G", "--listen", "eth0:0", launcher=router.add_host().launcher)
    assert site.json("scratch", "create", "two")["replicas"] == 2


def test_rm_refuses_a_mounted_volume_and_frees_all(cluster):
    mount = cluster.volume()
    (mount / "file").write_bytes(noise(9 * MIB))
    assert "is mounted on" in cluster.fails("scratch", "rm", "vol")
    cluster.run("scratch", "rm", "vol", "--force")
    cluster.wait_until_empty()
    assert os.listdir(cluster.volume(name="new")) == []
    assert errno_of((mount / "file").read_bytes) == "ESTALE"
    cluster.run("umount", cluster.root / "new")
    cluster.run("scratch", "rm", "new")
    assert cluster.json("scratch", "ls") == {"volumes": []}


def test_a_full_quota_fails_the_write_and_nothing_else(cluster):
    mount = cluster.volume("--quota", "20M")
    assert os.statvfs(mount).f_bavail * os.statvfs(mount).f_frsize == 20 * MIB
    for _ in range(3):
        assert fill(mount / "file") == ("EDQUOT", 20 * MIB)
        assert errno_of((mount / "small").write_text, "x") == "EDQUOT"
        with (mount / "file").open("r+b") as file:
            file.write(noise(MIB))
        assert (mount / "file").read_bytes() == noise(MIB) * 20
        (mount / "file").unlink()


def test_a_full_pool_fails_the_write_and_nothing_else(site):
    mount = site.start_cluster(capacity="48M").volume()
    for _ in range(2):
        error, size = fill(mount / "file")
        assert error == "ENOSPC"
        assert 44 * MIB <= size <= 48 * MIB
        assert (mount / "file").read_bytes() == noise(MIB) * (size // MIB)
        (mount / "file").unlink()


@pytest.mark.parametrize("limit", ["EDQUOT", "ENOSPC"])
def test_a_write_that_may_not_fit_leaves_accepted_ones_their_room(site, limit):
    if limit == "EDQUOT":
        mount = site.start_cluster().volume("--quota", "16M")
    else:
        mount = site.start_cluster(capacity="16M").volume()
    (mount / "ballast").write_bytes(noise(11 * MIB))
    with (mount / "accepted").open("wb", buffering=0) as accepted:
        accepted.write(noise(3 * MIB))
        assert fill(mount / "greedy")[0] == limit
    assert (site.mount_volume() / "accepted").read_bytes() == noise(3 * MIB)


def test_room_that_another_node_took_fails_the_close(cluster):
    one, other = cluster.volume("--quota", "5M"), cluster.mount_volume()
    fds = [os.open(mount / mount.name, os.O_CREAT | os.O_WRONLY) for mount in [one, other]]
    outcomes = [errno_of(os.write, fd, noise(3 * MIB)) for fd in fds]
    outcomes += [errno_of(os.close, fd) for fd in fds]
    assert set(outcomes) == {None, "EDQUOT"}
    assert cluster.volume_state()["used_bytes"] <= 5 * MIB


def test_overwritten_data_gives_its_space_back(cluster, mounts):
    content, dice = bytearray(noise(16 * MIB)), random.Random(1)
    (mounts[0] / "file").write_bytes(content)
    with (mounts[0] / "file").open("r+b", buffering=0) as file:
        for _ in range(1500):
            offset, piece = dice.randrange(15 * MIB), dice.randbytes(64 * KIB)
            content[offset : offset + len(piece)] = piece
            os.pwrite(file.fileno(), piece, offset)
    wait_until(lambda: cluster.used_bytes() < 25 * MIB, 60)
    assert (mounts[1] / "file").read_bytes() == content
    os.truncate(mounts[1] / "file", 100)
    wait_until(lambda: cluster.used_bytes() < 100 * KIB, 60)
    assert (mounts[0] / "file").read_bytes() == content[:100]


def test_a_file_that_changes_as_it_is_read_is_not_fetched_many_times(cluster):
    mount, size = cluster.volume(), 32 * MIB
    (mount / "file").write_bytes(noise(size))
    with (mount / "file").open("r+b", buffering=0) as file:
        while file.read(256 * KIB):
            os.pwrite(file.fileno(), b"x", 0)
            os.fsync(file.fileno())
    # Each change also costs the kernel what it had read ahead.
    wait_until(lambda: cluster.json("stats", mount)["bytes_fetched"] >= size - MIB)
    assert cluster.json("stats", mount)["bytes_fetched"] < 6 * size


def test_many_small_appends_become_a_blob(cluster, mounts):
    lines = [b"line %d\n" % number * 30 for number in range(900)]
    for line in lines:
        with (mounts[0] / "log").open("ab") as log:
            log.write(line)
    wait_until(cluster.stores[0].blobs)
    assert (mounts[1] / "log").read_bytes() == b"".join(lines)


def test_writes_go_on_without_a_store_and_copies_are_made_again(site):
    site.start_cluster(stores=2, meta=["--repair-after", 0.2])
    mount = site.volume("--replicas", 2)
    (mount / "before").write_bytes(noise(9 * MIB))
    assert site.copies() == {2}
    site.stores[0].kill()
    (mount / "during").write_bytes(noise(9 * MIB, 1))
    wait_until(lambda: site.volume_state()["health"] == "degraded")
    assert "The volume vol is degraded" in site.run("status").stdout
    site.add_store()
    wait_until(lambda: site.volume_state()["health"] == "ok")
    site.stores[1].kill()
    other = site.mount_volume()
    assert (other / "before").read_bytes() == noise(9 * MIB)
    assert (other / "during").read_bytes() == noise(9 * MIB, 1)


def test_a_damaged_copy_gives_no_wrong_byte_and_blobs_can_move(site):
    mount = site.start_cluster(stores=2).volume("--replicas", 2)
    (mount / "file").write_bytes(noise(9 * MIB))
    for blob in site.stores[0].blobs():
        flip(blob, HEADER + 5)
    assert (site.mount_volume() / "file").read_bytes() == noise(9 * MIB)
    site.add_store()
    site.run("retire", site.stores[1].id())
    assert site.stores[1].blobs() == []
    (mount / "lone").write_bytes(noise(MIB))
    for blob in [*site.stores[0].blobs(), *site.stores[2].blobs()]:
        if blob.stat().st_size < 2 * MIB:
            flip(blob, HEADER + 5)
    assert errno_of((site.root / "other/lone").read_bytes) == "EIO"


def test_a_copy_that_arrives_after_its_blob_was_freed_is_deleted(cluster):
    [store], mount = cluster.stores, cluster.volume()
    (mount / "file").write_bytes(noise(MIB))
    [freed] = store.blobs()
    late = freed.read_bytes()
    (mount / "file").unlink()
    cluster.wait_until_empty()
    store.kill()
    freed.write_bytes(late)
    store.start()
    cluster.wait_until_empty()


def test_a_lost_blob_gives_eio(cluster, mounts):
    (mounts[0] / "file").write_bytes(noise(MIB))
    cluster.stores[0].blobs()[0].unlink()
    assert errno_of((mounts[1] / "file").read_bytes) == "EIO"
    fd = os.open(mounts[1] / "file", os.O_RDONLY | os.O_DIRECT)
    assert errno_of(os.read, fd, 4 * KIB) == "EIO"
    os.close(fd)
    wait_until(lambda: re.search('cannot read "/?file"', cluster.mount_log.read_text()))


def test_an_older_database_deletes_nothing_that_a_volume_wrote_later(site):
    mount = site.start_cluster(meta=["--mount-lease", 1]).volume()
    (mount / "old").write_bytes(noise(MIB))
    site.run("backup", site.root / "backup")
    site.meta.kill()
    shutil.copytree(site.meta.directory, site.root / "copy")
    site.meta.start()
    (mount / "new").write_bytes(noise(5 * MIB))
    blobs = site.stores[0].blob_names()
    for restores in [False, True]:
        for daemon in [site.meta, *site.stores]:
            daemon.kill()
        shutil.rmtree(site.meta.directory / "db")
        if not restores:
            shutil.copytree(site.root / "copy/db", site.meta.directory / "db")
        site.meta.start(*(["--restore", site.root / "backup"] if restores else []))
        time.sleep(2)
        site.stores[0].start()
        wait_until(lambda: site.stores[0].status()["unknown_bytes"] > 5 * MIB)
        assert os.listdir(mount) == ["old"]
        assert (mount / "old").read_bytes() == noise(MIB)
    assert site.stores[0].blob_names() == blobs


@pytest.mark.parametrize("copied", ["empty", "running"])
def test_an_older_database_keeps_the_blobs_of_a_mount_that_it_knows(cluster, copied):
    [store], mount = cluster.stores, cluster.volume()
    if copied == "running":
        (mount / "old").write_bytes(noise(MIB))
        time.sleep(1)
    with stopped(cluster.meta):
        shutil.copytree(cluster.meta.directory / "db", cluster.root / "copy")
    identity = (store.directory / "identity").read_text()
    (mount / "new").write_bytes(noise(5 * MIB))
    wait_until(lambda: (store.directory / "identity").read_text() != identity)
    blobs = store.blob_names()
    for daemon in [cluster.meta, store]:
        daemon.kill()
    shutil.rmtree(cluster.meta.directory / "db")
    (cluster.root / "copy").rename(cluster.meta.directory / "db")
    cluster.meta.start()
    time.sleep(1)
    store.start()
    wait_until(lambda: store.status()["unknown_bytes"] > 5 * MIB)
    assert store.blob_names() == blobs


def test_writers_wait_for_a_slow_store_instead_of_filling_memory(cluster):
    cluster.run("scratch", "create", "vol")
    mount = cluster.mount_volume("--memory", "64M")
    with stopped(*cluster.stores):
        words = ["dd", "if=/dev/zero", "bs=1M", "count=30", "conv=fsync"]
        writers = [cluster.spawn(*words, f"of={mount}/{number}") for number in range(8)]
        wait_until(lambda: cluster.json("stats", mount)["bytes_written"] >= 16 * MIB)
        time.sleep(1)
        assert cluster.json("stats", mount)["bytes_written"] <= 32 * MIB
    for writer in writers:
        cluster.finish(writer)
    assert cluster.volume_state()["used_bytes"] == 240 * MIB
