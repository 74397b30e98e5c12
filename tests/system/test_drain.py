"""Draining a volume to a directory, and restoring one from it."""

import itertools
import json
import os
import random
import shutil
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from checkpoints import save, whole_steps
from disks import Disk
from harness import GIB, KIB, MIB, errno_of, frozen, wait_until
from model import compare
from trees import contents_of, describe, make_awkward_tree, noise, without, write_files


@pytest.fixture
def target(site):
    return site.root / "target"


@pytest.fixture
def mount(cluster, target):
    return cluster.volume("--drain-to", target)


@pytest.fixture
def mirrored(cluster, target):
    return cluster.volume("--drain-to", target, "--drain-deletes")


def drained_view(root):
    """What a drain keeps."""
    found = without(describe(root), "links", "same_as")
    for facts in found.values():
        mode = int(facts.pop("mode"), 8)
        is_folder = "size" not in facts
        facts["mode"] = mode & 0o777 | (0o700 if is_folder else 0)
        facts["mtime_ns"] *= not is_folder
    del found[""]
    return found


def status(site):
    asking = site.start("drain", "vol", "--status", "--json")
    return json.loads(asking.communicate(timeout=60)[0])


def traced_drain(site):
    """Drains, and gives the names that came and went at the target, in order."""
    log = site.root / "calls"
    site.env["ASAN_OPTIONS"] += ":detect_leaks=0"
    site.env["TMPDIR"] = "/dev/null"  # TSan would make and remove a file there.
    tracer = ["strace", "-fz", "-o", log, "-e", "trace=renameat,renameat2,unlinkat"]
    site.run("drain", "vol", launcher=tracer)
    calls = [line.split('"') for line in log.read_text().splitlines() if '"' in line]
    names = [f"+{call[3]}" if "rename" in call[0] else f"-{call[1]}" for call in calls]
    return [name for name in names if len(name) < 32]


def test_every_kind_of_file_is_drained_and_restored(cluster, mount, source, target):
    make_awkward_tree(source)
    cluster.finish(cluster.spawn("cp", "-a", f"{source}/.", mount))
    with (mount / "sparse").open("wb") as file:
        file.write(b"start")
        file.truncate(40 * MIB)
    os.mkfifo(mount / "pipe")
    assert "nobody is draining" in cluster.fails("drain", "vol", "--status")
    assert "undrained data" in cluster.fails("scratch", "rm", "vol")
    assert cluster.json("drain", "vol", "--wait")["files"] == 32
    assert "Safe" in cluster.run("drain", "vol", "--status").stdout
    (mount / "pipe").unlink()
    assert drained_view(target) == drained_view(mount)
    assert (target / "sparse").stat().st_blocks * 512 < 5 * MIB

    create = ["scratch", "create", "again", "--drain-to", target]
    assert "--restore" in cluster.fails(*create)
    racing = [cluster.start(*create, "--restore", "--json") for _ in range(3)]
    restored = [json.loads(cluster.finish(each).stdout)["restored_files"] for each in racing]
    assert sorted(restored) == [0, 0, 32]
    assert drained_view(cluster.mount_volume(name="again")) == drained_view(mount)
    assert cluster.json("drain", "again")["files"] == 0


@pytest.mark.parametrize("seed", [4, 5])
def test_random_operations_end_up_at_the_target(cluster, mirrored, source, target, seed):
    dice = random.Random(seed)

    def sometimes_check():
        if dice.random() < 0.03:
            cluster.run("drain", "vol", "--wait")
            assert drained_view(target) == drained_view(mirrored)

    if seed % 2:
        cluster.start("drain", "vol", "--follow")
    compare(seed, 1200, source, [mirrored, cluster.mount_volume()], sometimes_check)
    cluster.finish(cluster.spawn("sh", "-c", "rm -r ./*", cwd=mirrored))
    cluster.run("drain", "vol")
    wait_until(lambda: os.listdir(target) == [])
    cluster.wait_until_empty()


