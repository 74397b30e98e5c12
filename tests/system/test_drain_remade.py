"""A saver that removes its checkpoint, and makes a new one under the same name."""

import os
import shutil
import time

import pytest
from harness import MIB, wait_until
from trees import contents_of, noise, write_files

FIRST, SECOND = b"drained", noise(3 * MIB)


def remove_and_create(path):
    path.unlink()
    return path.open("wb", 0)


def rename_an_open_file_over(path):
    file = path.with_name("temporary").open("wb", 0)
    path.with_name("temporary").rename(path)
    return file


def create_twice(path):
    with remove_and_create(path):
        return remove_and_create(path)


def outlast_orphans(cluster, used_bytes=0):
    wait_until(lambda: cluster.volume_state()["used_bytes"] == used_bytes)


@pytest.fixture
def path(cluster, any_target):
    """A file whose first content is drained, and whose second is not."""
    path = any_target.volume(cluster, "--drain-deletes", "--quota", "4M") / "last"
    path.write_bytes(FIRST)
    cluster.run("drain", "vol")
    path.write_bytes(SECOND)
    return path


@pytest.mark.parametrize("remake", [remove_and_create, rename_an_open_file_over, create_twice])
def test_the_last_closed_file_is_drained_until_the_new_one_is_closed(
    cluster, any_target, path, remake
):
    os.setxattr(path, "user.step", b"2")
    with remake(path) as file:
        file.write(b"third")
        cluster.run("drain", "vol", "--wait")
        assert any_target.contents() == {"last": SECOND}
        restored = any_target.restored(cluster)
        assert contents_of(restored) == {"last": SECOND}
        assert os.getxattr(restored / "last", "user.step") == b"2"


def test_the_removed_file_outlives_a_restart_and_takes_no_quota(cluster, any_target, path):
    os.setxattr(path, "user.step", b"2")
    with remove_and_create(path) as file:
        file.write(SECOND[::-1])
        os.close(os.dup(file.fileno()))
        outlast_orphans(cluster, len(SECOND))
        cluster.meta.kill()
        cluster.meta.start()
        cluster.run("drain", "vol", "--wait")
        assert any_target.contents() == {"last": SECOND}
    cluster.run("drain", "vol", "--wait")
    assert any_target.contents() == {"last": SECOND[::-1]}
    path.unlink()
    cluster.wait_until_empty()


@pytest.mark.parametrize("end", ["closed", "removed"])
def test_the_removed_file_is_freed_once_the_new_one_is(cluster, path, end):
    with remove_and_create(path):
        outlast_orphans(cluster)
        time.sleep(1)
        assert cluster.used_bytes() >= len(SECOND)
        if end == "removed":
            path.unlink()
    cluster.wait_until_empty()


def test_a_name_that_stayed_away_restores_to_no_older_file(cluster, any_target, path):
    path.unlink()
    cluster.wait_until_empty()
    with path.open("wb"):
        cluster.run("drain", "vol", "--wait")
        assert contents_of(any_target.restored(cluster)) == {}


def test_a_file_that_has_moved_restores_only_under_its_new_name(cluster, any_target, path):
    path.with_name("temporary").write_bytes(b"third")
    path.with_name("temporary").rename(path)
    path.rename(path.with_name("previous"))
    with path.open("wb"):
        cluster.run("drain", "vol", "--wait")
        assert contents_of(any_target.restored(cluster)) == {"previous": b"third"}


def test_a_file_that_had_another_name_before_stands_in_only_for_its_last(cluster, any_target, path):
    other = path.with_name("other")
    other.write_bytes(FIRST)
    cluster.run("drain", "vol")
    path.write_bytes(SECOND[::-1])
    path.rename(other)
    with remove_and_create(other):
        outlast_orphans(cluster)
        path.write_bytes(b"third")
        cluster.run("drain", "vol", "--wait")
        assert any_target.contents() == {"last": b"third", "other": SECOND[::-1]}


def test_what_is_written_after_the_removal_never_gets_the_name(cluster, any_target, path):
    with path.open("r+b", 0) as removed, remove_and_create(path):
        removed.write(b"later")
        os.fsync(removed.fileno())
        cluster.run("drain", "vol", "--wait")
        assert contents_of(any_target.restored(cluster)) == {}


def test_a_name_that_was_never_drained_gets_its_removed_file_too(cluster, any_target):
    path = any_target.volume(cluster) / "last"
    path.write_bytes(SECOND)
    with remove_and_create(path):
        outlast_orphans(cluster)
        cluster.run("drain", "vol", "--wait")
        assert any_target.contents() == {"last": SECOND}


def test_a_name_that_came_and_went_leaves_nothing_to_drain(cluster, any_target, path):
    path.unlink()
    cluster.run("drain", "vol")
    path.write_bytes(SECOND)
    path.unlink()
    assert cluster.volume_state()["undrained_files"] == 0
    cluster.wait_until_empty()


def test_a_folder_that_is_removed_to_make_room_stays_while_the_next_is_saved(cluster):
    target = cluster.root / "target"
    mount = cluster.volume("--drain-to", target, "--drain-deletes")
    write_files(mount, {"last/shard": FIRST})
    cluster.start("drain", "vol", "--follow")
    wait_until(lambda: cluster.volume_state()["drainer"])
    cluster.run("drain", "vol", "--wait")
    shutil.rmtree(mount / "last")
    (mount / "last").mkdir()
    with (mount / "last/shard").open("wb", 0) as shard:
        for _ in range(4):
            shard.write(SECOND)
            time.sleep(1)
        assert contents_of(target) == {"last/shard": FIRST}
    cluster.run("drain", "vol", "--wait")
    assert contents_of(target) == {"last/shard": SECOND * 4}


def test_the_removed_file_counts_as_undrained(cluster, path):
    with remove_and_create(path):
        state = cluster.volume_state()
        assert (state["undrained_files"], state["undrained_bytes"]) == (1, len(SECOND))


def test_a_drained_file_stays_until_the_new_one_is_closed(cluster, any_target, path):
    cluster.run("drain", "vol")
    with remove_and_create(path):
        outlast_orphans(cluster)
        cluster.run("drain", "vol", "--wait")
        assert contents_of(any_target.restored(cluster)) == {"last": SECOND}
