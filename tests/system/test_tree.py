"""The mounted tree equals its source."""

import os
import shutil
import socket

import pytest
from harness import GIB, KIB, MIB
from trees import describe, make_awkward_tree, make_files, noise


@pytest.mark.parametrize("io", ["io_uring", "epoll"])
def test_the_mount_and_a_copy_equal_the_source(site, source, io):
    site.env["STOKEFS_IO"] = io
    site.start_cluster(stores=2)
    make_awkward_tree(source)
    assert site.stage(source) == "set@1"
    mount = site.mount()
    expected = describe(source)
    assert describe(mount / "set") == expected
    assert describe(mount / "set@1") == expected
    assert (mount / "set/a").stat().st_nlink == 3
    site.run("get", "set", site.root / "copy")
    assert describe(site.root / "copy") == expected
    assert (
        f"on {io}" in site.stores[0].log.read_text() or "using epoll" in site.meta.log.read_text()
    )


def test_a_file_over_4_gib_has_every_byte_in_its_place(cluster, source):
    size = 4 * GIB + 3 * MIB + 5
    places = [0, 2 * GIB - 3, 4 * GIB - 3, size - 6]
    with (source / "large").open("wb") as file:
        for place in places:
            os.pwrite(file.fileno(), noise(6, place), place)
    (source / "next").write_text("after the large one")
    cluster.stage(source)
    mounted = cluster.mount() / "set"
    assert (mounted / "large").stat().st_size == size
    assert (mounted / "next").read_text() == "after the large one"
    cluster.finish(cluster.spawn("cmp", source / "large", mounted / "large"))


def test_data_is_spread_over_the_stores(site, source):
    # The limit stands in for their measured speeds, which a busy disk makes unequal.
    site.start_cluster(stores=3, store=["--max-bandwidth", "16M"])
    (source / "large").write_bytes(noise(48 * MIB))
    site.stage(source)
    assert [len(store.blobs()) for store in site.stores] == [4, 4, 4]
    assert (site.mount() / "set/large").read_bytes() == noise(48 * MIB)


def test_an_empty_folder_and_a_tree_of_empty_files_need_no_blob(cluster, source):
    cluster.stage(source, "nothing")
    make_files(source, 20, 0)
    cluster.stage(source, "hollow")
    mount = cluster.mount()
    assert os.listdir(mount / "nothing") == []
    assert describe(mount / "hollow") == describe(source)
    assert cluster.stores[0].blobs() == []


def test_a_hard_link_in_another_segment_shares_its_data(cluster, source):
    make_files(source, 2500, 10)
    (source / "first").write_bytes(noise(5 * MIB))
    os.link(source / "first", source / "004/last")
    staged = cluster.json("stage", source, "set")
    assert staged["bytes"] - staged["bytes_sent"] == 5 * MIB
    assert (cluster.mount() / "set/004/last").read_bytes() == noise(5 * MIB)
    cluster.run("get", "set/004", cluster.root / "copy")
    assert (cluster.root / "copy/last").read_bytes() == noise(5 * MIB)


def test_links_that_leave_the_tree_are_warned_of_and_can_be_followed(cluster, source):
    (cluster.root / "outside").mkdir()
    (cluster.root / "outside/file").write_text("outside")
    (source / "file").write_text("inside")
    (source / "stays").symlink_to("file")
    (source / "climbs").symlink_to("../outside")
    (source / "absolute").symlink_to(cluster.root / "outside/file")
    warnings = cluster.run("stage", source, "kept").stderr
    assert all(word in warnings for word in ["climbs", "absolute", "--follow-links"])
    assert "stays" not in warnings
    assert "warning" not in cluster.run("stage", source, "followed", "--follow-links").stderr

    mount = cluster.mount()
    assert os.readlink(mount / "kept/climbs") == "../outside"
    assert not any(path.is_symlink() for path in (mount / "followed").rglob("*"))
    assert (mount / "followed/climbs/file").read_text() == "outside"
    assert (mount / "followed/absolute").read_text() == "outside"


@pytest.mark.parametrize("target", ["nothing", "..", "bad"])
def test_a_link_that_cannot_be_followed_is_named(cluster, source, target):
    (source / "folder").mkdir()
    (source / "folder/bad").symlink_to(target)
    assert "folder/bad" in cluster.fails("stage", source, "set", "--follow-links")
    assert cluster.labels() == []


def test_sockets_pipes_and_devices_are_skipped_with_a_warning(cluster, source):
    (source / "file").write_text("kept")
    os.mkfifo(source / "a-pipe")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(source / "a-socket"))
    (source / "a-device").symlink_to("/dev/null")
    warnings = cluster.run("stage", source, "set", "--follow-links").stderr
    assert all(name in warnings for name in ["a-pipe", "a-socket", "a-device"])
    assert os.listdir(cluster.mount() / "set") == ["file"]


def test_a_stage_goes_on_when_nobody_reads_its_warnings(cluster, source):
    (source / "file").write_text("kept")
    os.mkfifo(source / "a-pipe")
    reading, writing = os.pipe()
    os.close(reading)
    cluster.start("stage", source, "set", stderr=writing).wait(timeout=120)
    os.close(writing)
    assert (cluster.mount() / "set/file").read_text() == "kept"


