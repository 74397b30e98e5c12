"""Staging again sends only what the stores lack."""

import mmap
import os
import shutil
import signal
import subprocess

import pytest
from archives import saved, tar_of
from disks import Disk, flip
from harness import KIB, MIB, need_root, wait_until
from trees import contents_of, describe, make_awkward_tree, make_files, noise, write_files


def opened_in(cluster, source, *options):
    """Stages, and gives its report and the names of the source's files that it opened."""
    log = cluster.root / "trace"
    launcher = ["strace", "-fyo", log, "-e", "trace=openat"]
    env = cluster.env | {"ASAN_OPTIONS": cluster.env["ASAN_OPTIONS"] + ":detect_leaks=0"}
    staged = cluster.staged(source, "set", *options, launcher=launcher, env=env)
    lines = [
        line for line in log.read_text().splitlines() if f"<{source}" in line.partition(",")[0]
    ]
    return staged, {line.split('"')[1] for line in lines if '"' in line}


def test_one_change_in_a_hundred_takes_under_3_percent_more_space(cluster, source):
    contents = make_files(source, 10_000, 2 * KIB)
    cluster.stage(source)
    first, used = dict(contents), cluster.used_bytes()
    for name in list(contents)[::100]:
        contents[name] = noise(2 * KIB, name)
        (source / name).write_bytes(contents[name])
    staged = cluster.staged(source, "set")
    assert (staged["version"], staged["bytes_sent"]) == (2, 100 * 2 * KIB)
    assert cluster.used_bytes() < used * 1.03
    mount = cluster.mount()
    assert contents_of(mount / "set@1") == first
    cluster.run("rm", "set@1", "--force")
    assert contents_of(mount / "set@2") == contents
    cluster.run("rm", "set", "--force")
    cluster.wait_until_empty()


def test_an_unchanged_source_makes_no_version_and_is_not_read(cluster, source):
    make_awkward_tree(source, large=False)
    first, opened = opened_in(cluster, source)
    assert "deep" in opened
    (source / "came-and-went").touch()
    (source / "came-and-went").unlink()
    again, opened = opened_in(cluster, source)
    assert again == first | {"bytes_sent": 0, "unchanged": True}
    assert opened == set()
    again, opened = opened_in(cluster, source, "--checksum")
    assert (again["version"], again["bytes_sent"], again["unchanged"]) == (1, 0, True)
    assert "deep" in opened


def test_a_file_is_read_once_after_its_stamp_changes_and_sent_only_if_its_bytes_did(
    cluster, source
):
    for name in ["chmodded", "touched", "rewritten", "other"]:
        (source / name).write_text(name)
    digest = cluster.staged(source, "set")["digest"]
    (source / "chmodded").chmod((source / "chmodded").stat().st_mode)
    staged, opened = opened_in(cluster, source)
    assert (staged["version"], opened) == (1, {"chmodded"})
    os.utime(source / "touched", (5, 5))
    staged, opened = opened_in(cluster, source)
    assert (staged["version"], staged["bytes_sent"], opened) == (2, 0, {"touched"})
    assert staged["digest"] == digest
    before = (source / "rewritten").stat()
    (source / "rewritten").write_text("REWRITTEN")
    os.utime(source / "rewritten", ns=(before.st_atime_ns, before.st_mtime_ns))
    staged, opened = opened_in(cluster, source)
    assert (staged["bytes_sent"], opened) == (9, {"rewritten"})
    assert staged["digest"] != digest
    assert describe(cluster.mount() / "set") == describe(source)


def mount_at(site, point, kind, *options):
    need_root("mount a file system")
    subprocess.run(["mount", "-t", kind, *options, kind, point], check=True)
    site.cleanups.append(lambda: subprocess.run(["umount", "--lazy", point], check=False))


