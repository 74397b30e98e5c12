"""Draining a volume to a directory."""

import itertools
import json
import os
import random
import re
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
from harness import KIB, MIB, errno_of, frozen, wait_until
from model import compare
from trees import (
    RECORD,
    contents_of,
    describe,
    describe_volume,
    make_awkward_tree,
    names_in,
    noise,
    without,
    write_files,
)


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
        facts["mode"] = mode & 0o777 | (0o700 if is_folder else 0o400)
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
    tracer = ["strace", "-fz", "-o", log, "-e", "trace=renameat,renameat2"]
    site.run("drain", "vol", launcher=tracer)
    calls = [line.split('"') for line in log.read_text().splitlines() if '"' in line]
    moves = [(call[1], call[3]) for call in calls if "rename" in call[0]]
    return [
        f"+{new}" if "/staged-" in old else f"-{old}"
        for old, new in moves
        if "/staged-" in old + new and ("/" in old) != ("/" in new)
    ]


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
    assert drained_view(target) == {
        path: facts for path, facts in drained_view(mount).items() if path != "pipe"
    }
    assert (target / "sparse").stat().st_blocks * 512 < 5 * MIB

    create = ["scratch", "create", "again", "--drain-to", target]
    assert "--restore" in cluster.fails(*create)
    racing = [cluster.start(*create, "--restore", "--json") for _ in range(3)]
    restored = [json.loads(cluster.finish(each).stdout)["restored_files"] for each in racing]
    assert sorted(restored) == [0, 0, 32]
    assert describe_volume(cluster.mount_volume(name="again")) == describe_volume(mount)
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
    assert names_in(target) == []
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
    assert {re.sub("-[0-9a-f]{8}", "", path): content for path, content in found.items()} == {
        **contents_of(mount),
        "final.replaced/kept": noise(MIB),
        "final/other.replaced/foreign": b"7",
        "old.replaced": b"2",
        "tmp.replaced/gone": b"1",
    }


def test_a_file_is_drained_as_it_was_last_closed(cluster, mount, target):
    (mount / "file").write_bytes(noise(5 * MIB))
    with (mount / "file").open("wb", 0) as rewritten, (mount / "new").open("wb", 0) as new:
        for file in [rewritten, new]:
            file.write(b"half")
            os.close(os.dup(file.fileno()))
        cluster.run("drain", "vol")
        assert contents_of(target) == {"file": noise(5 * MIB)}
        wait_until(lambda: status(cluster)["unclosed_files"] == 2)
    cluster.run("drain", "vol")
    assert contents_of(target) == {"file": b"half", "new": b"half"}
    cluster.wait_until_empty()


@pytest.mark.parametrize("mode", ["w", "w+"])
def test_a_child_that_inherits_a_file_does_not_keep_it_from_the_target(
    cluster, mount, target, mode
):
    script = """
import os, sys, time
with open(*sys.argv[1:]) as file:
    if os.fork() == 0:
        sys.stdin.read()
        os._exit(0)
    file.write("whole")
print(flush=True)
os.wait()
"""
    writer = cluster.spawn(sys.executable, "-c", script, mount / "file", mode, stdin=-1)
    writer.stdout.readline()
    cluster.run("drain", "vol")
    assert contents_of(target) == {"file": b"whole"}
    cluster.finish(writer)


def test_a_file_whose_mount_died_is_not_drained(cluster, mount, target):
    (mount / "file").write_text("whole")
    worker = cluster.worker(mount)
    fd = os.open(mount / "file", os.O_WRONLY | os.O_TRUNC)
    os.write(fd, b"ha")
    wait_until(lambda: cluster.volume_state()["used_bytes"] == 2)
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
    cluster.run("drain", "vol")
    files = {name: (mount / name).open("wb") for name in sorted(names)}
    for number, name in enumerate(names):
        files[name].write(noise(3 * MIB if number % 9 == 0 else 9))
        files[name].close()
    assert traced_drain(cluster) == [f"+{name[2:]}" for name in names]
    assert contents_of(target) == contents_of(mount)


