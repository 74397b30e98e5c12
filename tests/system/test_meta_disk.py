"""The metadata service on a disk that stops taking writes, and then takes them again."""

import os
import resource
import shutil
import signal
import struct
import threading

import pytest
from disks import Disk
from harness import KIB, MIB, Daemon, is_running, wait_until
from relay import Relay
from trees import contents_of, make_files

PUT_SEGMENT, PUBLISH = 25, 26  # Kinds of request.


@pytest.fixture
def disk(site):
    made = Disk(site, "meta")
    site.start_cluster()
    return made


def write_many(site, mount):
    """More than fits the last block of the database's log."""
    script = 'for n in $(seq 50); do head -c 9000 /dev/zero >"$n"; done'
    return site.spawn("sh", "-ec", script, cwd=mount)


def test_a_full_disk_holds_changes_up_and_loses_none(site, source, disk):
    files = make_files(source, 20, 9 * KIB)
    site.stage(source)
    volume = site.volume()
    os.listdir(volume)  # Waits for its session, which is a change too.
    disk.fill(leaving=0)
    writer = write_many(site, volume)
    wait_until(lambda: "No space left" in site.meta.log.read_text())
    assert contents_of(site.mount() / "set") == files
    assert "No space left" in site.fails("stage", source, "other", "--timeout", 1)
    assert is_running(writer)
    disk.free()
    site.finish(writer)
    assert site.stage(source, "other") == "other@1"
    assert is_running(site.meta.process)
    site.meta.kill()
    site.meta.start()
    assert contents_of(site.mount_volume()) == {str(n): bytes(9000) for n in range(1, 51)}


def test_a_change_that_has_waited_in_vain_gives_enospc(site, disk):
    site.run("scratch", "create", "vol")
    volume = site.mount("--scratch", "vol", "--timeout", 4)
    os.listdir(volume)
    disk.fill(leaving=0)
    assert "No space left on device" in site.finish(write_many(site, volume), 1).stderr
    assert os.statvfs(volume).f_bavail == 0
    disk.free()
    wait_until(lambda: os.statvfs(volume).f_bavail > 0)
    site.finish(write_many(site, volume))
    assert contents_of(volume) == {str(n): bytes(9000) for n in range(1, 51)}


def test_a_service_that_waits_for_room_sees_a_store_die_and_stops_when_told(site, disk):
    volume = site.volume()
    os.listdir(volume)  # Waits for its session, which is a change too.
    disk.fill(leaving=0)
    writer = write_many(site, volume)
    wait_until(lambda: "No space left" in site.meta.log.read_text())
    site.stores[0].kill()
    wait_until(lambda: site.stores[0].status()["state"] == "down")
    site.meta.process.send_signal(signal.SIGTERM)
    assert site.meta.process.wait(30) == 0
    disk.free()
    site.meta.start()
    site.stores[0].start()
    site.finish(writer)


def test_it_goes_on_after_other_failed_writes_too(site):
    meta = site.start("meta", "--dir", site.cluster_file.parent)
    site.add_store()
    volume = site.volume()
    (volume / "1").touch()
    limits = resource.prlimit(meta.pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
    writer = write_many(site, volume)
    assert any("changes wait" in line for line in meta.stderr)
    resource.prlimit(meta.pid, resource.RLIMIT_FSIZE, limits)
    site.finish(writer)
    assert len(contents_of(site.mount_volume())) == 50


@pytest.mark.parametrize("kind", [PUT_SEGMENT, PUBLISH])
def test_a_stage_goes_on_after_a_power_cut_before_its_last_steps(site, source, kind):
    disk, relay = Disk(site, "meta"), Relay(site)
    site.meta = Daemon(site, "meta", "meta", *relay.options())
    site.add_store()
    files = make_files(source, 3, 4 * MIB)
    site.stage(source)
    site.env["STOKEFS_CLUSTER"] = shutil.copy(site.cluster_file, site.root)
    (source / "empty").touch()  # So the stage shares all blobs, and makes none.
    has_come, is_cut = threading.Event(), threading.Event()

    def hold_back(data):
        if data[4:8] == struct.pack("<HH", 1, kind) and not has_come.is_set():
            has_come.set()
            is_cut.wait(60)
            raise ConnectionError
        return data

    relay.look = hold_back
    staging = site.start("stage", source, "set")
    assert has_come.wait(60)
    site.meta.process.send_signal(signal.SIGSTOP)
    disk.fail()
    site.meta.kill()
    disk.remount()
    site.meta.start("--recover")
    is_cut.set()
    assert site.finish(staging).stdout == "set@2\n"
    assert contents_of(site.mount() / "set") == files | {"empty": b""}
