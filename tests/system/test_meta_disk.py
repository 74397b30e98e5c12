"""The metadata service on a disk that stops taking writes, and then takes them again."""

import resource
import signal

import pytest
from disks import Disk
from harness import KIB, is_running, wait_until
from trees import contents_of, make_files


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


def test_a_service_that_waits_for_room_sees_a_store_die_and_stops_when_told(site, disk):
    volume = site.volume()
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