def test_deletions_stay_behind_but_renames_do_not(cluster, mount, target):
    write_files(mount, {"tmp/kept": noise(MIB), "tmp/gone": b"1", "old": b"2", "moved": b"3"})
    cluster.run("drain", "vol")
    for name in ["tmp/gone", "old"]:
        (mount / name).unlink()
    (mount / "tmp").rename(mount / "final")
    (mount / "moved").rename(mount / "here")
    assert cluster.json("drain", "vol")["bytes"] == 0
    expected = {"final/kept": noise(MIB), "tmp/gone": b"1", "old": b"2", "here": b"3"}
    assert contents_of(target) == expected

    shutil.rmtree(mount / "final")
    write_files(mount, {"new/other": b"4", "old/inside": b"5", "tmp": b"6"})
    write_files(target, {"final/other/foreign": b"7"})
    (mount / "new").rename(mount / "final")
    cluster.run("drain", "vol")
    found = contents_of(target)
    assert (found["final/kept"], found["final/other"]) == (noise(MIB), b"4")
    assert (found["old/inside"], found["tmp"]) == (b"5", b"6")
    assert [path.read_text() for path in target.glob("tmp.replaced-*/gone")] == ["1"]
    assert [path.read_text() for path in target.glob("final/other.replaced-*/*")] == ["7"]


def test_a_file_is_drained_as_it_was_last_closed(cluster, mount, target):
    (mount / "file").write_bytes(noise(5 * MIB))
    with (mount / "file").open("wb", 0) as rewritten, (mount / "new").open("wb", 0) as new:
        for file in [rewritten, new]:
            file.write(b"half")
            os.fsync(file.fileno())
            os.close(os.dup(file.fileno()))
        cluster.run("drain", "vol")
        assert contents_of(target) == {"file": noise(5 * MIB)}
        wait_until(lambda: status(cluster)["unclosed_files"] == 2)
    cluster.run("drain", "vol")
    assert contents_of(target) == {"file": b"half", "new": b"half"}
    cluster.wait_until_empty()


def test_a_child_that_inherits_a_file_does_not_keep_it_from_the_target(cluster, mount, target):
    script = """
import os, sys, time
with open(sys.argv[1], "w") as file:
    if os.fork() == 0:
        sys.stdin.read()
        os._exit(0)
    file.write("whole")
print(flush=True)
os.wait()
"""
    writer = cluster.spawn(sys.executable, "-c", script, mount / "file", stdin=-1)
    writer.stdout.readline()
    cluster.run("drain", "vol")
    assert contents_of(target) == {"file": b"whole"}
    cluster.finish(writer)


def test_a_file_whose_mount_died_is_not_drained(cluster, mount, target):
    (mount / "file").write_text("whole")
    worker = cluster.worker(mount)
    fd = os.open(mount / "file", os.O_WRONLY | os.O_TRUNC)
    os.write(fd, b"ha")
    os.fsync(fd)
    os.kill(worker, signal.SIGKILL)
    with pytest.raises(OSError, match="Input/output"):
        os.close(fd)
    cluster.run("umount", mount)
    cluster.run("drain", "vol")
    assert contents_of(target) == {"file": b"whole"}
    assert "kept from being closed" in cluster.fails("scratch", "rm", "vol")


def test_files_appear_in_the_order_of_their_closes(cluster, mount, target):
    names = [f"{random.Random(number).randrange(3)}/{99 - number}" for number in range(40)]
    for folder in "012":
        (mount / folder).mkdir()
    files = {name: (mount / name).open("wb") for name in sorted(names)}
    for number, name in enumerate(names):
        files[name].write(noise(3 * MIB if number % 9 == 0 else 9))
        files[name].close()
    assert traced_drain(cluster) == [f"+{name[2:]}" for name in names]
    assert contents_of(target) == contents_of(mount)


def test_an_old_marker_goes_before_a_new_folder_of_its_name_fills(cluster, mount, target):
    write_files(mount, {"last/shard": b"old", "last/DONE": b"1"})
    cluster.run("drain", "vol")
    (mount / "last").rename(mount / "previous")
    write_files(mount, {"last/shard": b"new", "last/DONE": b"2"})
    assert traced_drain(cluster)[2:] == ["+previous", "-DONE", "-shard", "+shard", "+DONE"]
    assert contents_of(target) == contents_of(mount)


def test_a_pointer_in_a_renamed_folder_waits_for_what_it_names(cluster, mount):
    write_files(mount, {"tmp/latest": b"none"})
    (mount / "tmp").rename(mount / "run")
    write_files(mount, {"run/step/shard": b"1", "run/latest": b"step"})
    assert traced_drain(cluster) == ["+shard", "+latest", "+run"]