@pytest.mark.parametrize("kind", ["disk", "tmpfs", "overlay", "overlay on tmpfs"])
def test_a_write_through_a_mapping_is_found(cluster, source, kind):
    below, layers = source / "below", cluster.root / "layers"
    below.mkdir()
    layers.mkdir()
    if kind.endswith("tmpfs"):
        mount_at(cluster, below if kind == "tmpfs" else layers, "tmpfs")
    if kind.startswith("overlay"):
        names = ["lowerdir", "upperdir", "workdir"]
        for name in names:
            (layers / name).mkdir()
        mount_at(cluster, below, "overlay", *(f"-o{name}={layers / name}" for name in names))
    mapped = below / "mapped"
    mapped.write_text("before")
    with mapped.open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        mapping[:] = b"first."  # The page is dirty from here on.
        cluster.stage(source)
        mapping[:] = b"second"
    assert [cluster.stage(source), cluster.stage(source)] == ["set@2", "set@2"]
    assert (cluster.mount() / "set/below/mapped").read_text() == "second"


def test_checksum_finds_a_change_that_no_stamp_shows_and_it_stays_found(cluster):
    disk = Disk(cluster, "disk", 16 * MIB)
    source = disk.point / "source"
    write_files(source, {"changed": b"as it was", "neighbour": b"keeps the first blob in use"})
    cluster.stage(source)
    disk.remount()
    flip(disk.image, disk.image.read_bytes().index(b"as it was"))
    disk.remount()
    assert cluster.stage(source) == "set@1"
    cluster.run("stage", source, "set", "--checksum")
    (source / "new").touch()
    assert cluster.stage(source) == "set@3"
    assert (cluster.mount() / "set/changed").read_text() == "`s it was"


def test_only_the_changed_chunks_of_a_large_file_are_sent(cluster, source):
    (source / "large").write_bytes(noise(13 * MIB))
    cluster.stage(source)
    with (source / "large").open("r+b") as file:
        os.pwrite(file.fileno(), b"changed", 5 * MIB)
        os.pwrite(file.fileno(), b"appended", 13 * MIB)
    assert cluster.staged(source, "set")["bytes_sent"] == 5 * MIB + 8
    used = cluster.used_bytes()
    cluster.run("rm", "set@1")
    wait_until(lambda: 4.9 * MIB < used - cluster.used_bytes() < 5.1 * MIB)
    assert describe(cluster.mount() / "set") == describe(source)


def test_a_new_archive_or_a_moved_source_sends_only_what_differs(cluster, source):
    contents = make_files(source, 600, KIB)
    archive = saved(cluster, "all.tar.gz", tar_of(contents, "gz"))
    cluster.run("stage", "--unpack", archive, "set")
    archive.write_bytes(tar_of(dict(reversed(contents.items())), "gz"))
    assert cluster.staged("--unpack", archive, "set")["unchanged"]
    archive.write_bytes(tar_of(contents | {"new": b"new"}, "gz"))
    assert cluster.staged("--unpack", archive, "set")["bytes_sent"] == 3
    assert cluster.staged(source, "set", "--replace")["bytes_sent"] == 0
    assert describe(cluster.mount() / "set") == describe(source)


def test_the_digest_is_of_paths_types_bytes_and_targets(cluster, source):
    def digest(change):
        shutil.rmtree(source)
        source.mkdir()
        (source / "file").write_text("text")
        (source / "link").symlink_to("file")
        (source / "empty").touch()
        change()
        return cluster.staged(source, "set", "--replace")["digest"]

    def replace(name, make):
        return lambda: ((source / name).unlink(), make(source / name))

    plain = digest(lambda: None)
    assert plain == "d1f84fb7d599825472f91695c902be9b"  # It must be the same in every release.
    assert digest(lambda: (source / "file").chmod(0o400)) == plain
    others = [
        lambda: (source / "file").write_text("Text"),
        lambda: (source / "file").rename(source / "File"),
        replace("link", lambda path: path.symlink_to("empty")),
        replace("link", lambda path: path.write_text("file")),
        replace("empty", lambda path: path.mkdir()),
    ]
    assert len({plain, *map(digest, others)}) == 6
    assert plain in cluster.run("ls", "set").stdout
    assert str(source) in cluster.run("ls", "set@1").stdout
    assert "no dataset" in cluster.fails("ls", "other")


def test_losing_over_half_the_files_needs_replace(cluster, source):
    names = list(make_files(source, 10, 1))
    cluster.stage(source)
    for name in names[:6]:
        (source / name).unlink()
    assert "--replace" in cluster.fails("stage", source, "set")
    assert "--replace" in cluster.fails("stage", source, "set", "--dry-run")
    assert cluster.stage(source, "set", "--replace") == "set@2"
    for name in names[6:8]:
        (source / name).unlink()
    assert cluster.stage(source) == "set@3"