def test_a_new_folder_appears_in_one_step_also_in_an_old_one_s_place(cluster, mount, target):
    write_files(mount, {"last/shard": b"old", "last/DONE": b"1"})
    assert traced_drain(cluster) == ["+last"]
    (mount / "last").rename(mount / "previous")
    write_files(mount, {"last/shard": b"new", "last/DONE": b"2", "latest": b"last"})
    assert traced_drain(cluster) == ["+previous", "+last", "+latest"]
    assert contents_of(target) == contents_of(mount)


def test_a_marker_goes_before_its_shards(cluster, mirrored):
    write_files(mirrored, {"step/b": b"1", "step/a": b"2", "step/DONE": b""})
    cluster.run("drain", "vol")
    shutil.rmtree(mirrored / "step")
    assert traced_drain(cluster) == ["-DONE", "-a", "-b"]


@pytest.mark.slow
def test_a_folder_that_is_being_written_waits_but_not_for_ever(cluster, mount, target):
    cluster.start("drain", "vol", "--follow")
    wait_until(lambda: cluster.volume_state()["drainer"])
    cluster.run("drain", "vol")
    write_files(mount, {"checkpoint-2/weights": b"2"})
    (mount / "checkpoint-4").mkdir()
    began = time.monotonic()
    for number in itertools.count():
        (mount / f"checkpoint-4/{number}").write_text("4")
        if (target / "checkpoint-4").exists():
            break
        assert (target / "checkpoint-2").exists() or time.monotonic() < began + 20
        assert time.monotonic() < began + 120
        time.sleep(0.1)
    assert time.monotonic() > began + 25


def test_what_is_synced_counts_whoever_still_has_the_file_open(cluster, mirrored, target):
    write_files(mirrored, {"old/shard": b"old", "old/DONE": b"", "tmp/other": b""})
    cluster.run("drain", "vol")
    with (mirrored / "tmp/shard").open("w+b", 0) as shard:
        shard.write(noise(MIB))
        os.fsync(shard.fileno())
        (mirrored / "tmp/DONE").touch()
        (mirrored / "tmp").rename(mirrored / "new")
        shutil.rmtree(mirrored / "old")
        os.pwrite(shard.fileno(), b"later", 0)
        cluster.run("drain", "vol")
        assert contents_of(target) == {"new/shard": noise(MIB), "new/DONE": b"", "new/other": b""}


@pytest.mark.parametrize("flags", [os.O_APPEND, os.O_DSYNC])
def test_a_synced_log_is_delivered_though_its_mount_dies(cluster, mount, target, flags):
    worker = cluster.worker(mount)
    fd = os.open(mount / "log", os.O_CREAT | os.O_WRONLY | flags)
    os.write(fd, b"line\n")
    if flags != os.O_DSYNC:
        os.fsync(fd)
    os.kill(worker, signal.SIGKILL)
    assert errno_of(os.close, fd) == "EIO"
    cluster.run("umount", mount)
    assert "undrained" in cluster.fails("scratch", "rm", "vol")
    cluster.run("drain", "vol")
    cluster.run("scratch", "rm", "vol")
    assert contents_of(target) == {"log": b"line\n"}


def test_a_shared_file_that_one_of_its_writers_abandoned_is_not_drained(cluster, mount, target):
    other, worker = cluster.mount_volume(), cluster.worker(mount)
    (mount / "file").write_text("whole")
    fds = [os.open(each / "file", os.O_WRONLY) for each in [mount, other]]
    for offset, fd in enumerate(fds):
        os.pwrite(fd, b"x", offset)
    wait_until(lambda: (mount / "file").read_text() == (other / "file").read_text() == "xxole")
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


