"""A stage that fails leaves nothing behind, and one that was reported done is whole."""

import os
import random
import signal
import time

import pytest
from harness import KIB, MIB, PROGRAM, stopped, wait_until
from trees import describe, make_files, noise


@pytest.fixture
def long_source(source):
    """More than a stage has in flight, so that it stalls on a silent store before the last file."""
    with (source / "a-large").open("wb") as file:
        file.write(bytes(120 * MIB))
    (source / "z-last").write_text("as listed")
    return source


def stalled_stage(cluster, source, *options):
    staging = cluster.start("stage", source, "set", *options)
    wait_until(lambda: cluster.used_bytes() > 0)
    return staging


def assert_nothing_is_left(cluster):
    assert cluster.labels() == []
    cluster.wait_until_empty()


@pytest.mark.parametrize("name", ["", ".hidden", "a/b", "a b", "set@1", "é", "n" * 201])
def test_a_bad_name_is_refused(cluster, source, name):
    assert "not a valid dataset name" in cluster.fails("stage", source, name)
    assert cluster.labels() == []


@pytest.mark.parametrize("path", ["/no/such/folder", "/dev/null", "/proc/version"])
def test_a_source_that_cannot_be_staged_is_named(cluster, path):
    assert path in cluster.fails("stage", path, "set")
    assert_nothing_is_left(cluster)


@pytest.mark.parametrize("name", ["z-last", "z-empty", "z-folder"])
def test_an_unreadable_source_is_named(cluster, long_source, name):
    (long_source / "z-empty").touch()
    (long_source / "z-folder").mkdir()
    (long_source / name).chmod(0)
    unprivileged = ["setpriv", "--bounding-set=-all"] if os.geteuid() == 0 else []
    staging = cluster.spawn(*unprivileged, PROGRAM, "stage", long_source, "set")
    assert f'{name}": Permission denied' in cluster.finish(staging, 1).stderr
    assert_nothing_is_left(cluster)


def rewrite_keeping_size_and_mtime(path):
    before = path.stat()
    path.write_text("AS LISTED")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def become_a_pipe(path):
    path.unlink()
    os.mkfifo(path)


@pytest.mark.parametrize(
    "change",
    [
        lambda path: path.write_text("longer than it was"),
        lambda path: os.truncate(path, 2),
        lambda path: path.unlink(),
        rewrite_keeping_size_and_mtime,
        become_a_pipe,
    ],
    ids=["grows", "shrinks", "vanishes", "same-size", "pipe"],
)
def test_a_file_that_changes_is_named(cluster, long_source, change):
    with stopped(cluster.stores[0]):
        staging = stalled_stage(cluster, long_source)
        change(long_source / "z-last")
    assert 'z-last" changed' in cluster.finish(staging, 1).stderr
    assert_nothing_is_left(cluster)


def test_too_little_room_is_said_up_front_and_removing_makes_room(site, source):
    site.start_cluster(capacity="20M")
    (source / "file").write_bytes(noise(12 * MIB))
    site.stage(source, "first")
    used = site.used_bytes()
    message = site.fails("stage", source, "second")
    assert "needs 12.0 MiB" in message
    assert "stokefs rm" in message
    assert (site.labels(), site.used_bytes()) == (["first@1"], used)
    site.run("rm", "first")
    assert site.stage(source, "second") == "second@1"


def test_room_that_runs_out_half_way_comes_back(site, source):
    site.start_cluster(stores=2, capacity="7M")
    (source / "file").write_bytes(noise(12 * MIB))
    assert "space" in site.fails("stage", source, "set")
    assert_nothing_is_left(site)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_stage_shows_as_unfinished_until_it_is_removed(cluster, long_source, number):
    with stopped(cluster.stores[0]):
        staging = stalled_stage(cluster, long_source)
        staging.send_signal(number)
        assert "interrupted" in cluster.finish(staging, 1).stderr
    assert [each["running"] for each in cluster.json("ls", "set")["unfinished"]] == [False]
    assert "interrupted" in cluster.run("ls").stderr
    cluster.run("rm", "set")
    assert_nothing_is_left(cluster)


def test_a_stage_that_has_been_resumed_is_no_longer_called_interrupted(cluster, long_source):
    with stopped(cluster.stores[0]):
        staging = stalled_stage(cluster, long_source)
        staging.terminate()
        cluster.finish(staging, 1)
    cluster.stage(long_source)
    assert cluster.json("ls", "set")["unfinished"] == []


def test_a_silent_store_fails_the_stage_at_its_timeout(cluster, long_source):
    with stopped(cluster.stores[0]):
        staging = stalled_stage(cluster, long_source, "--timeout", 1)
        assert "timed out waiting for the store" in cluster.finish(staging, 1).stderr
    assert_nothing_is_left(cluster)


def test_a_killed_stage_loses_its_space_with_its_lease_and_a_slow_one_does_not(site, long_source):
    site.start_cluster(lease=1)
    with stopped(site.stores[0]):
        stalled_stage(site, long_source).kill()
    assert_nothing_is_left(site)
    with stopped(site.stores[0]):
        staging = stalled_stage(site, long_source)
        time.sleep(2)
    assert site.finish(staging).stdout == "set@1\n"


def test_after_kills_at_any_moment_every_finished_dataset_is_whole(site, source):
    site.start_cluster(stores=2, lease=3)
    make_files(source, 2500, 2 * KIB)
    (source / "large").write_bytes(noise(20 * MIB))
    start = time.monotonic()
    done = [site.stage(source, "undisturbed")]
    duration, size = time.monotonic() - start, site.used_bytes()

    generator = random.Random(1)
    for number in range(24):
        staging = site.start("stage", source, f"set{number}")
        time.sleep(generator.uniform(0, 1.2 * duration))
        victim = [None, site.meta, generator.choice(site.stores)][number % 3]
        if victim:
            victim.kill()
            victim.start()
            done.append(site.finish(staging).stdout.strip())
        else:
            staging.kill()
            done += staging.communicate()[0].split()

    for daemon in [site.meta, *site.stores]:
        daemon.kill()
        daemon.start()
    site.wait_for_stores()
    visible = site.labels()
    assert set(done) <= set(visible)
    mount, expected = site.mount(), describe(source)
    for label in visible:
        assert describe(mount / label) == expected
    wait_until(lambda: site.used_bytes() == size * len(visible))