def test_staging_again_mends_a_lost_version_and_adds_replicas(site, source):
    site.start_cluster(stores=2)
    (source / "file").write_bytes(noise(12 * MIB))
    site.stage(source)
    flip(site.stores[0].blobs()[0], MIB)
    site.fails("verify", "set")
    wait_until(lambda: site.health() == "lost")
    assert site.staged(source, "set")["bytes_sent"] == 4 * MIB
    site.run("verify", "set@2")
    assert site.staged(source, "set", "--replicas", 2)["bytes_sent"] == 12 * MIB
    assert site.staged(source, "set")["unchanged"]
    assert site.staged(source, "set", "--repack")["bytes_sent"] == 12 * MIB


@pytest.mark.parametrize(("form", "number"), [("folder", signal.SIGKILL), ("tar", signal.SIGTERM)])
def test_an_interrupted_stage_resumes(site, source, form, number):
    site.start_cluster(store=["--max-bandwidth", "40M"])
    contents = make_files(source, 400, 100 * KIB) | {"large": noise(60 * MIB)}
    (source / "large").write_bytes(contents["large"])
    words = [source] if form == "folder" else ["--unpack", saved(site, "a.tar", tar_of(contents))]
    staging = site.start("stage", *words, "set")
    wait_until(lambda: len(site.stores[0].blobs()) >= 12)
    staging.send_signal(number)
    assert staging.wait() != 0
    site.meta.kill()
    site.meta.start()
    site.wait_for_stores()
    stored = sum(blob.stat().st_size for blob in site.stores[0].blobs())
    staged = site.staged(*words, "set")
    assert staged["bytes_sent"] <= staged["bytes"] - stored + 7 * 4 * MIB
    wait_until(lambda: site.used_bytes() < staged["bytes"] * 1.01)
    assert site.json("ls")["unfinished"] == []
    assert contents_of(site.mount() / "set") == contents


def test_a_file_that_changed_since_the_interruption_is_sent_again(site, source):
    site.start_cluster(store=["--max-bandwidth", "40M"])
    make_files(source, 60, MIB)
    staging = site.start("stage", source, "set")
    wait_until(lambda: len(site.stores[0].blobs()) >= 6)
    staging.kill()
    (source / "000/000000").write_bytes(noise(MIB, "other"))
    site.stage(source)
    assert describe(site.mount() / "set") == describe(source)


def test_stages_that_race_make_one_version(cluster, source):
    make_files(source, 300, 100 * KIB)
    stages = [cluster.start("stage", source, "set") for _ in range(4)]
    assert {cluster.finish(each).stdout for each in stages} == {"set@1\n"}
    wait_until(lambda: cluster.used_bytes() < 2 * 300 * 100 * KIB)
    assert describe(cluster.mount() / "set") == describe(source)


def test_a_dry_run_tells_and_changes_nothing(site, source):
    site.start_cluster(capacity="20M")
    (source / "a").write_bytes(noise(8 * MIB))
    assert "would send 8.0 MiB" in site.run("stage", source, "set", "--dry-run").stdout
    assert (site.json("ls"), site.used_bytes()) == ({"datasets": [], "unfinished": []}, 0)
    site.stage(source)
    assert "up to date" in site.run("stage", source, "set", "--dry-run").stdout
    os.utime(source / "a")
    (source / "b").write_bytes(noise(MIB))
    told = site.staged(source, "set", "--dry-run")
    assert (told["bytes_to_send"], told["fits"], told["bytes_sent"]) == (MIB, True, 0)

    archive = saved(site, "zeros.tar.gz", tar_of({"zeros": bytes(15 * MIB)}, "gz"))
    refused = site.run("stage", "--unpack", archive, "other", "--dry-run", status=1)
    assert "does not fit" in refused.stdout
    assert site.staged("--unpack", archive, "other", "--dry-run", "--evict")["to_evict"] == [
        "set@1"
    ]
    assert site.labels() == ["set@1"]