@pytest.mark.parametrize("by", ["the same node", "another node"])
def test_a_close_is_drained_though_the_file_is_rewritten_at_once(cluster, mount, target, by):
    other = cluster.mount_volume()
    rewriter = other if by == "another node" else mount
    with ThreadPoolExecutor(1) as pool:
        with close_that_is_confirmed_late(cluster, mount, other) as closed:
            opening = pool.submit((rewriter / "file").open, "wb")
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
            # The last drainer stays until a round has been seen, which a busy machine delays.
            for turn in range(3000):
                if turn >= 300 and newest > 0:
                    break
                time.sleep(dice.uniform(0, 0.04))
                is_last_turn = turn == 150 or (turn % 30 == 29 and turn < 300)
                with frozen(drainer.pid):
                    found = contents_of(target)
                    whole = whole_steps(found)
                    assert max(whole, default=-1) >= newest
                    newest = max(whole, default=-1)
                    if turn == 150:
                        drainer.kill()
                    elif is_last_turn:
                        drainer.terminate()
                if is_last_turn:
                    drainer.wait()
                    drainer = cluster.start("drain", "vol", "--follow")
        finally:
            is_over.set()
    cluster.run("drain", "vol", "--wait")
    assert newest > 0
    assert training.result() in whole_steps(contents_of(target))
    assert names_in(target) == names_in(mirrored)


def test_a_follower_that_starts_while_the_service_is_away_waits_for_it(cluster, mirrored, target):
    (mirrored / "file").write_text("content")
    cluster.meta.kill()
    follower, stopped_one = (cluster.start("drain", "vol", "--follow") for _ in range(2))
    assert "trying again" in follower.stderr.readline()
    assert "trying again" in stopped_one.stderr.readline()
    stopped_one.terminate()
    cluster.finish(stopped_one)
    cluster.meta.start()
    wait_until(lambda: (target / "file").exists())
    assert contents_of(target) == {"file": b"content"}


def test_a_missing_or_full_target_is_reported_and_tried_again(cluster):
    disk = Disk(cluster, "disk", 32 * MIB)
    target = disk.point / "target"
    mount = cluster.volume("--drain-to", target)
    (mount / "file").write_bytes(noise(9 * MIB))
    target.rmdir()
    assert "make it again with mkdir" in cluster.fails("drain", "vol", "--timeout", 1)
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
        assert "1 file have not been closed" in cluster.run("drain", "vol").stderr
        os.fsync(log.fileno())
        assert "closed" not in cluster.run("drain", "vol").stderr


def test_the_record_s_name_is_refused_in_the_volume_and_not_staged(cluster, mount, target):
    assert errno_of(os.mkdir, mount / RECORD) == "EINVAL"
    (mount / "file").write_text("1")
    cluster.run("drain", "vol")
    assert (target / RECORD).stat().st_mode & 0o777 == 0o700
    cluster.stage(target)
    assert os.listdir(cluster.mount() / "set") == ["file"]


def test_a_round_reads_and_writes_only_what_has_changed(cluster, mount, target):
    write_files(mount, {f"{number % 10}/{number}": b"1" for number in range(1500)})
    for _ in range(2):
        cluster.run("drain", "vol")
    [whole] = (target / RECORD).iterdir()
    log = cluster.root / "calls"
    cluster.env["ASAN_OPTIONS"] += ":detect_leaks=0"
    for turn in range(12):
        (mount / "0/0").write_text(str(turn))
        cluster.run("drain", "vol", launcher=["strace", "-f", "-o", log, "-e", "trace=%file"])
        assert len(log.read_text().splitlines()) < 600
    record = list((target / RECORD).iterdir())
    assert whole in record
    assert len(record) < 6


def test_a_chain_of_folders_drains_as_far_as_the_limit_and_goes_no_deeper(cluster):
    target = cluster.root / "target"
    mount = cluster.volume("--drain-to", target)
    (mount / "beside").mkdir()
    folder = os.open(mount, os.O_RDONLY)
    try:
        for _ in range(1000):
            os.mkdir("d", dir_fd=folder)
            below = os.open("d", os.O_RDONLY, dir_fd=folder)
            os.close(folder)
            folder = below
        os.close(os.open("file", os.O_CREAT | os.O_WRONLY, dir_fd=folder))
        with pytest.raises(OSError, match="too long"):
            os.mkdir("d", dir_fd=folder)
        with pytest.raises(OSError, match="too long"):
            os.rename(mount / "beside", "d", dst_dir_fd=folder)
    finally:
        os.close(folder)
    try:
        cluster.run("drain", "vol", "--wait")
        assert (target / ("d/" * 1000) / "file").exists()
    finally:
        cluster.finish(cluster.spawn("rm", "-r", target))  # It is too deep for Python to remove.
