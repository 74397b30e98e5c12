"""Files that other people write at a target while a round is under way."""

import itertools
import os
import shutil

import pytest
from harness import MIB, frozen, wait_until
from s3 import proxy
from targets import Bucket, Directory, killer
from trees import noise, write_files

OLD = ["rewritten", "deleted", "retimed", "folder/rewritten", "folder/deleted", "made a link"]
NEW = ["added", "folder/added", "new/added"]


def change_everything(top):
    write_files(top, dict.fromkeys(["rewritten", "added", "new/added"], b"new"))
    write_files(top, dict.fromkeys(["next/rewritten", "next/added"], b"new"))
    (top / "deleted").unlink()
    os.utime(top / "retimed", (1, 1))
    shutil.rmtree(top / "folder")
    (top / "next").rename(top / "folder")
    (top / "made a link").unlink()
    (top / "made a link").symlink_to("nowhere")


@pytest.mark.slow
def test_they_are_kept_at_whatever_step_the_round_is(cluster, any_target):
    mount = any_target.volume(cluster, "--drain-deletes")
    call = any_target.CALLS[0]
    for count in itertools.count(1, 1 if call == "renameat" else 3):
        top = mount / str(count)
        write_files(top, dict.fromkeys(OLD, b"old"))
        cluster.run("drain", "vol")
        change_everything(top)
        has_ended = not cluster.start("drain", "vol", launcher=killer(cluster, call, count)).wait()
        theirs = {f"{count}/{path}": f"{count}/{path}".encode() for path in OLD + NEW}
        if isinstance(any_target, Directory):
            (any_target.address / f"{count}/made a link").unlink(missing_ok=True)
        any_target.write(theirs)
        cluster.run("drain", "vol")
        write_files(top, {"retimed": b"newer"})
        cluster.run("drain", "vol")
        assert set(theirs.values()) <= set(any_target.contents().values())
        if has_ended:
            break
    assert count > 5


def test_a_change_to_a_renamed_file_s_old_name_does_not_reach_its_new_one(site):
    site.start_cluster(store=["--max-bandwidth", "4M"])
    target = Directory(site)
    mount = target.volume(site)
    write_files(mount, {"old": b"ours", "rewritten": b"1"})
    site.run("drain", "vol")
    (mount / "old").rename(mount / "new")
    write_files(mount, {"rewritten": b"2", "large": noise(12 * MIB)})
    draining = site.start("drain", "vol")
    wait_until(lambda: (target.address / "old").stat().st_nlink > 1)
    with frozen(draining.pid):
        target.write({"old": b"theirs", "rewritten": b"theirs too"})
    assert '"rewritten" that the volume did not write' in site.finish(draining).stderr
    target.remove("large")
    assert list(target.contents().values()) == [b"ours", b"theirs", b"2", b"theirs too"]


@pytest.mark.parametrize("new", ["new", "folder/new", "earlier"])
def test_nor_does_one_that_follows_the_drainer_s_death_at_any_step(cluster, new):
    target = Directory(cluster)
    mount = target.volume(cluster)
    for count in itertools.count(1):
        top = mount / str(count)
        write_files(top, {"old": b"ours", "earlier": b"replaced"})
        cluster.run("drain", "vol")
        (top / new).parent.mkdir(exist_ok=True)
        (top / "old").rename(top / new)
        launcher = killer(cluster, "renameat", count)
        has_ended = not cluster.start("drain", "vol", launcher=launcher).wait()
        target.write({f"{count}/old": b"theirs"})
        cluster.run("drain", "vol")
        contents = target.contents()
        assert (contents[f"{count}/old"], contents[f"{count}/{new}"]) == (b"theirs", b"ours")
        if has_ended:
            break
    assert count > 2


