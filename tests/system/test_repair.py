"""Copies are mended, rebuilt and moved by themselves, and no last copy is ever dropped."""

import os
import shutil
import time

import pytest
from disks import HEADER, SEALED_BLOCK, Disk, flip
from harness import KIB, MIB, free_port, stopped, wait_until
from trees import describe, make_files, noise


def staged(site, source, stores, replicas=2, meta=(), store=()):
    make_files(source, 300, 20 * KIB)
    (source / "large").write_bytes(noise(30 * MIB))
    store = ["--max-bandwidth", "500M", *store]  # Equal speeds, so that each gets some.
    site.start_cluster(stores=stores, meta=["--repair-after", 0.5, *meta], store=store)
    site.stage(source, "set", "--replicas", replicas)
    return site


def content_or_none(path):
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None


def assert_whole(site, source, at="mount"):
    assert describe(site.mount("--timeout", 10, at=at) / "set") == describe(source)


def test_a_flipped_byte_gives_right_bytes_and_is_repaired(site, source):
    staged(site, source, 2)
    sound = {blob: blob.read_bytes() for blob in site.stores[0].blobs()}
    for blob in sound:
        flip(blob, HEADER + 5)
    mount = site.mount("--timeout", 20)
    # With the other store silent, the damaged copy is certain to be read first.
    with stopped(site.stores[1]):
        reader = site.spawn("diff", "-r", mount / "set", source)
        wait_until(lambda: "fails its checksum" in site.stores[0].log.read_text())
    site.finish(reader)
    wait_until(lambda: any(blob.read_bytes() == bytes_ for blob, bytes_ in sound.items()))
    site.run("verify", "set")
    wait_until(lambda: all(blob.read_bytes() == bytes_ for blob, bytes_ in sound.items()))
    wait_until(lambda: site.health() == "ok")
    assert site.json("verify", "set")["damaged_copies"] == 0


@pytest.mark.parametrize(
    "harm",
    [
        lambda blob: flip(blob, HEADER + 9 * SEALED_BLOCK),
        lambda blob: flip(blob, 20),
        lambda blob: os.truncate(blob, HEADER + 10),
        lambda blob: blob.unlink(),
    ],
    ids=["block", "header", "cut", "deleted"],
)
def test_the_scrub_finds_rot_that_nobody_reads(site, source, harm):
    staged(site, source, 2, store=["--scrub-interval", 1])
    blob = site.stores[0].blobs()[0]
    sound = blob.read_bytes()
    used = site.used_bytes()
    harm(blob)
    wait_until(lambda: content_or_none(blob) == sound)
    wait_until(lambda: site.used_bytes() == used)


def test_two_damaged_copies_mend_each_other(site, source):
    staged(site, source, 2)
    blobs = [store.blobs()[0] for store in site.stores]
    sound = blobs[0].read_bytes()
    for number, blob in enumerate(blobs):
        flip(blob, HEADER + number * SEALED_BLOCK)
    assert site.json("verify", "set")["damaged"] == []
    wait_until(lambda: [blob.read_bytes() for blob in blobs] == [sound, sound])


def test_a_lone_damaged_copy_shows_as_lost_until_it_is_put_back(site, source):
    staged(site, source, 1, replicas=1, store=["--scrub-interval", 1])
    blob = site.stores[0].blobs()[0]
    flip(blob, HEADER)
    wait_until(lambda: site.health() == "lost")
    assert site.json("status")["ailing"][0]["lost_bytes"] == blob.stat().st_size
    flip(blob, HEADER)
    wait_until(lambda: site.health() == "ok")


def test_a_store_that_has_lost_its_blobs_gets_them_back(site, source):
    staged(site, source, 2)
    site.stores[0].kill()
    shutil.rmtree(site.stores[0].directory / "blobs")
    site.stores[0].start()
    wait_until(lambda: site.copies() == {2})


def test_a_lost_store_is_made_up_for_and_a_mount_follows_the_copies(site, source):
    staged(site, source, 3)
    mount = site.mount("--timeout", 20)
    assert len(list((mount / "set").rglob("*"))) > 300  # It now has every location.
    site.stores[0].kill()
    wait_until(lambda: site.copies(site.stores[1:]) == {2} and site.health() == "ok")
    site.stores[1].kill()
    assert describe(mount / "set") == describe(source)


def test_a_store_that_comes_back_elsewhere_keeps_its_copies_and_the_spares_go(site, source):
    staged(site, source, 3)
    before = [store.blob_names() for store in site.stores]
    site.stores[0].kill()
    wait_until(lambda: site.copies(site.stores[1:]) == {2})
    site.stores[0].start("--listen", f"127.0.0.1:{free_port()}")
    wait_until(lambda: [store.blob_names() for store in site.stores] == before)
    assert len(site.json("status")["stores"]) == 3
    assert_whole(site, source)


def test_a_spare_copy_stays_if_the_one_that_it_stood_in_for_has_rotted(site, source):
    staged(site, source, 3)
    site.stores[0].kill()
    wait_until(lambda: site.copies(site.stores[1:]) == {2})
    for blob in site.stores[0].blobs():
        flip(blob, HEADER)
    site.stores[0].start()
    wait_until(lambda: site.copies() == {2} and site.health() == "ok", 60)
    assert site.json("verify", "set")["damaged_copies"] == 0