def test_a_shared_file_that_one_of_its_writers_abandoned_is_not_drained(cluster, mount, target):
    other, worker = cluster.mount_volume(), cluster.worker(mount)
    (mount / "file").write_text("whole")
    fds = [os.open(each / "file", os.O_WRONLY) for each in [mount, other]]
    for offset, fd in enumerate(fds):
        os.pwrite(fd, b"x", offset)
        os.fsync(fd)
    os.kill(worker, signal.SIGKILL)
    os.listdir(mount)
    assert [errno_of(os.close, fd) for fd in fds] == ["EIO", None]
    cluster.run("drain", "vol")
    assert contents_of(target) == {"file": b"whole"}
    (mount / "file").write_text("again")
    cluster.run("drain", "vol")
    assert contents_of(target) == {"file": b"again"}


@contextmanager
def close_that_is_confirmed_late(cluster, mount, other):
    """The kernel releases no handle while a store keeps its read-ahead waiting."""
    (other / "file").write_bytes(noise(MIB))
    cluster.run("drain", "vol")
    fd = os.open(mount / "file", os.O_RDWR)
    os.pwrite(fd, b"more", MIB)
    with frozen(cluster.stores[0].process.pid):
        os.posix_fadvise(fd, 0, 64 * KIB, os.POSIX_FADV_WILLNEED)
        os.close(fd)
        time.sleep(0.5)
        yield {"file": noise(MIB) + b"more"}
        time.sleep(0.5)


def test_a_drain_waits_for_a_close_that_is_confirmed_late(cluster, mount, target):
    with close_that_is_confirmed_late(cluster, mount, cluster.mount_volume()) as closed:
        draining = cluster.start("drain", "vol", "--wait")
    cluster.finish(draining)
    assert contents_of(target) == closed


def test_a_close_is_drained_though_another_node_rewrites_the_file_at_once(cluster, mount, target):
    other = cluster.mount_volume()
    with ThreadPoolExecutor(1) as pool:
        with close_that_is_confirmed_late(cluster, mount, other) as closed:
            opening = pool.submit((other / "file").open, "wb")
        with opening.result():
            cluster.run("drain", "vol", "--wait")
            assert contents_of(target) == closed


@pytest.mark.slow
def test_a_drainer_that_is_stopped_at_any_moment_leaves_a_whole_checkpoint(
    cluster, mirrored, target
):
    is_over, dice, newest = threading.Event(), random.Random(1), -1

    def train():
        for step in itertools.count():
            save(mirrored, step)
            if is_over.wait(dice.uniform(0, 0.1)):
                return step
        return None

    drainer = cluster.start("drain", "vol", "--follow")
    with ThreadPoolExecutor(1) as pool:
        training = pool.submit(train)
        try:
            for turn in range(300):
                time.sleep(dice.uniform(0, 0.04))
                with frozen(drainer.pid):
                    found = contents_of(target)
                    whole = whole_steps(found)
                    assert max(whole, default=-1) >= newest
                    newest = max(whole, default=-1)
                    if turn == 150:
                        drainer.kill()
                    elif turn % 30 == 29:
                        drainer.terminate()
                if turn == 150 or turn % 30 == 29:
                    drainer.wait()
                    drainer = cluster.start("drain", "vol", "--follow")
        finally:
            is_over.set()
    cluster.run("drain", "vol", "--wait")
    assert newest > 0
    assert training.result() in whole_steps(contents_of(target))
    wait_until(lambda: sorted(os.listdir(target)) == sorted(os.listdir(mirrored)))


def test_a_follower_that_starts_while_the_service_is_away_waits_for_it(cluster, mirrored, target):
    (mirrored / "file").write_text("content")
    cluster.meta.kill()
    follower, stopped_one = (cluster.start("drain", "vol", "--follow") for _ in range(2))
    assert "trying again" in follower.stderr.readline()
    assert "trying again" in stopped_one.stderr.readline()
    stopped_one.terminate()
    cluster.finish(stopped_one)
    cluster.meta.start()
    wait_until(lambda: contents_of(target) == {"file": b"content"})


def test_a_missing_or_full_target_is_reported_and_tried_again(cluster):
    disk = Disk(cluster, "disk", 32 * MIB)
    target = disk.point / "target"
    mount = cluster.volume("--drain-to", target)
    (mount / "file").write_bytes(noise(9 * MIB))
    target.rmdir()
    assert "No such file" in cluster.fails("drain", "vol", "--timeout", 1)
    target.mkdir()
    disk.fill()
    follower = cluster.start("drain", "vol", "--follow")
    wait_until(lambda: "No space" in status(cluster)["drain_error"])
    assert "No space" in cluster.fails("drain", "vol", "--timeout", 1)
    assert contents_of(target).get("file") is None
    (disk.point / "filler").unlink()
    cluster.run("drain", "vol", "--wait")
    assert (target / "file").read_bytes() == noise(9 * MIB)
    assert status(cluster)["drainer"]["pid"] == follower.pid
    follower.terminate()
    assert "No space" in cluster.finish(follower).stderr
    assert (status(cluster)["drainer"], status(cluster)["drain_error"]) == (None, None)