def test_nor_does_one_to_a_name_that_stays_at_the_target(cluster):
    target = Directory(cluster)
    mount = target.volume(cluster)
    write_files(mount, {"old": b"ours"})
    cluster.run("drain", "vol")
    os.link(mount / "old", mount / "new")
    (mount / "old").unlink()
    cluster.run("drain", "vol")
    target.write({"old": b"theirs"})
    assert target.contents() == {"new": b"ours", "old": b"theirs"}


def test_a_folder_takes_the_place_of_no_file_that_someone_has_changed(cluster, any_target):
    target = any_target
    mount = target.volume(cluster, "--drain-deletes")
    write_files(mount, {"changed": b"1", "own": b"1", "folder/changed": b"1", "folder/own": b"1"})
    cluster.run("drain", "vol")
    theirs = {path: path.encode() for path in ["changed", "folder/changed"]}
    if isinstance(target, Directory):  # On S3, a folder needs no name.
        theirs["folder/added"] = b"added"
    target.write(theirs)
    shutil.rmtree(mount / "folder")
    (mount / "changed").unlink()
    (mount / "own").unlink()
    ours = {f"{path}/file": b"2" for path in [*theirs, "own", "folder/own"]}
    write_files(mount, ours)
    cluster.run("drain", "vol")
    found = target.contents()
    assert {path: found.pop(path) for path in ours} == ours
    assert sorted(found.values()) == sorted(theirs.values())


def test_a_time_that_the_target_cannot_keep_makes_no_file_someone_else_s(cluster):
    target = Directory(cluster)
    mount = target.volume(cluster)
    write_files(mount, {"file": b"1"})
    cluster.run("drain", "vol")
    os.utime(mount / "file", (1 << 40, 1 << 40))
    cluster.run("drain", "vol")
    write_files(mount, {"file": b"2"})
    cluster.run("drain", "vol")
    assert target.contents() == {"file": b"2"}


def test_a_file_that_is_saved_anew_while_its_folder_is_being_replaced_is_kept(cluster):
    target = Directory(cluster)
    mount = target.volume(cluster, "--drain-deletes")
    write_files(mount, {"folder/own": b"1"})
    cluster.run("drain", "vol")
    target.write({"folder/notes": b"first"})
    shutil.rmtree(mount / "folder")
    write_files(mount, {"folder/own": b"2"})
    assert cluster.start("drain", "vol", launcher=killer(cluster, "renameat2", 1)).wait() != 0
    target.remove("folder/notes")
    target.write({"folder/notes": b"second"})
    cluster.run("drain", "vol")
    assert sorted(target.contents().values()) == [b"2", b"first", b"second"]


def test_an_object_that_appears_under_a_new_key_during_the_upload_is_kept(cluster):
    target = Bucket(cluster)

    def get_there_first(request, ask):
        if request.command == "PUT" and request.path.endswith("/file") and not target.contents():
            target.write({"file": b"theirs"})
        return ask()

    with proxy(target.server, get_there_first) as url:
        write_files(target.volume(cluster, "--endpoint", url), {"file": b"ours"})
        warnings = cluster.run("drain", "vol").stderr
    assert "someone else has just put" in warnings
    assert "did not write" in warnings
    assert list(target.contents().values()) == [b"ours", b"theirs"]


def test_an_object_under_a_key_that_a_failed_round_has_announced_is_spared(cluster):
    target = Bucket(cluster)

    def refuse(request, ask):
        if request.command == "PUT" and request.path.endswith("/file"):
            return 403, {}, b"<Error><Code>AccessDenied</Code></Error>"
        return ask()

    with proxy(target.server, refuse) as url:
        mount = target.volume(cluster, "--endpoint", url)
        write_files(mount, {"file": b"ours"})
        assert "AccessDenied" in cluster.fails("drain", "vol", "--timeout", 1)
        (mount / "file").rename(mount / "renamed")
        target.write({"file": b"theirs"})
        cluster.run("drain", "vol")
    assert target.contents() == {"file": b"theirs", "renamed": b"ours"}