def test_repair_keeps_to_its_rate(site, source):
    staged(site, source, 2, meta=["--repair-bandwidth", "4M"])
    site.add_store()
    site.stores[0].kill()
    wait_until(site.stores[2].blobs)
    start = time.monotonic()
    time.sleep(2)
    # A blob a second, beside the first and one that it may have saved up for.
    assert len(site.stores[2].blobs()) <= 3 + time.monotonic() - start
    wait_until(lambda: site.health() == "ok")


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_retired_store_is_empty_and_can_go(site, source, replicas):
    staged(site, source, 3, replicas)
    mount = site.mount("--timeout", 20)
    (mount / "set/large").stat()
    leaver = site.stores[0]
    assert "can be removed" in site.run("retire", leaver.status()["address"]).stdout
    assert leaver.blobs() == []
    site.stage(source, "later", "--replicas", replicas)
    assert (leaver.blobs(), site.copies()) == ([], {replicas})
    assert "retired" in site.run("status").stdout
    site.meta.kill()
    site.meta.start()
    leaver.kill()
    assert describe(mount / "set") == describe(source)
    wait_until(lambda: len(site.json("status")["stores"]) == 2)
    assert site.health() == "ok"


def test_a_retirement_that_cannot_end_is_refused_and_undone(site, source):
    staged(site, source, 2)
    leaver = site.stores[0]
    assert "too few other stores" in site.fails("retire", leaver.id())
    assert not leaver.status()["retiring"]
    assert site.copies() == {2}
    assert "no store" in site.fails("retire", "localhost:1")

    assert "set@1 is degraded" in site.run("retire", leaver.id()[:8], "--force").stdout
    assert site.json("verify", "set")["unreachable_copies"] == len(site.stores[1].blobs())
    assert "too few other stores" in site.fails("retire", site.stores[1].id(), "--force")
    site.run("retire", leaver.id(), "--cancel")
    wait_until(lambda: site.health() == "ok" and site.copies() == {2})


def test_a_dead_store_with_the_only_copies_goes_only_by_force_and_may_still_return(site, source):
    staged(site, source, 2, replicas=1)
    dead = site.stores[0]
    dead.kill()
    wait_until(lambda: site.health() == "lost")
    assert "lost" in site.run("ls").stdout
    assert "--force" in site.fails("retire", dead.id())
    assert "set@1 is lost" in site.run("retire", dead.id(), "--force").stdout
    assert len(site.json("status")["stores"]) == 1
    assert site.json("verify", "set", status=1)["damaged"]

    dead.start()
    wait_until(lambda: site.health() == "ok" and not dead.blobs())
    assert_whole(site, source)


def test_a_forced_store_that_falls_silent_keeps_its_last_copies(site, source):
    staged(site, source, 2, replicas=1, meta=["--repair-bandwidth", "4M"])
    leaver = site.stores[0]
    retiring = site.start("retire", leaver.id(), "--force")
    wait_until(lambda: leaver.status()["retiring"])
    with stopped(leaver):
        assert "no sound copy" in site.finish(retiring, 1).stderr
    assert_whole(site, source)


def test_a_store_that_was_only_silent_is_taken_up_again(site, source):
    staged(site, source, 2, replicas=1)
    with stopped(site.stores[0]):
        wait_until(lambda: site.health() == "lost")
        site.run("retire", site.stores[0].id(), "--force")
    wait_until(lambda: site.health() == "ok")
    assert_whole(site, source)


def test_a_store_that_cannot_delete_can_still_retire(site, source):
    Disk(site, "store0")
    staged(site, source, 2, replicas=1)
    leaver = site.stores[0]
    site.finish(site.spawn("chattr", "+i", *leaver.blobs()))
    site.run("retire", leaver.id())
    leaver.kill()
    assert_whole(site, source)


def test_a_copy_of_a_running_store_is_refused_and_can_take_over_once_that_has_stopped(site, source):
    staged(site, source, 1, replicas=1)
    original, clone = site.stores[0], site.root / "clone"
    address = original.status()["address"]
    shutil.copytree(original.directory, clone)
    assert f"same id is running at {address}" in site.fails("store", "--dir", clone)
    assert original.log.read_text().count("joined") == site.meta.log.read_text().count("is up") == 1
    original.kill()
    site.start("store", "--dir", clone)
    assert_whole(site, source)


def test_health_is_never_ok_for_want_of_a_look(site, source):
    staged(site, source, 2, replicas=1)
    site.meta.kill()
    site.stores[0].kill()
    site.meta.start()
    assert site.health() == "lost"


def test_a_stray_blob_of_a_removed_dataset_is_collected(site, source):
    staged(site, source, 1, replicas=1)
    store = site.stores[0]
    blob = store.blobs()[0]
    content = blob.read_bytes()
    site.run("rm", "set")
    site.wait_until_empty()
    store.kill()
    blob.write_bytes(content)
    store.start()
    site.wait_until_empty()