def test_what_wait_acknowledged_survives_a_power_cut_at_the_target(cluster):
    disk = Disk(cluster, "disk", 64 * MIB)
    mount = cluster.volume("--drain-to", disk.point / "new/target")
    for step in range(2):
        save(mount, step)
    cluster.run("drain", "vol")
    disk.fail()
    disk.remount()
    assert whole_steps(contents_of(disk.point / "new/target")) == {0, 1}


def test_no_link_at_the_target_is_followed(cluster, mirrored, source, target):
    (source / "file").write_text("outside")
    (mirrored / "way").symlink_to(source)
    cluster.run("drain", "vol")
    (mirrored / "way").unlink()
    write_files(mirrored, {"way/file": b"inside"})
    cluster.run("drain", "vol")
    assert contents_of(source) == {"file": b"outside"}
    assert contents_of(target) == {"way/file": b"inside"}


def test_a_part_can_be_restored_and_only_what_the_volume_had_is_deleted(cluster, target):
    write_files(target, {"run/old/a": b"1", "run/new/a": noise(5 * MIB), "notes": b"2"})
    create = ["scratch", "create", "vol", "--drain-to", target, "--drain-deletes", "--restore"]
    assert "absent" in cluster.fails(*create, "run/absent")
    assert "not within" in cluster.fails(*create, cluster.root)
    cluster.run(*create, target / "run/new")
    mount = cluster.mount_volume()
    assert contents_of(mount) == {"run/new/a": noise(5 * MIB)}
    shutil.rmtree(mount / "run")
    cluster.run(*create)
    cluster.run("drain", "vol")
    assert contents_of(target) == {"run/old/a": b"1", "notes": b"2"}
    assert os.listdir(cluster.volume("--drain-to", target, "--overwrite", name="new")) == []


def test_a_restore_that_is_cut_short_hides_the_volume_and_goes_on(cluster, target):
    write_files(target, {"a.stokefs-replaced/a": noise(KIB), "b": noise(9 * MIB)})
    create = ["scratch", "create", "vol", "--drain-to", target, "--restore"]
    assert "quota" in cluster.fails(*create, "--quota", "1M")
    assert "--restore" in cluster.fails("mount", cluster.root / "m", "--scratch", "vol")
    cluster.run(*create, "--quota", GIB)
    assert contents_of(cluster.mount_volume()) == contents_of(target)
    assert sorted(os.listdir(target)) == ["a", "b"]


@pytest.mark.parametrize("path", ["latest", "latest/file"])
def test_a_restore_does_not_go_through_a_link(cluster, target, path):
    write_files(target, {"step1/file": b"1"})
    (target / "latest").symlink_to("step1")
    refusal = cluster.fails("scratch", "create", "vol", "--drain-to", target, "--restore", path)
    assert 'is a link to "step1"' in refusal


def test_a_second_volume_takes_a_target_only_when_told_to(cluster, mount, target):
    (mount / "file").write_text("1")
    second = ["scratch", "create", "second", "--drain-to"]
    for shared in [target, target / "inner"]:
        assert "the volume vol drains to" in cluster.fails(*second, shared)
    cluster.run("scratch", "create", "beside", "--drain-to", f"{target}2")
    assert "has undrained data" in cluster.run(*second, target, "--restore").stderr


def test_a_mount_is_no_target(cluster, target):
    cluster.run("scratch", "create", "vol", "--drain-to", target)
    mount = cluster.mount_volume(at=target.name)
    (mount / "file").write_text("1")
    assert "no durable storage" in cluster.fails("drain", "vol", "--timeout", 1)
    assert "no durable" in cluster.fails("scratch", "create", "second", "--drain-to", mount / "in")
    assert os.listdir(mount) == ["file"]


def test_wait_tells_of_files_that_are_still_open(cluster, mount):
    with (mount / "log").open("ab", 0) as log:
        log.write(b"1")
        os.fsync(log.fileno())
        assert "1 file have not been closed" in cluster.run("drain", "vol").stderr