def test_several_sources_merge_unless_they_clash(cluster, source):
    for name in ["one/shared/a", "two/shared/b", "two/only", "loose", "clash/shared/a"]:
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).write_text(name)
    cluster.run("stage", "one", "two/", "loose", "set", cwd=source)
    mounted = cluster.mount() / "set"
    found = {str(p.relative_to(mounted)): p.read_text() for p in mounted.rglob("*") if p.is_file()}
    assert found == {
        "shared/a": "one/shared/a",
        "shared/b": "two/shared/b",
        "only": "two/only",
        "loose": "loose",
    }
    message = cluster.fails("stage", "one", "clash", "other", cwd=source)
    assert "one/shared/a" in message
    assert "clash/shared/a" in message


def test_source_names_are_taken_literally(cluster, source):
    names = ["[x]", "[a,b]", "[]", "++", "%%", "{}", "ls", "a=b", "'q'"]
    for name in [*names, "x"]:
        (source / name).write_text(name)
    cluster.run("stage", *names, "set", cwd=source)
    mounted = cluster.mount(at="[mount]") / "set"
    assert {path.name: path.read_text() for path in mounted.iterdir()} == {n: n for n in names}


def test_thousands_of_sources_do_not_swell_the_catalog(cluster, source):
    names = [f"{number:0200}" for number in range(3000)]
    for name in names:
        (source / name).touch()
    cluster.run("stage", *names, "set", cwd=source)
    assert cluster.json("ls")["datasets"][0]["source"] == f"{source / names[0]} and 2999 more"
    assert cluster.run("stage", *reversed(names), "set", cwd=source).stdout == "set@1\n"
    assert "--replace" in cluster.fails("stage", *names[:-1], "set", cwd=source)


def test_holes_take_no_room_on_the_pool_or_after_get(cluster, source):
    parts = {0: noise(144 * KIB), 600 * GIB - 5: b"across two chunks"}
    with (source / "data.mdb").open("wb") as file:
        for offset, part in parts.items():
            os.pwrite(file.fileno(), part, offset)
        file.truncate(1024 * GIB + 1)
    os.link(source / "data.mdb", source / "linked")
    with (source / "empty").open("wb") as file:
        file.truncate(9 * MIB)
    (source / "following").write_text("content")
    cluster.add_store()
    for _ in range(2):
        assert cluster.stage(source, "set", "--replicas", 2, "--checksum") == "set@1"
    assert cluster.used_bytes() < 30 * MIB
    cluster.run("verify", "set")
    cluster.finish(cluster.spawn("tar", "-cSf", cluster.root / "all.tar", "-C", source, "."))
    cluster.stage(cluster.root / "all.tar", "tar", "--unpack")
    assert len({each["digest"] for each in cluster.json("ls")["datasets"]}) == 1
    cluster.run("get", "set", cluster.root / "got")
    assert (cluster.root / "got/data.mdb").stat().st_blocks * 512 < 13 * MIB
    cached = cluster.mount("--cache-dir", cluster.root / "cache", "--cache-size", "1G", at="cached")
    for tree in [cluster.root / "got", cluster.mount() / "set", cached / "set"]:
        assert (tree / "empty").read_bytes() == bytes(9 * MIB)
        assert (tree / "following").read_text() == "content"
        with (tree / "linked").open("rb") as file, (source / "linked").open("rb") as original:
            for offset in [0, 4 * MIB - 9, GIB, 600 * GIB - 6 * MIB, 1024 * GIB - 100]:
                assert os.pread(file.fileno(), 12 * MIB, offset) == os.pread(
                    original.fileno(), 12 * MIB, offset
                )


def test_holes_of_a_volume_s_file_stay_holes(cluster, source):
    for folder in [source, cluster.volume()]:
        with (folder / "data.mdb").open("wb") as file:
            for offset in [5, 12 * MIB - 2, 700 * GIB]:
                os.pwrite(file.fileno(), b"data", offset)
            file.truncate(1024 * GIB + 1)
    cluster.stage("scratch://vol/data.mdb", "volume")
    assert cluster.used_bytes() < 30 * MIB
    cluster.stage(source, "local")
    assert len({each["digest"] for each in cluster.json("ls")["datasets"]}) == 1


def test_a_sparse_file_has_the_digest_of_a_full_one_also_from_a_tar_in_parts(cluster, source):
    with (source / "file").open("wb") as file:
        os.pwrite(file.fileno(), b"middle", 20 * MIB)
        file.truncate(41 * MIB)
    archive = cluster.root / "sparse.tar"
    cluster.finish(cluster.spawn("tar", "-cSf", archive, "-C", source, "file"))
    words = ["stage", "--unpack", archive, shutil.copy(archive, cluster.root / "same.tar"), "tar"]
    for part in [cluster.start(*words, "--part", f"{number}/2") for number in range(2)]:
        cluster.finish(part)
    cluster.stage(source, "sparse")
    assert cluster.used_bytes() < 14 * MIB
    (source / "file").write_bytes((source / "file").read_bytes())
    cluster.stage(source, "full")
    assert len({each["digest"] for each in cluster.json("ls")["datasets"]}) == 1
