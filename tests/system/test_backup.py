"""Backups of the metadata, and what stores do when they meet an older database."""

import os
import shutil
import stat
import time

import pytest
from disks import flip
from harness import KIB, MIB, stopped, wait_until
from trees import describe, make_files, noise


@pytest.fixture
def data(source):
    (source / "file").write_bytes(noise(9 * MIB))
    return source


def restart_from(site, backup):
    site.meta.kill()
    (site.meta.directory / "db").rename(site.root / f"db-{time.monotonic()}")
    site.meta.start("--restore", backup)
    site.wait_for_stores()


def wait_until_all_is_counted(site, unknown):
    def stores():
        return site.json("status")["stores"]

    wait_until(lambda: sum(store["unknown_bytes"] for store in stores()) == unknown)


def test_a_stage_just_after_a_restore_does_not_count_on_deleted_blobs(cluster, source):
    (source / "file").write_bytes(noise(MIB))
    cluster.stage(source)
    cluster.run("backup", cluster.root / "backup")
    cluster.run("rm", "set")
    cluster.wait_until_empty()
    cluster.meta.kill()
    shutil.rmtree(cluster.meta.directory / "db")
    cluster.meta.start("--restore", cluster.root / "backup")
    assert cluster.staged(source, "set")["bytes_sent"] == MIB
    cluster.run("verify", "set")


def test_a_backup_brings_a_cluster_back_and_later_data_is_left_alone(cluster, source):
    make_files(source, 30_000, 10)  # Several pages of index.
    cluster.stage(source, "early")
    backup = cluster.root / "backup"
    saved = cluster.json("backup", backup)
    assert (saved["versions"], saved["bytes"] > MIB) == (1, True)
    assert stat.S_IMODE(os.stat(saved["file"]).st_mode) == 0o600
    early = cluster.used_bytes()
    cluster.stage(source / "000", "late")
    blobs, late = cluster.stores[0].blobs(), cluster.used_bytes() - early
    mount = cluster.mount()

    restart_from(cluster, backup)
    assert cluster.labels() == ["early@1"]
    assert describe(mount / "early/059") == describe(source / "059")
    cluster.run("verify", "early")
    wait_until_all_is_counted(cluster, late)
    assert cluster.stores[0].blobs() == blobs

    cluster.stores[0].kill()
    cluster.stores[0].start("--delete-unknown")
    wait_until(lambda: cluster.used_bytes() == early)
    cluster.run("verify", "early")


@pytest.mark.parametrize("way", ["restore", "copy"])
def test_a_stage_that_an_older_database_has_unfinished_does_not_lapse_into_deletion(
    site, data, way
):
    site.start_cluster(lease=2)
    database, old, new = site.meta.directory / "db", site.root / "old", site.root / "new"
    with stopped(site.stores[0]):
        staging = site.start("stage", data, "set")
        wait_until(lambda: site.used_bytes() > 8 * MIB)
        if way == "restore":
            site.run("backup", old)
        else:
            with stopped(site.meta):
                shutil.copytree(database, old)
    site.finish(staging)
    wait_until(lambda: "mark 0000000000" not in (site.stores[0].directory / "identity").read_text())
    blobs, used = site.stores[0].blobs(), site.used_bytes()
    site.meta.kill()
    site.stores[0].kill()
    database.rename(new)

    for _ in range(2):
        if way == "copy":
            shutil.copytree(old, database)
        site.meta.start(*(["--restore", old] if way == "restore" else []))
        assert site.labels() == []
        time.sleep(2.5)  # The lease runs out before the store can speak.
        site.stores[0].start()
        wait_until_all_is_counted(site, used)
        assert site.stores[0].blobs() == blobs
        site.meta.kill()
        site.stores[0].kill()
        shutil.rmtree(database)

    new.rename(database)
    site.meta.start()
    site.stores[0].start()
    site.run("verify", "set")


def test_copies_that_moved_after_a_backup_are_found_again(site, data):
    site.start_cluster()
    site.stage(data)
    site.run("backup", site.root / "backup")
    site.add_store()
    site.run("retire", site.stores[0].id())
    restart_from(site, site.root / "backup")
    wait_until(lambda: site.stores[0].status()["used_bytes"] == 0 and site.health() == "ok")
    site.run("verify", "set")


def test_a_backup_replaces_only_one_of_its_own_cluster(cluster, data):
    backup = cluster.root / "backup"
    assert cluster.json("backup", backup)["versions"] == 0
    cluster.stage(data)
    assert cluster.json("backup", backup)["versions"] == 1
    [file] = backup.iterdir()
    content = file.read_bytes()
    cluster.run("up", "--dir", cluster.root / "other")
    other = cluster.root / "other/cluster.toml"
    assert "not a backup of this cluster" in cluster.fails("backup", backup, "--cluster", other)
    assert [each.read_bytes() for each in backup.iterdir()] == [content]
    assert "/proc/none" in cluster.fails("backup", "/proc/none")


@pytest.mark.parametrize(
    ("harm", "words"),
    [
        (lambda file: flip(file, 200), "damaged"),
        (lambda file: os.truncate(file, file.stat().st_size - 1), "cut short"),
        (lambda file: flip(file, 5), "Upgrade"),
        (lambda file: file.write_bytes(noise(KIB)), "not a backup"),
        (lambda file: file.unlink(), "No such file"),
    ],
    ids=["flipped", "cut", "newer", "other", "missing"],
)
def test_a_bad_backup_is_refused_and_makes_no_database(cluster, harm, words):
    backup, fresh = cluster.root / "backup", cluster.root / "fresh"
    cluster.run("backup", backup)
    harm(backup / "metadata.backup")
    assert words in cluster.fails("meta", "--dir", fresh, "--restore", backup)
    assert os.listdir(fresh) == ["lock"]


def test_a_restore_never_overwrites_a_database(cluster, data):
    cluster.run("backup", cluster.root / "backup")
    cluster.stage(data)
    cluster.meta.kill()
    words = ["meta", "--dir", cluster.meta.directory, "--restore", cluster.root / "backup"]
    assert "move it away" in cluster.fails(*words)
    cluster.meta.start()
    assert cluster.labels() == ["set@1"]
